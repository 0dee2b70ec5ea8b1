import errno
import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh

from tests.rooms import EYE_HEIGHT, make_room, path_error, walk
from tests.scenes import film, psnr
from tests.splat_reference import Viewer
from world360 import engine
from world360.engine.cli import main
from world360.engine.media import open_source, save_picture
from world360.errors import InputError, OutputError
from world360.native.camera import Camera, rotation_from_angles
from world360.recon.colmap.worker import ColmapError, call_in_worker
from world360.recon.mesh import floor_drop, load_mesh

ROOM = 3
TRUTH = walk(ROOM, 10, length=2, shake=8)
QUICK = {"download": False, "preset": "draft", "max_splats": 12_000}


def pictures(cameras, seed=ROOM):
    return [make_room(seed).render(camera)[0] for camera in cameras]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walk")
    return engine.reconstruct_world(film(folder / "walk.mp4", pictures(TRUTH)), folder / "world", **QUICK)


def test_a_walk_gives_every_file_and_a_pose_for_every_frame(world):
    names = "panorama.mp4 observed.mp4 skybox.png splats.ply splats.spz mesh.glb colmap preview.jpg world.json"
    assert sorted(path.name for path in world.folder.iterdir()) == sorted(names.split())
    record = json.loads((world.folder / "world.json").read_text())
    assert [frame["fov_x"] for frame in record["frames"]] == [360] * 10
    assert record["measured"]["depth"]["source"] == "stereo" and "scale" in record["assumed"]
    assert record["size"] == [512, 256] and not record["notes"]
    assert path_error(world.cameras, TRUTH) < 0.001


def test_the_panorama_is_level_and_steady(world):
    for frame, true in zip(world.frames(), TRUTH, strict=True):
        assert psnr(frame.image, *pictures([replace(true, rotation=np.eye(3))])) > 26
        assert frame.observed.all()


def test_splats_and_mesh_stand_where_the_room_is(world):
    aside = Camera(128, 128, 90, rotation_from_angles(40, -15), TRUTH[5].position + np.array([0.3, 0, 0]))
    picture, _ = Viewer((world.folder / "splats.ply").read_bytes()).draw(
        replace(aside, position=aside.position - TRUTH[0].position)
    )
    assert psnr(picture, *pictures([aside])) > 23
    heights = trimesh.load(world.folder / "mesh.glb", force="mesh").vertices[:, 1]  # glTF's y is up
    assert np.percentile(heights, 5) == pytest.approx(-EYE_HEIGHT, abs=0.15)


def test_the_colmap_model_holds_the_tracks_of_upright_faces(world):
    images = call_in_worker("tests.recon.test_colmap:read_back", world.folder / "colmap")
    assert len(images) == len(list((world.folder / "colmap" / "images").iterdir())) >= 6 * 8
    for name, _, lens, camera_from_world, keypoints, points, _ in images:
        if name.endswith("front.jpg"):
            projected = (points @ camera_from_world[:, :3].T + camera_from_world[:, 3]) @ lens.T
            assert np.allclose(camera_from_world[:, :3], np.eye(3))
            assert np.median(np.abs(projected[:, :2] / projected[:, 2:] - keypoints)) < 0.3


def test_a_finished_world_keeps_its_camera_height(world):
    photo = engine.reconstruct_world(next(world.frames()).image, width=128, camera_height=8, **QUICK)
    again = engine.reconstruct_world(photo, **QUICK)
    assert floor_drop(load_mesh(again.folder / "mesh.glb"), np.zeros(3)) == pytest.approx(8, rel=0.05)
    walked = engine.reconstruct_world(world, camera_height=3, splats=False, width=128)
    assert walked.record.camera_height is None and "keeps its scale" in walked.report.notes[0]


def stopping_at(*moment):
    def progress(*now):
        if now[:2] == moment:
            raise KeyboardInterrupt

    return progress


