from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.scenes import psnr
from tests.splat_reference import Viewer, random_splats
from world360.native import Camera, erp_to_perspective, parallel, render_splats, rotation_from_angles
from world360.native.raster import projection
from world360.native.raster.drawing import Drawing
from world360.native.raster.loss import loss_gradient
from world360.native.raster.table import table_from_splats
from world360.recon.splats import raster_gsplat, raster_torch
from world360.recon.splats.step_torch import photometric_loss

CAMERA = Camera(101, 70, 80, rotation_from_angles(10, 5, 20), np.array([0.1, 0.2, -0.3]))  # tiles of every edge size
BACKGROUND = np.array([0.2, 0.5, 0.7], np.float32)
PULL = np.random.default_rng(0).normal(size=(3, 70, 101)).astype(np.float32)


def by_numba(table, degree):
    drawing, gradients = Drawing(table, degree, CAMERA, BACKGROUND), np.zeros_like(table)
    gradients[drawing.visible] = drawing.gradients(PULL)
    return drawing.image, gradients


def by_torch(rasteriser, table, degree):
    (image,) = rasteriser(table.requires_grad_(), degree, [CAMERA], table.new_tensor(BACKGROUND)[None])
    (image * table.new_tensor(PULL)).sum().backward()
    return image.detach().cpu().numpy(), table.grad.cpu().numpy()


def assert_match(found, wanted, tolerance):
    """A pixel at the very edge of a splat may fall on either side of the alpha threshold."""
    assert np.abs(found[0] - wanted[0]).max() < 0.01 and np.abs(found[0] - wanted[0]).mean() < tolerance / 50
    assert (np.abs(found[1] - wanted[1]).sum(axis=0) <= tolerance * np.abs(wanted[1]).sum(axis=0)).all()


@pytest.mark.parametrize("degree", range(4))
def test_pictures_and_gradients_match_the_twin(degree):
    table = table_from_splats(random_splats(301, degree, seed=degree))
    assert_match(by_numba(table, degree), by_torch(raster_torch.draw, torch.tensor(table).double(), degree), 1e-3)


@pytest.mark.parametrize("degree", [0, 3])
def test_pictures_and_gradients_match_gsplat(degree):
    if obstacle := raster_gsplat.gsplat_obstacle():
        pytest.skip(f"gsplat cannot run: {obstacle}")
    table = table_from_splats(random_splats(301, degree))
    results = by_numba(table, degree), by_torch(raster_gsplat.draw, torch.tensor(table).cuda(), degree)
    first = 3 if degree else 0  # gsplat also moves a splat to change its view-dependent colour
    assert_match(*((image, gradients[:, first:]) for image, gradients in results), 1e-2)


def test_footprints_match_gsplats_reference_code():
    reference = pytest.importorskip("gsplat.cuda._torch_impl")
    table = table_from_splats(random_splats(301, degree=3))
    drawing = Drawing(table, 3, CAMERA)
    means, rotations, scales, _, sh = raster_torch.split_table(torch.tensor(table[drawing.visible]).double(), 3)
    covariances, _ = reference._quat_scale_to_covar_preci(rotations, scales)
    lens = means.new_tensor([[[CAMERA.focal, 0, 50.5], [0, CAMERA.focal, 35], [0, 0, 1]]])
    pose = means.new_tensor(CAMERA.camera_from_world)[None]
    _, centres, _, conics, _ = reference._fully_fused_projection(means, covariances, pose, lens, *CAMERA.size)
    colours = reference._spherical_harmonics(3, means - means.new_tensor(CAMERA.position), sh) + 0.5
    np.testing.assert_allclose(drawing.footprints[:, :5], torch.cat([centres[0], conics[0]], 1), rtol=2e-3, atol=1e-4)
    np.testing.assert_allclose(drawing.footprints[:, projection.RED :][:, :3], colours.clamp(min=0), atol=1e-5)


def test_pictures_match_an_independent_renderer():
    splats = random_splats(2000)
    assert np.abs(render_splats(splats, CAMERA) - Viewer(splats.to_ply()).draw(CAMERA)[0]).max() < 1.5


def test_results_do_not_depend_on_the_threads(monkeypatch):
    table = table_from_splats(random_splats(500, degree=1))
    results = []
    for threads in (1, 5):
        monkeypatch.setattr(parallel, "THREADS", threads)
        results.append(by_numba(table, 1))
    assert all(np.array_equal(*pair) for pair in zip(*results, strict=True))


def test_no_splats_and_broken_splats_draw_nothing():
    splats = random_splats(40)
    assert not render_splats(splats[:0], CAMERA).any()
    broken = replace(splats, means=splats.means.copy(), rotations=splats.rotations.copy())
    broken.means[:10], broken.means[10:20], broken.rotations[20:30] = np.nan, np.inf, 0
    assert np.array_equal(render_splats(broken, CAMERA), render_splats(splats[30:], CAMERA))


def test_a_panoramic_camera_sees_what_pinholes_see():
    splats, turn = random_splats(100), rotation_from_angles(30, 20, 10)
    panorama = render_splats(splats, Camera(400, 200, rotation=turn))
    view = render_splats(splats, Camera(64, 64, 50, turn))
    assert view.std() > 20 and psnr(erp_to_perspective(panorama, np.eye(3), 50, (64, 64)), view) > 28


def test_the_loss_gradient_matches_autograd():
    rng = np.random.default_rng(0)
    target = rng.integers(0, 256, (3, 30, 43), np.uint8)
    image = (target / 255 + rng.normal(0, 0.05, target.shape)).astype(np.float32)
    gains, weights = np.array([1.05, 1, 0.9]), rng.random((7, 10), np.float32)
    gradient, sums = loss_gradient(image, target, gains, weights)
    x = torch.tensor(image[None]).double().requires_grad_()
    loss, totals = photometric_loss(
        x, torch.tensor(target * gains[:, None, None] / 255)[None], torch.tensor(weights)[None]
    )
    loss.backward()
    np.testing.assert_allclose(gradient, x.grad[0], atol=1e-4)
    np.testing.assert_allclose(sums, totals[0], rtol=1e-5)
