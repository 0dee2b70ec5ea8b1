"""Viewpoints in; splats.ply, splats.spz and mesh.glb out."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from world360.engine.journal import Entries
from world360.engine.scene.survey import layout_depth, scale_finding, warn
from world360.engine.settings import Settings
from world360.errors import InputError, first_line
from world360.native.arrays import Image
from world360.native.remap import resize_erp
from world360.native.splats import Splats
from world360.recon.depth.layout import with_receding_sky
from world360.recon.mesh import fuse_mesh, save_mesh
from world360.recon.splats.device import choose_stepper
from world360.recon.splats.seeds import backdrop, seed_splats
from world360.recon.splats.step_numba import NumbaStepper
from world360.recon.splats.training import VIEWPOINTS_PER_ROUND, Plan, Stepper, Training
from world360.recon.surface import Surface
from world360.recon.viewpoint import CAMERA_HEIGHT, Viewpoint
from world360.report import Finding, Progress, Report

STILL_BUDGET, STILL_WIDTH = 350_000, 2048  # a wider panorama is shrunk, unless its budget is larger too
_SEEDS = 126_000  # for up to eight depth maps of panoramas as wide as STILL_WIDTH
_EFFORT = {"realtime": 0.5, "draft": 0.5, "default": 1, "quality": 3}  # multiplies the rounds
_WALK = Plan(
    rounds=8,
    budget=0,
    degree=1,
    plain_share=0.75,
    coarse_share=0.5,
    growth_share=0.6,
    rates=(0.3, 0.07, 0.1, 0.5, 0.06, 0.004),
    decay=0.12,
)
_PUBLISH_SECONDS = 5.0
_RASTERISERS = {"numba": "Numba on the CPU", "gsplat": "gsplat on CUDA", "torch": "plain PyTorch on the GPU"}


@dataclass(frozen=True)
class _Run:
    """What a scene's training is told, and whom it tells."""

    settings: Settings
    kept: Entries
    progress: Progress
    publish: Callable[[Splats], None]

    def finish(self, training: Training, shell: Splats) -> Splats:
        rounds, name, published = training.plan.rounds, training.stepper.name, time.monotonic()
        if checkpoint := self.kept.load(name):
            training.restore(checkpoint)
        del checkpoint  # as large as the training itself
        while training.done < rounds:
            training.run_round()
            if training.done < rounds:
                self.kept.save_if_due(name, training.checkpoint)
                if time.monotonic() - published > _PUBLISH_SECONDS:
                    self.publish(Splats.concatenate([shell, training.splats()]))
                    published = time.monotonic()
            self.progress("Splats", training.done, rounds)
        return Splats.concatenate([shell, training.splats()])


def write_scene(
    folder: Path,
    viewpoints: Sequence[Viewpoint],
    settings: Settings,
    report: Report,
    progress: Progress,
    on_splats: Callable[[Splats], None] | None = None,
    kept: Entries | None = None,
) -> Splats:
    """Build the 3D world in `folder`, calling `on_splats` as the splats improve.

    Depth comes from the panoramic viewpoints that have it; if none has, from the layout prior of the middle one.
    Training carries on from what an interrupted call `kept`.
    """
    viewpoints = _with_some_depth(viewpoints, settings, report)
    unit = (settings.camera_height or CAMERA_HEIGHT) / CAMERA_HEIGHT  # so that a drone's ground is not taken for sky
    viewpoints = [_scaled(viewpoint, 1 / unit) for viewpoint in viewpoints]
    surfaces = [Surface(each) for each in viewpoints if each.camera.is_panoramic and each.depth is not None]

    def in_metres(splats: Splats) -> Splats:
        return splats if unit == 1 else splats.transformed(np.eye(3), scale=unit)

    def publish(splats: Splats) -> None:
        if on_splats:
            on_splats(in_metres(splats))

    run = _Run(settings, kept or Entries(), progress, publish)
    make = (
        partial(_fit_still, run, viewpoints[0])
        if len(viewpoints) == 1
        else partial(_train_walk, run, viewpoints, surfaces)
    )
    splats = run.kept.once_reporting("finished", report, make)
    publish(splats)
    splats = in_metres(splats)
    with ThreadPoolExecutor() as pool:
        saved = pool.map(splats.save, [folder / "splats.ply", folder / "splats.spz"])
        save_mesh(fuse_mesh(surfaces).apply_scale(unit), folder / "mesh.glb")
        list(saved)
    return splats


