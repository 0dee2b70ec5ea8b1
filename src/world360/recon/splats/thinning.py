"""Making splats fewer and cheaper to draw: drop those that are missed least, and teach the rest to stand in."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from world360.native.arrays import Floats
from world360.native.camera import Camera
from world360.native.raster.drawing import Drawing, render_splats
from world360.native.raster.table import LOGIT, table_from_splats
from world360.native.splats import Splats
from world360.recon.splats.step_numba import NumbaStepper
from world360.recon.splats.training import Plan, Training
from world360.recon.splats.views import cube_faces
from world360.recon.viewpoint import Viewpoint
from world360.report import Progress, no_progress

STAGE_SHARE = 0.6  # the least that one stage keeps, since splats that hide each other each seem needless
AREA_COST = 0.0015  # in the loss, of each pixel that a splat covers, when overdraw is limited
SPLAT_COST = 30.0  # of sorting and setting up one splat, in pixels drawn


def thin_splats(
    splats: Splats,
    panoramas: Sequence[Camera],
    budget: int,
    most_overdraw: float = math.inf,
    progress: Progress = no_progress,
) -> Splats:
    """Plain-colour splats that look like these from round `panoramas`: at most `budget`, and about `most_overdraw`."""
    rng = np.random.default_rng(0)
    shrinkage = min(budget / max(len(splats), 1), most_overdraw / max(overdraw(splats, panoramas[::3]), 1e-6))
    if shrinkage >= 1:
        return splats.with_degree(0)
    teachers = [Viewpoint(camera, render_splats(splats, camera)) for camera in panoramas]
    splats = splats.with_degree(0)
    stages = math.ceil(math.log(shrinkage) / math.log(STAGE_SHARE))
    for left in range(stages, 0, -1):
        missed, pixels, layers = _survey(splats, panoramas, rng)
        order = np.argsort(-missed / (pixels + SPLAT_COST * len(panoramas)), kind="stable")
        count = len(splats) * min(1, budget / len(splats)) ** (1 / left)
        drawn = np.cumsum(pixels[order])
        count = min(count, np.searchsorted(drawn, drawn[-1] * min(1, most_overdraw / layers) ** (1 / left), "right"))
        splats = splats[np.sort(order[: max(1, round(count))])]
        plan = Plan(3 if left == 1 else 1, len(splats), rates=(0.15, 0.04, 0.05, 0.3, 0.04, 0.0))
        stepper = NumbaStepper(AREA_COST if most_overdraw < math.inf else 0)
        splats = Training(splats, teachers, plan, stepper, seed=left).finish()
        progress("Thinning", stages + 1 - left, stages)
    return splats


def overdraw(splats: Splats, panoramas: Sequence[Camera]) -> float:
    """How many splats a pixel falls within, on average: the blends that a GPU pays for."""
    table, rng = table_from_splats(splats.with_degree(0)), np.random.default_rng(0)
    faces = [face for camera in panoramas for face in cube_faces(camera, 1, rng)]
    return float(np.mean([Drawing(table, 0, face).areas().sum() / math.prod(face.size) for face in faces]))


def _survey(splats: Splats, panoramas: Sequence[Camera], rng: np.random.Generator) -> tuple[Floats, Floats, float]:
    """For each splat, the squared error that its removal would cause and the pixels it covers; and the overdraw.

    Against random signs, the square of the gradient by log opacity has that error as its mean.
    """
    splats = replace(splats, opacity_logits=splats.opacity_logits.clip(max=8))
    table, (missed, pixels), seen = table_from_splats(splats), np.zeros((2, len(splats))), 0
    for face in (face for camera in panoramas for face in cube_faces(camera, 1, rng)):
        drawing = Drawing(table, 0, face, rng.integers(0, 2, 3).astype(np.float32))
        signs = (rng.integers(0, 2, drawing.image.shape, np.int8) * 2 - 1).astype(np.float32)
        missed[drawing.visible] += np.square(drawing.gradients(signs)[:, LOGIT])
        pixels[drawing.visible] += drawing.areas()
        seen += math.prod(face.size)
    return missed / np.square(1 - splats.opacities), pixels, pixels.sum() / seen
