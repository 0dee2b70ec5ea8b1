import subprocess
import sys

import numpy as np
import pytest
import trimesh

from tests.rooms import make_room, walk
from tests.scenes import panorama, psnr
from tests.splat_reference import Viewer
from world360.engine.scene import build
from world360.engine.settings import Settings
from world360.native import Camera, Splats, erp_to_perspective, rotation_from_angles
from world360.recon.mesh import floor_drop
from world360.recon.viewpoint import SKY_DISTANCE, Viewpoint
from world360.report import Report, no_progress

TURNS = [rotation_from_angles(*angles) for angles in ((15, 0), (105, 5), (195, -5), (285, 0), (40, 80), (40, -80))]


def built(folder, viewpoints, on_splats=None, **options):
    report = Report()
    splats = build.write_scene(folder, viewpoints, Settings(**options), report, no_progress, on_splats)
    return splats, Viewer((folder / "splats.ply").read_bytes()), report


def least_opacity(viewer, position):
    return min(viewer.draw(Camera(64, 64, 100, turn, np.array(position)))[1].min() for turn in TURNS)


def test_one_panorama_comes_back_and_has_no_holes_from_aside(tmp_path):
    image = panorama(512)
    splats, viewer, report = built(tmp_path, [Viewpoint(Camera(512, 256), image)])
    drawn = [viewer.draw(Camera(163, 163, 90, turn))[0] for turn in TURNS]
    assert psnr(drawn, [erp_to_perspective(image, turn, 90, (163, 163)) for turn in TURNS]) > 29
    assert least_opacity(viewer, [0.0, 0, 0]) > 0.99 and least_opacity(viewer, [0.4, -0.1, 0.3]) > 0.98
    assert (report.findings["depth"].source, report.findings["splats"].source) == ("layout_prior", "numba")
    assert not report.findings["depth"].measured and not report.findings["scale"].measured
    assert len(Splats.load(tmp_path / "splats.spz")) == len(splats)


def test_behind_near_things_the_backdrop_shows(tmp_path):
    camera = Camera(384, 192)
    _, viewer, report = built(tmp_path, [Viewpoint(camera, *make_room(2).render(camera))])
    aside = [Camera(122, 122, 90, turn, np.array([0.0, 0, 0.5])) for turn in TURNS]
    assert psnr([viewer.draw(each)[0] for each in aside], [make_room(2).render(each)[0] for each in aside]) > 24
    assert least_opacity(viewer, [0, 0, 0.5]) > 0.95 and "depth" not in report.findings


@pytest.mark.parametrize("height", [0.3, 400])
def test_the_camera_height_and_the_least_budget_hold(tmp_path, height):
    splats, viewer, _ = built(
        tmp_path, [Viewpoint(Camera(512, 256), panorama(512))], camera_height=height, max_splats=1000
    )
    assert 800 < len(splats) <= 1000 and least_opacity(viewer, [0.0, 0, 0]) > 0.95
    assert floor_drop(trimesh.load_mesh(tmp_path / "mesh.glb"), np.zeros(3)) == pytest.approx(height, rel=0.02)
    assert height * 0.9 < np.linalg.norm(splats.means[splats.means[:, 1] > 0], axis=1).min() < height * 1.3


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_panorama_makes_a_blank_world(tmp_path, level):
    _, viewer, _ = built(tmp_path, [Viewpoint(Camera(64, 32), np.full((32, 64, 3), level, np.uint8))])
    assert np.abs(viewer.draw(Camera(32, 32, 90))[0] - level).max() < 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("depth", [np.inf, np.nan, 2.0])
def test_useless_depth_and_a_black_frame_still_make_a_world(tmp_path, depth):
    grey, depths = np.full((32, 64, 3), 128, np.uint8), np.full((8, 16), depth)
    viewpoints = [
        Viewpoint(camera, grey * (index > 0), depths) for index, camera in enumerate(walk(0, 5, (64, 32), length=0.2))
    ]
    splats, viewer, _ = built(tmp_path, viewpoints, preset="draft")
    assert abs(np.median(viewer.draw(Camera(32, 32, 90))[0]) - 128) < 10 and np.abs(splats.means).max() < 1000
    assert (tmp_path / "mesh.glb").read_bytes().startswith(b"glTF")


def test_a_walk_holds_off_its_path_with_the_sky_far_and_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_PUBLISH_SECONDS", 0)
    room, noise, viewpoints, published = make_room(3, sky=True), np.random.default_rng(0), [], []
    for index, camera in enumerate(walk(3, 9, (320, 160))):
        image, depth = room.render(camera)
        viewpoints.append(Viewpoint(camera, image, None if index % 2 else depth * noise.normal(1, 0.005, depth.shape)))
    splats, viewer, _ = built(tmp_path, viewpoints, published.append, max_splats=9000, preset="draft")

    aside = [Camera(102, 102, 90, turn, viewpoints[4].camera.position + np.array([0.3, 0, 0])) for turn in TURNS]
    truth = [room.render(each)[0] for each in aside]
    first, last = (psnr([each.draw(c)[0] for c in aside], truth) for each in (Viewer(published[0].to_ply()), viewer))
    assert last > 28 and last > first + 3
    assert len(published) > 3 and published[-1] is splats and len(splats) <= 9000
    assert least_opacity(viewer, [0.5, -0.3, 0]) > 0.97
    assert np.median(np.linalg.norm(splats.means[splats.means[:, 1] < -3], axis=1)) > 0.9 * SKY_DISTANCE
    assert min(np.linalg.norm(splats.means - each.camera.position, axis=1).min() for each in viewpoints) > 0.7


def test_one_viewpoint_needs_no_torch(tmp_path):
    code = "import sys, pathlib, numpy as np; from world360.engine.scene.build import *; import world360.native as n"
    code += "; view = Viewpoint(n.Camera(64, 32), np.zeros((32, 64, 3), 'u1'))"
    code += "; write_scene(pathlib.Path(), [view], Settings(), Report(), print); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path, capture_output=True)


def test_a_gpu_that_fails_hands_over_to_the_cpu(tmp_path, monkeypatch):
    class Failing:
        name = "torch"

        def __getattr__(self, _):
            raise RuntimeError("CUDA out of memory")

    monkeypatch.setattr(build, "choose_stepper", lambda *_: Failing())
    viewpoints = [Viewpoint(camera, *make_room(2).render(camera)) for camera in walk(0, 3, (64, 32), length=0.4)]
    _, _, report = built(tmp_path, viewpoints, preset="draft")
    assert report.findings["splats"].source == "numba" and "CUDA out of memory" in report.notes[0]