def test_an_interrupted_run_keeps_its_path_depth_and_training(world, tmp_path):
    clip, firsts = world.folder.parent / "walk.mp4", {}
    for moment in (("Depth", 2), ("Splats", 1)):
        with pytest.raises(KeyboardInterrupt):
            engine.reconstruct_world(clip, tmp_path, progress=stopping_at(*moment), **QUICK)
        assert all(path.name.startswith(".") for path in tmp_path.iterdir())
    engine.reconstruct_world(clip, tmp_path, progress=lambda *now: firsts.setdefault(*now[:2]), **QUICK)
    assert firsts == {"Tracking": 10, "Panorama": 10, "Splats": 2}
    ours, unbroken = (
        {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        for folder in (tmp_path, world.folder)
    )
    assert [name for name in ours | unbroken if ours.get(name) != unbroken.get(name)] == []


@pytest.mark.parametrize(("change", "first"), [(None, 5), ("setting", 1), ("input", 1)])
def test_frames_carry_on_from_the_last_piece_unless_something_changed(tmp_path, monkeypatch, change, first):
    monkeypatch.setattr("world360.engine.scene.reconstruct._PIECE_FRAMES", 4)
    (still,), firsts = pictures([Camera(128, 64)]), {}
    for index in range(7):
        save_picture(tmp_path / f"{index}.png", still + index)
    with pytest.raises(KeyboardInterrupt):
        engine.reconstruct_world(tmp_path, tmp_path / "out", progress=stopping_at("Panorama", 6), splats=False)
    if change == "input":
        save_picture(tmp_path / "0.png", still + 1)
    options = {"progress": lambda *now: firsts.setdefault(*now[:2]), "seed": int(change == "setting"), "splats": False}
    world = engine.reconstruct_world(tmp_path, tmp_path / "out", **options)
    assert firsts["Panorama"] == first
    assert [frame.time for frame in open_source(world.panorama_path).frames()] == pytest.approx(np.arange(7) / 30)


def test_a_full_disk_is_one_line_and_a_new_budget_trains_afresh(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save_picture(photo := tmp_path / "photo.png", *pictures([Camera(128, 64)]))
    with pytest.raises(KeyboardInterrupt):
        engine.reconstruct_world(photo, tmp_path / "out", progress=stopping_at("Splats", 1), **QUICK)
    with monkeypatch.context() as patch, pytest.raises(OutputError, match="No space"):
        patch.setattr("shutil.copyfile", full)
        engine.reconstruct_world(photo, tmp_path / "out", **QUICK)
    assert len(engine.reconstruct_world(photo, tmp_path / "out", **QUICK | {"max_splats": 1000}).splats) <= 1000


def test_a_part_of_a_finished_world_keeps_its_axes(world):
    again = engine.reconstruct_world(world.folder, start=0.1, frames=6, splats=False)
    assert again.report.findings["path"].measured
    for camera, before in zip(again.cameras, world.cameras[3:9], strict=True):
        assert np.allclose(camera.position, before.position, atol=0.02)
        assert np.allclose(camera.rotation, before.rotation, atol=0.005)


def test_a_tilted_stereo_photo_is_levelled_and_takes_the_single_viewpoint_route(tmp_path):
    tilted = Camera(512, 256, rotation=rotation_from_angles(0, 8, -6))
    eyes = pictures([tilted, replace(tilted, position=np.array([0.06, 0, 0]))])
    save_picture(tmp_path / "eyes.png", np.vstack(eyes))
    world = engine.reconstruct_world(tmp_path / "eyes.png", **QUICK)
    assert world.panorama_path.name == "panorama.jpg" and open_source(world.panorama_path).is_panorama
    assert np.allclose(world.cameras[0].rotation, tilted.rotation, atol=0.01)
    assert world.report.findings["depth"].source == "layout_prior"
    assert len(world.splats) and (world.folder / "colmap" / "sparse" / "0" / "points3D.bin").is_file()

    again = engine.reconstruct_world(world, splats=False)
    assert again.panorama_path.name == "panorama.jpg" and psnr(again.skybox, world.skybox) > 30
    assert np.allclose(again.cameras[0].rotation, world.cameras[0].rotation)
    assert "depth" not in again.report.findings and again.report.findings["gravity"].measured


def test_frames_that_can_be_read_once_with_a_cut_and_a_blank_end():
    frames = pictures(walk(ROOM, 3, length=0)) + pictures(walk(5, 5, length=1), 5)
    frames += [np.full_like(frames[0], 70)] * 2
    world = engine.reconstruct_world(iter(frames), splats=False)
    assert world.record.shots == [0, 3, 8] and len(list(world.frames())) == 10
    assert "5 of 5 frames" in world.report.findings["path"].detail
    assert any("2 of 10 frames" in note and "blank" in note for note in world.report.notes)
    assert sorted(path.name for path in (world.folder / "shots").iterdir()) == ["000", "002"]


def test_the_panorama_and_splats_outlive_colmap(monkeypatch):
    def die(*_):
        raise ColmapError("COLMAP stopped with status -6.")

    monkeypatch.setattr("world360.recon.rig.path.call_in_worker", die)
    monkeypatch.setattr("world360.recon.colmap.folder.call_in_worker", die)
    world = engine.reconstruct_world(np.array(pictures(TRUTH[:3])), **QUICK)
    assert len(list(world.frames())) == 3 and len(world.splats)
    assert not world.report.findings["path"].measured and not (world.folder / "colmap").exists()
    assert sum("status -6" in note for note in world.report.notes) == 2


def test_ordinary_footage_is_refused_in_one_line(tmp_path, capsys):
    clip = film(tmp_path / "flat.mp4", pictures(walk(ROOM, 2, (160, 120), 70)))
    assert main(["reconstruct", str(clip), "-o", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "flat.mp4" in line and "not a 360° panorama" in line
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="too small"):
        engine.reconstruct_world(np.zeros((8, 16, 3), np.uint8))
