import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.rooms import make_room, walk
from world360.recon.colmap.folder import write_colmap
from world360.recon.colmap.worker import ColmapError, call_in_worker
from world360.recon.rig.structure import Observations, Structure
from world360.recon.viewpoint import Viewpoint


def read_back(folder):
    """In the worker: each image's name, lens, camera-from-world, keypoints, and their points and colours."""
    import pycolmap

    model, images = pycolmap.Reconstruction(folder / "sparse" / "0"), []
    for image in model.images.values():
        seen = image.get_observation_points2D()
        points = [model.point3D(keypoint.point3D_id) for keypoint in seen]
        arrays = [np.array(x) for x in ([k.xy for k in seen], [p.xyz for p in points], [p.color for p in points])]
        lens = image.camera.model.name, image.camera.calibration_matrix()
        images.append((image.name, *lens, image.cam_from_world().matrix(), *arrays))
    return images


def test_points_project_onto_their_own_colours_in_the_written_images(tmp_path):
    cameras = [*walk(3, 2), *walk(3, 1, (160, 120), fov_x=70)]
    weight = np.ones((8, 16), np.float32)
    weight[-3:] = 0
    viewpoints = [Viewpoint(camera, *make_room(3).render(camera)) for camera in cameras[1:]]
    write_colmap(tmp_path, [Viewpoint(cameras[0], *make_room(3).render(cameras[0]), weight), *viewpoints])

    images = call_in_worker("tests.recon.test_colmap:read_back", tmp_path)
    assert sorted(name for name, *_ in images) == sorted(path.name for path in (tmp_path / "images").iterdir())
    assert len(images) == 13
    for name, model, lens, camera_from_world, keypoints, points, colours in images:
        projected = (points @ camera_from_world[:, :3].T + camera_from_world[:, 3]) @ lens.T
        assert model == "PINHOLE"
        assert np.allclose(projected[:, :2] / projected[:, 2:], keypoints, atol=0.01)
        x, y = keypoints.astype(int).T
        picture = np.asarray(Image.open(tmp_path / "images" / name), float)
        assert np.abs(picture[y, x] - colours).mean() < 9
    masks = {path.name: np.asarray(Image.open(path)) for path in (tmp_path / "masks").iterdir()}
    assert not masks["0000_down.jpg.png"].any() and masks["0000_up.jpg.png"].all() and masks["0001_down.jpg.png"].all()


def adjusted_twice(structure):
    """In the worker."""
    from world360.recon.colmap.mapper import _bundle_adjusted

    return [_bundle_adjusted(structure, 1.0, 2).points for _ in range(2)]


def test_a_bundle_large_enough_for_threads_is_adjusted_alike_every_time():
    cameras, rng = walk(3, 8), np.random.default_rng(0)
    points = 5 * rng.normal(size=(3300, 3))  # COLMAP takes threads from 25,000 observations
    rays = np.concatenate([(points - camera.position) @ camera.rotation for camera in cameras])
    observations = Observations(*np.indices((8, 3300)).reshape(2, -1), rays / np.linalg.norm(rays, axis=1)[:, None])
    rough = Structure(cameras, points + 0.01 * rng.normal(size=points.shape), observations)
    first, second = call_in_worker("tests.recon.test_colmap:adjusted_twice", rough)
    assert np.array_equal(first, second) and np.median(Structure(cameras, first, observations).errors) < 1e-4


@pytest.mark.parametrize(("function", "arguments", "said"), [("os:_exit", [134], "134"), ("math:sqrt", [-1], "Value")])
def test_a_dying_worker_becomes_one_line(function, arguments, said):
    with pytest.raises(ColmapError, match=said) as caught:
        call_in_worker(function, *arguments)
    assert "\n" not in str(caught.value)


def test_the_worker_runs_neither_the_users_script_nor_torch(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys\n"
        "from world360.recon.colmap.worker import call_in_worker\n"
        'code = \'__import__("world360.recon.colmap.mapper") and "torch" in __import__("sys").modules\'\n'
        "print(call_in_worker('builtins:eval', code), 'pycolmap' in sys.modules)\n"
    )
    run = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["False", "False"]
