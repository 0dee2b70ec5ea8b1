"""How far the ground is under a 360° camera that travels."""

from collections.abc import Sequence

import numpy as np

from world360.native.arrays import Image, Mask
from world360.native.remap import rotate_erp
from world360.recon.depth.mono import drop_to_ground
from world360.recon.depth.stereo import measure_depths
from world360.recon.rig.structure import Structure
from world360.recon.spacing import spaced
from world360.report import no_progress

_GROUND_SIZE = (512, 256)


def find_ground(greys: Sequence[Image], rider: Mask, structure: Structure) -> float:
    """How far the ground lies under the cameras of a level structure; not finite if it cannot be seen."""
    rotations = [camera.rotation for camera in structure.cameras]
    wanted = spaced(len(greys), 4)
    small = [rotate_erp(grey, np.eye(3), _GROUND_SIZE) for grey in greys]
    depths = measure_depths(small, [rider] * len(greys), structure, wanted, no_progress)
    return drop_to_ground([rotate_erp(depth, rotations[k].T) for k, depth in zip(wanted, depths, strict=True)])
