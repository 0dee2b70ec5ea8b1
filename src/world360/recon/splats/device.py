"""Choosing where to train."""

import logging
import platform
import shutil
import timeit
from collections.abc import Sequence

import numpy as np

from world360.errors import first_line
from world360.native.splats import Splats
from world360.recon.splats.step_numba import NumbaStepper
from world360.recon.splats.training import Plan, Stepper, Training
from world360.recon.viewpoint import Viewpoint

logger = logging.getLogger(__name__)

GSPLAT_BATCH = 6


def choose_stepper(seeds: Splats, viewpoint: Viewpoint) -> Stepper:
    """gsplat if it runs; otherwise, on any other GPU, the PyTorch twin if it beats Numba on this very scene."""
    apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    if not (apple or shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
        return NumbaStepper()  # without the seconds that loading PyTorch takes
    import torch

    from world360.recon.splats import raster_gsplat, raster_torch
    from world360.recon.splats.step_torch import TorchStepper

    device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
    if device is None:
        return NumbaStepper()
    obstacle = raster_gsplat.gsplat_obstacle()
    if obstacle is None:
        return TorchStepper("gsplat", raster_gsplat.draw, device, GSPLAT_BATCH)
    winner = fastest([NumbaStepper(), TorchStepper("torch", raster_torch.draw, device, 1)], seeds, viewpoint)
    logger.info("Training splats with %s. gsplat is not used: %s", winner.name, obstacle)
    return winner


def fastest(steppers: Sequence[Stepper], seeds: Splats, viewpoint: Viewpoint) -> Stepper:
    """Time a round of each, after one to warm up. One that runs out of memory, or lacks an operation, loses."""

    def seconds(stepper: Stepper) -> float:
        try:
            training = Training(seeds, [viewpoint], Plan(2, len(seeds)), stepper)
            return timeit.repeat(training.run_round, repeat=2, number=1)[-1]
        except RuntimeError as error:
            logger.info("The %s rasteriser cannot train here: %s", stepper.name, first_line(error))
            return np.inf

    return min(steppers, key=seconds)
