import json
import shutil

import numpy as np
import pytest
import trimesh

from tests.rooms import EYE_HEIGHT, make_room, walk
from tests.scenes import film, psnr
from world360.engine.cli import main
from world360.engine.media import read_picture, save_picture
from world360.engine.record import Pose, Record
from world360.engine.scene.build import write_scene
from world360.engine.scene.export import export_world
from world360.engine.settings import Settings
from world360.native import CUBE_ROTATIONS, Camera, Splats, render_splats
from world360.recon.mesh import floor_drop, load_mesh, save_mesh
from world360.recon.viewpoint import Viewpoint
from world360.report import Report, no_progress

ROOM, SIZE = make_room(2), (256, 128)
CAMERAS = [Camera(*SIZE, position=camera.position) for camera in walk(2, 6)]
# Where each engine's sky shader looks in a panorama (0 to 1 across), for a direction in glTF's axes.
SKY_COLUMNS = {
    "gltf": lambda x, y, z: 0.5 + np.arctan2(x, -z) / (2 * np.pi),
    "web": lambda x, y, z: 0.5 + np.arctan2(z, x) / (2 * np.pi),
    "godot": lambda x, y, z: np.arctan2(x, -z) / (2 * np.pi),
    "unity": lambda x, y, z: 0.5 - np.arctan2(z, -x) / (2 * np.pi),  # its importers mirror x
    "blender": lambda x, y, z: 0.5 - np.arctan2(-z, x) / (2 * np.pi),  # its y is glTF's −z
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A walk at two frames a second, and after a cut one more frame."""
    folder = tmp_path_factory.mktemp("world")
    viewpoints = [Viewpoint(camera, *ROOM.render(camera)) for camera in CAMERAS]
    write_scene(folder, viewpoints, Settings(preset="draft"), Report(), no_progress)
    film(folder / "panorama.mp4", [each.image for each in (*viewpoints, viewpoints[0])], fps=2)
    save_picture(folder / "skybox.png", viewpoints[3].image)
    frames = [Pose.of(index / 2, camera) for index, camera in enumerate([*CAMERAS, CAMERAS[0]])]
    Record(generator="none", fps=2, size=SIZE, input_size=SIZE, frames=frames, shots=[0, 6]).save(folder / "world.json")
    return folder


def test_cube_faces_show_the_moment_asked_for(world):
    assert main(["export", str(world), "--target", "skybox", "--at", "2.2"]) == 0
    folder = world / "export-skybox-2.2s"
    assert sorted(path.name for path in folder.iterdir()) == ["cube", "export.json", "skybox.png"]
    for name, turn in CUBE_ROTATIONS.items():
        truth = ROOM.render(Camera(64, 64, 90, turn, CAMERAS[4].position))[0]
        assert psnr(read_picture(folder / "cube" / f"{name}.png"), truth) > 26


@pytest.mark.parametrize("target", SKY_COLUMNS)
def test_splats_collider_and_sky_line_up_over_a_floor_at_0(world, tmp_path, target):
    export_world(world, tmp_path, target=target, at=1, camera_height=2 * EYE_HEIGHT)
    truth, depth = ROOM.render(CAMERAS[2])
    splats, eye = Splats.load(tmp_path / "splats.ply"), np.array([0, -2 * EYE_HEIGHT, 0])
    assert psnr(render_splats(splats, Camera(*SIZE, position=eye)), truth) > 25

    directions = CAMERAS[2].rays() * [1, -1, -1]
    columns = (SKY_COLUMNS[target](*np.moveaxis(directions, -1, 0)) % 1 * SIZE[0]).astype(int)
    assert psnr(np.take_along_axis(read_picture(tmp_path / "skybox.png"), columns[..., None], axis=1), truth) > 30

    collider = trimesh.load_mesh(tmp_path / "collider.glb", skip_materials=True)
    surface = (2 * directions * depth[..., None] - eye)[::8, ::8].reshape(-1, 3)
    assert np.percentile(collider.kdtree.query(surface)[0], 90) < 0.25
    assert abs(np.median(collider.vertices[np.linalg.norm(collider.vertices, axis=1) < 1, 1])) < 0.02
    assert collider.visual.vertex_colors[:, :3].std() > 10


def test_a_pit_under_the_camera_is_not_the_floor(world, tmp_path):
    pitted = shutil.copytree(world, tmp_path / "pitted", ignore=shutil.ignore_patterns("export-*"))
    mesh, far = load_mesh(pitted / "mesh.glb"), Camera(*SIZE, position=np.array([20.0, 0, 0]))
    pit = trimesh.creation.box((6, 0.1, 6)).apply_translation((20, -8, 0)).subdivide().subdivide()
    pit.visual.vertex_colors = [90, 90, 90, 255]
    save_mesh(trimesh.util.concatenate([mesh, pit]), pitted / "mesh.glb")
    record = Record.load(pitted / "world.json")
    record.frames[0] = Pose.of(0, far)
    record.save(pitted / "world.json")
    assert floor_drop(load_mesh(pitted / "mesh.glb"), far.position) > 7
    figures = json.loads((export_world(pitted, at=0).folder / "export.json").read_text())
    assert figures["camera_height"] == pytest.approx(EYE_HEIGHT, abs=0.1)


def test_quest_is_plain_and_light_and_says_what_that_cost(world, tmp_path, capsys):
    assert main(["export", str(world), "-o", str(tmp_path), "--target", "quest", "--max-splats", "2500"]) == 0
    splats, figures = Splats.load(tmp_path / "splats.spz"), json.loads((tmp_path / "export.json").read_text())
    before, after = figures["before"], figures["after"]
    assert len(splats) == after["splats"] <= 2500 < before["splats"] and splats.degree == 0
    assert after["overdraw"] < 24 < before["overdraw"] and 0 < before["psnr"] - after["psnr"] < 7
    assert f"costs {before['psnr'] - after['psnr']:.1f} dB" in capsys.readouterr().out


def test_what_cannot_be_exported_is_one_line_and_changes_nothing(world, tmp_path, capsys):
    bare = shutil.copytree(world, tmp_path / "bare", ignore=shutil.ignore_patterns("mesh.glb", "export-*"))
    (tmp_path / "notes.txt").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    for arguments, cause in [
        ([tmp_path], "not a finished world"),
        ([bare], "mesh.glb"),
        ([bare, "--at", "99"], "no frame at 99"),
        ([bare, "--at", "nan"], "no frame at nan"),
        ([bare, "--at", "3"], "the shot from 0.00 to 2.50 s"),
        ([bare, "--camera-height", "-1"], "camera"),
        ([world, "-o", tmp_path], "--overwrite"),
        ([world, "-o", bare, "--overwrite"], "holds a world"),
    ]:
        assert main(["export", *map(str, arguments)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line and sorted(tmp_path.rglob("*")) == before