def _with_some_depth(viewpoints: Sequence[Viewpoint], settings: Settings, report: Report) -> Sequence[Viewpoint]:
    panoramas = [each for each in viewpoints if each.camera.is_panoramic]
    if not panoramas:
        raise InputError("a 3D world needs at least one panoramic viewpoint")
    if any(each.depth is not None for each in panoramas):
        return viewpoints
    middle = panoramas[len(panoramas) // 2]
    depth = layout_depth(middle.image, settings.camera_height or CAMERA_HEIGHT, report)
    report.findings["scale"] = scale_finding(settings)
    return [replace(each, depth=depth) if each is middle else each for each in viewpoints]


def _scaled(viewpoint: Viewpoint, factor: float) -> Viewpoint:
    camera = replace(viewpoint.camera, position=viewpoint.camera.position * factor)
    return replace(viewpoint, camera=camera, depth=None if viewpoint.depth is None else viewpoint.depth * factor)


def _fit_still(run: _Run, viewpoint: Viewpoint, report: Report) -> Splats:
    """One viewpoint says nothing about shape, so its splats are only fitted: briefly, and where they lie."""
    assert viewpoint.depth is not None
    settings, budget = run.settings, run.settings.max_splats or STILL_BUDGET
    height = min(viewpoint.camera.height, round(STILL_WIDTH / 2 * math.sqrt(max(1, budget / STILL_BUDGET))))
    camera, image = viewpoint.camera.resized((2 * height, height)), resize_erp(viewpoint.image, (2 * height, height))
    surface = Surface(Viewpoint(camera, image, with_receding_sky(viewpoint.depth), viewpoint.weight))
    shell = backdrop(surface, budget, at_sky=False)
    plan, stepper = Plan(round(_still_rounds(image) * _EFFORT[settings.preset]), budget - len(shell)), NumbaStepper()
    training = Training(seed_splats([surface], plan.budget), [surface.viewpoint], plan, stepper, seed=settings.seed)
    return _reported(run.finish(training, shell), False, "fitted to one viewpoint", stepper, report)


def _still_rounds(panorama: Image) -> float:
    """More for a picture that a slight blur harms more, and for a small one, whose rounds are cheap."""
    middle = panorama[len(panorama) // 4 : -len(panorama) // 4]
    blurred = cv2.PSNR(middle, cv2.GaussianBlur(middle, (5, 5), 1))
    return float(np.clip(33 - blurred, 5, 14) * np.clip(STILL_WIDTH / panorama.shape[1], 1, 1.5))


def _train_walk(run: _Run, viewpoints: Sequence[Viewpoint], surfaces: Sequence[Surface], report: Report) -> Splats:
    settings, middle = run.settings, surfaces[len(surfaces) // 2]
    detail, extent = middle.viewpoint.camera.width / STILL_WIDTH, max(1, len(surfaces) / 8)
    wanted = round(_SEEDS * detail**1.5 * extent**0.7)
    wanted = min(max(wanted, 5000), (settings.max_splats or 10**9) // 2)
    shell, seeds = (
        backdrop(middle, 2 * wanted, at_sky=True),
        run.kept.once("seeds", partial(seed_splats, surfaces, wanted)),
    )
    run.publish(Splats.concatenate([shell, seeds]))
    effort = _EFFORT[settings.preset] * max(1, len(viewpoints) / VIEWPOINTS_PER_ROUND)

    def trained_by(stepper: Stepper) -> Splats:
        plan = _walk_plan(stepper.name == "gsplat", effort, wanted, len(viewpoints))
        plan = replace(plan, budget=(settings.max_splats or plan.budget) - len(shell))
        splats = run.finish(Training(seeds, viewpoints, plan, stepper, surfaces, settings.seed), shell)
        return _reported(splats, True, f"trained on {len(viewpoints)} viewpoints", stepper, report)

    stepper = choose_stepper(seeds, middle.viewpoint)
    if not isinstance(stepper, NumbaStepper):
        try:
            return trained_by(stepper)
        except RuntimeError as error:  # as when the card runs out of memory
            warn(report, f"Splats were trained on the CPU, as the GPU failed: {first_line(error)}")
    return trained_by(NumbaStepper())


def _walk_plan(on_gsplat: bool, effort: float, seeds: int, viewpoints: int) -> Plan:
    """Fewer viewpoints are each repeated more. gsplat has time for more steps, splats and harmonics."""
    repeats = min(4, max(1, round(VIEWPOINTS_PER_ROUND / viewpoints)))
    plan = replace(_WALK, rounds=round(_WALK.rounds * effort), budget=round(2.4 * seeds), repeats=repeats)
    return replace(plan, budget=6 * seeds, repeats=6 * repeats, degree=3, coarse_share=0.2) if on_gsplat else plan


def _reported(splats: Splats, is_measured: bool, how: str, stepper: Stepper, report: Report) -> Splats:
    report.findings["splats"] = Finding(
        stepper.name, is_measured, f"{len(splats):,}, {how} by {_RASTERISERS[stepper.name]}"
    )
    return splats
