"""The rasteriser on CUDA: gsplat, which compiles its kernels on first use."""

import importlib.util
import logging
import os
import sysconfig
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from world360.errors import first_line
from world360.native.camera import Camera
from world360.native.raster.projection import DILATION, NEAR
from world360.recon.splats.raster_torch import split_table

logger = logging.getLogger(__name__)


@cache
def gsplat_obstacle() -> str | None:
    """Why gsplat cannot run here, or None if it can."""
    if not torch.cuda.is_available() or torch.version.hip:
        return "it needs an NVIDIA GPU"
    if importlib.util.find_spec("gsplat") is None:
        return "it is not installed (pip install world360[cuda])"
    logger.info("Loading gsplat, which compiles for a few minutes the first time")
    # PyTorch looks for ninja on PATH, which lacks this environment's programs unless it has been activated.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    try:
        from gsplat.cuda._backend import _C  # None where there is no compiler; gsplat has no public way to ask
    except Exception as error:  # such as CalledProcessError without MSVC, or ValueError for an unknown GPU
        cause = first_line(error)
        return f"it did not compile ({cause[:120]})"
    return None if _C else "it needs the CUDA compiler, nvcc"


def draw(table: Tensor, degree: int, cameras: Sequence[Camera], backgrounds: Tensor) -> Tensor:  # -> [C, 3, H, W]
    import gsplat

    width, height = cameras[0].size
    poses = table.new_tensor(np.array([camera.camera_from_world for camera in cameras]))
    lenses = table.new_tensor([[[c.focal, 0, width / 2], [0, c.focal, height / 2], [0, 0, 1]] for c in cameras])
    images, _, _ = gsplat.rasterization(
        *split_table(table, degree),
        poses,
        lenses,
        width,
        height,
        near_plane=NEAR,
        eps2d=DILATION,
        sh_degree=degree,
        packed=False,  # 1.5.3 refuses backgrounds in packed mode
        backgrounds=backgrounds,
    )
    return images.permute(0, 3, 1, 2)
