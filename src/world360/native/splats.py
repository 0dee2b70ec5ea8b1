"""Gaussian splats as plain arrays, in the units of a standard 3DGS PLY."""

from dataclasses import dataclass

from world360.native.arrays import Floats

SH_DC = 0.28209479177387814  # colour = 0.5 + SH_DC · sh[:, 0]


@dataclass(frozen=True, eq=False)
class Splats:
    """All arrays are float32, in world axes."""

    means: Floats  # [N, 3]
    log_scales: Floats  # [N, 3]
    rotations: Floats  # [N, 4] quaternions, wxyz
    opacity_logits: Floats  # [N]
    sh: Floats  # [N, (degree + 1)², 3]

    def __len__(self) -> int:
        return len(self.means)
