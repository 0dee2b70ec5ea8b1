import numpy as np
import pytest

from tests.rooms import EYE_HEIGHT, make_room
from tests.rooms import walk as wander
from tests.scenes import film, psnr
from world360 import engine
from world360.engine.generators.base import Label
from world360.engine.memory import SphereMemory, WalkMemory
from world360.engine.memory.geometry import followed, sphere_rays
from world360.engine.memory.shelf import Shelf
from world360.native import Camera, erp_to_perspective, render_splats, resize_erp, rotation_from_angles
from world360.native.cover import cover
from world360.recon.viewpoint import Viewpoint

SIZE = (512, 256)


@pytest.fixture(scope="module")
def room():
    return make_room(5)


@pytest.fixture(scope="module")
def keyframes(room):
    cameras = [Camera(192, 160, 100, position=np.array([0, 0, z])) for z in np.linspace(-3.5, 2, 16)]
    return [Viewpoint(camera, *room.render(camera)) for camera in cameras]


def remembering(memory, keyframes):
    for keyframe in keyframes:
        memory.remember(keyframe)
    return memory


@pytest.mark.parametrize("move", [lambda near, step: cover(sphere_rays(SIZE), near, step, SIZE), followed])
def test_depth_moved_to_another_point_is_the_depth_there(room, move):
    step = np.array([0.25, -0.1, 0.2])
    here, there = (1 / room.render(Camera(*SIZE, position=position))[1] for position in (np.zeros(3), step))
    error = np.abs(move(here, step) / there - 1)
    assert (error < 0.03).mean() > 0.9 > (np.abs(here / there - 1) < 0.03).mean() + 0.5


def test_the_room_that_was_walked_through_is_beside_and_behind(room, keyframes, tmp_path):
    position = np.array([0, 0, 1.13])
    truth, depth = room.render(Camera(*SIZE, position=position))
    recall = remembering(WalkMemory(SIZE, tmp_path, EYE_HEIGHT), keyframes).recall(position)
    seen, behind = recall.observed, sphere_rays(SIZE)[..., 2] < 0
    assert (
        seen[behind].mean() > 0.5
        and not remembering(SphereMemory(SIZE), keyframes).recall(position).observed[behind].any()
    )
    assert np.median(np.abs(recall.colour.astype(int) - truth)[seen & behind]) <= 6  # the backs of things are unseen
    assert np.median(np.abs(resize_erp(recall.nearness, recall.size)[seen] * depth[seen] - 1)) < 0.02
    assert (recall.label[128, 0], recall.label[128, 256]) == (Label.EMPTY, Label.REMEMBERED)


def test_an_invention_slides_past_and_is_still_there_on_the_way_back(keyframes, tmp_path):
    memory, start = remembering(WalkMemory(SIZE, tmp_path, EYE_HEIGHT), keyframes), keyframes[0].camera.position
    invention = np.full((256, 512, 3), 90, np.uint8)
    invention[165:181, 376:392] = (255, 0, 255)  # on the floor, due right
    memory.imagine(invention, start)

    def longitude_after(metres):
        colour = memory.recall(start + np.array([0, 0, metres])).colour.astype(int)
        return np.nonzero(colour[..., 0] + colour[..., 2] - 2 * colour[..., 1] > 400)[1].mean() * 360 / 512 - 180

    longitudes = [longitude_after(metres) for metres in np.linspace(0, 2, 11)]
    assert longitudes[0] == pytest.approx(90, abs=1) and longitudes[-1] > 115
    assert np.diff(longitudes).min() > 1 and np.diff(longitudes).max() < 8
    assert longitude_after(0) == longitudes[0]


def test_a_shelf_returns_what_it_was_last_given(tmp_path):
    shelf = Shelf(tmp_path, in_ram=2)
    for key in [0, 1, 2, 3, 0, 4, 5]:
        shelf[key] = {"value": np.array(key + (10 if key == 0 and list(tmp_path.rglob("0.npz")) else 0))}
    assert [int(shelf[key]["value"]) for key in range(6)] == [10, 1, 2, 3, 4, 5]


def test_a_filmed_walk_becomes_a_world_with_a_path(room, tmp_path):
    cameras = wander(5, 40, (480, 270), 80, length=2.5)
    clip = film(tmp_path / "walk.mp4", (room.render(camera)[0] for camera in cameras))
    world = engine.generate_world(clip, generator="patch", width=384)
    travelled = np.linalg.norm(world.cameras[-1].position)
    assert travelled == pytest.approx(np.linalg.norm(cameras[-1].position - cameras[0].position), rel=0.2)
    assert world.report.findings["depth"].measured and (world.folder / "colmap").is_dir()
    frames = list(world.frames())
    assert frames[-1].observed.mean() > 1.5 * frames[0].observed.mean()
    for frame in frames[::13]:
        view = Camera(96, 96, 90, rotation_from_angles(120), frame.camera.position)
        expected = erp_to_perspective(frame.image, view.rotation, 90, view.size)
        assert psnr(render_splats(world.splats, view), expected) > 24
