"""The discontinuity score of Christensen et al., "Geometry Fidelity for Spherical Images" (arXiv 2407.18207)."""

import cv2
import numpy as np

from world360.native.arrays import Image

_STEADYING = 0.1  # levels of 255


def discontinuity(panorama: Image) -> float:
    """How much steeper the colour changes across the wrap than just beside it, averaged over the rows.

    A flat picture scores 0, a smooth slope 1, and a seam more. The filter is Scharr's first derivative, on grey
    levels from 0 to 255; scores made with other choices are not comparable.
    """
    strip = np.concatenate([panorama[:, -3:], panorama[:, :3]], axis=1).astype(np.float32)
    slopes = np.abs(cv2.Scharr(cv2.cvtColor(strip, cv2.COLOR_RGB2GRAY), cv2.CV_32F, 1, 0, scale=1 / 32))
    return float((slopes[:, [2, 3]] / (slopes[:, [1, 4]] + _STEADYING)).mean())
