"""Names for the arrays that cross package borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]  # [H, W, 3] sRGB, or [H, W] where a function says grey
Mask = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Size = tuple[int, int]  # (width, height)
