import os
import sys
import sysconfig
from copy import deepcopy
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from tests.rooms import make_room, walk
from tests.scenes import psnr
from tests.splat_reference import random_splats
from world360.native import Camera, Splats, render_splats, rotation_from_angles
from world360.native.raster.table import FINEST, LOG_SCALE, ROTATION, table_from_splats
from world360.recon.splats import raster_gsplat, raster_torch
from world360.recon.splats.device import fastest
from world360.recon.splats.seeds import seed_splats
from world360.recon.splats.step_numba import NumbaStepper
from world360.recon.splats.step_torch import TorchStepper
from world360.recon.splats.thinning import overdraw, thin_splats
from world360.recon.splats.training import Plan, Training
from world360.recon.splats.views import cut_views
from world360.recon.surface import Surface
from world360.recon.viewpoint import Viewpoint

RATES = 0.3, 0.07, 0.06, 0.3, 0.06, 0.02
ASIDE = [Camera(64, 64, 90, rotation_from_angles(yaw), np.array([0.3, 0, 0.2])) for yaw in (0, 90, 180, 270)]


@cache
def viewpoints(width=192, count=6):
    return [Viewpoint(camera, *make_room(2).render(camera)) for camera in walk(2, count, (width, width // 2))]


@cache
def seeds(width=192, budget=4000):
    return seed_splats([Surface(each) for each in viewpoints(width)], budget)


def trained(start, pictures, rounds=4, stepper=None, surfaces=(), **plan):
    plan = Plan(rounds, **{"budget": len(start), "rates": RATES} | plan)
    return Training(start, pictures, plan, stepper or NumbaStepper(), surfaces).finish()


def score(splats, cameras=ASIDE):
    return psnr([render_splats(splats, each) for each in cameras], [make_room(2).render(each)[0] for each in cameras])


def test_growth_fills_the_budget_and_helps():
    grown = trained(seeds(budget=1500), viewpoints(), 6, budget=2000, growth_share=0.5, coarse_share=0.2)
    assert 1900 < len(grown) <= 2000
    assert score(grown) > score(trained(seeds(budget=1500), viewpoints(), 6)) + 0.3 > score(seeds(budget=1500)) + 4


def test_exposure_is_compensated_for_each_picture():
    gains = [0.6, 1, 1, 1, 0.75, 0.6]
    uneven = [replace(v, image=(v.image * gain).astype(np.uint8)) for v, gain in zip(viewpoints(), gains, strict=True)]
    even = [replace(each, image=(each.image * 0.875).astype(np.uint8)) for each in viewpoints()]  # the median
    drawn = [[render_splats(trained(seeds(), pictures, 6), each) for each in ASIDE[::2]] for pictures in (uneven, even)]
    assert psnr(*drawn) > 31


def test_pinholes_add_their_own_detail():
    pinholes = [Camera(131, 98, 40, position=each.camera.position) for each in viewpoints()]
    pictures = [*viewpoints(), *(Viewpoint(camera, make_room(2).render(camera)[0]) for camera in pinholes)]
    plan, between = {"rounds": 8, "budget": 8000, "growth_share": 0.6}, [replace(pinholes[0], position=np.zeros(3))]
    assert (
        score(trained(seeds(), pictures, **plan), between) > score(trained(seeds(), viewpoints(), **plan), between) + 1
    )


def test_what_has_no_weight_is_not_learnt():
    weight = np.ones((96, 192), np.float32)
    weight[72:] = 0
    pictures = [replace(each, image=each.image.copy(), weight=weight) for each in viewpoints()]
    for each in pictures:
        each.image[77:] = 0, 255, 0  # an operator
    splats = trained(seed_splats([Surface(each) for each in pictures], 4000), pictures)
    floor = render_splats(splats, Camera(64, 64, 90, rotation_from_angles(pitch=-90), pictures[0].camera.position))
    assert floor[..., 1].max() < 200 and floor[..., 0].min() > 40


def test_floaters_are_dropped():
    floaters = random_splats(50)
    floaters = replace(floaters, means=floaters.means * 0.1, log_scales=floaters.log_scales - 3)
    surfaces = [Surface(each) for each in viewpoints()]
    splats = trained(Splats.concatenate([seeds(), floaters]), viewpoints(), 1, surfaces=surfaces, growth_share=1)
    assert np.linalg.norm(splats.means, axis=1).min() > 1 and len(splats) > 0.95 * len(seeds())


def test_harmonics_learn_what_changes_with_the_view():
    def tinted(viewpoint):  # left of the path things redden as one walks, and to the right they do the opposite
        change = 25 * viewpoint.camera.position[2] * np.sign(viewpoint.camera.rays()[..., :1]) * [1, 0, -1]
        return replace(viewpoint, image=(viewpoint.image + change).clip(0, 255).astype(np.uint8))

    pictures = [tinted(each) for each in viewpoints()]
    splats = trained(seeds(), pictures, 8, degree=2, plain_share=0.2)
    full, plain = (psnr(render_splats(splats.with_degree(d), pictures[0].camera), pictures[0].image) for d in (2, 0))
    assert full > plain + 2


def test_the_torch_stepper_takes_the_same_steps():
    table, rng = table_from_splats(random_splats(200, degree=1)), np.random.default_rng(0)
    table[:, FINEST] = table[:, LOG_SCALE:ROTATION].min(axis=1)
    views = cut_views(viewpoints(64), [0], 1, rng)
    rules = np.array([[rng.uniform(1e-3, 3e-3, 24) * (np.arange(24) < 23), [-9] * 24, [9] * 24]] * 8, np.float32)
    steps, results = (views, np.arange(8) % 6, np.array([[1.1, 1, 0.9]]), rng.random((8, 3), np.float32), rules), []
    for stepper in (NumbaStepper(), TorchStepper("torch", raster_torch.draw, "cpu", 1)):
        stepper.load(table, 1)
        results.append((stepper.run(*steps), stepper.read(slice(None))))
    (sums, ours), (twin_sums, twins) = results
    np.testing.assert_allclose(sums, twin_sums, rtol=1e-2)
    assert (np.abs(ours - twins).sum(axis=0) <= 0.02 * np.abs(ours - table).sum(axis=0)).all()


def test_batches_of_mixed_sizes_train_and_grow():
    pinhole = Camera(30, 22, 60)
    pictures, start = [*viewpoints(64)[::3], Viewpoint(pinhole, make_room(2).render(pinhole)[0])], seeds(64, 300)
    splats = trained(
        start, pictures, 3, TorchStepper("torch", raster_torch.draw, "cpu", 4), budget=350, growth_share=0.4
    )
    assert len(start) < len(splats) <= 350 and score(splats) > score(start) + 1


@pytest.mark.parametrize("stepper", [NumbaStepper, lambda: TorchStepper("torch", raster_torch.draw, "cpu", 6)])
def test_training_carries_on_exactly_from_any_round(stepper):
    plan = Plan(3, 350, degree=1, plain_share=0.3, coarse_share=0.3, growth_share=0.6, rates=RATES)
    unbroken, *resumed = (Training(seeds(64, 300), viewpoints(64)[:2], plan, stepper()) for _ in range(3))
    for training in resumed:
        unbroken.run_round()
        training.restore(deepcopy(unbroken.checkpoint()))
    assert {training.finish().to_ply() for training in resumed} == {unbroken.finish().to_ply()}


def test_a_rasteriser_that_fails_loses_the_race():
    def failing(*_):
        raise RuntimeError("out of memory")

    steppers = [TorchStepper("torch", failing, "cpu", 1), NumbaStepper()]
    assert fastest(steppers, seeds(64, 300), viewpoints(64)[0]).name == "numba"


def test_gsplat_finds_ninja_in_an_environment_that_is_not_activated(monkeypatch):
    monkeypatch.setenv("PATH", "elsewhere")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "gsplat", SimpleNamespace(__spec__=True))
    monkeypatch.setitem(sys.modules, "gsplat.cuda._backend", SimpleNamespace(_C=True))
    assert raster_gsplat.gsplat_obstacle.__wrapped__() is None
    assert os.get_exec_path() == ["elsewhere", sysconfig.get_path("scripts")]


def test_thinning_to_a_count_beats_plain_dropping():
    splats = trained(seeds(), viewpoints())
    thinned = thin_splats(splats, [each.camera for each in viewpoints()], 1500)
    assert 1400 < len(thinned) <= 1500 and score(thinned) > score(splats[splats.importance_order()[:1500]]) + 3


def test_thinning_lowers_overdraw():
    splats, cameras = trained(seeds(), viewpoints()), [each.camera for each in viewpoints()]
    before = overdraw(splats, cameras)
    thinned = thin_splats(splats, cameras, len(splats), 0.7 * before)
    assert overdraw(thinned, cameras) < 0.8 * before and score(thinned) > score(splats) - 3
