"""Which part of a stored frame is the picture, and whether that picture is a whole sphere."""

from collections.abc import Iterable

import numpy as np

from world360.native.arrays import Image, Size
from world360.native.planes import Box

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)  # boxes here are fractions of the frame
SPHERE_PROBE: Size = (512, 256)

_BLACK = 10  # the brightest mean level of a line in a bar


def is_two_to_one(size: Size) -> bool:
    return abs(size[0] / size[1] - 2) < 0.02


def looks_spherical(grey: Image) -> bool | None:
    """Whether a 2:1 picture, at `SPHERE_PROBE`, joins up at its sides and closes at its poles. None if it is blank."""
    levels = grey.astype(np.float32)
    far = np.abs(levels - np.roll(levels, levels.shape[1] // 8, axis=1)).mean(axis=1)  # [H]
    if far.mean() < 1:
        return None
    steps = np.abs(levels - np.roll(levels, 1, axis=1)).mean(axis=0)  # [W]; the first is across the wrap
    beside = max(steps[1:5].max(), steps[-4:].max())
    joins = beside > 0 and steps[0] < 1.5 * beside + 0.5 and steps[0] < 0.6 * far.mean()
    closes = min(far[0], far[-1]) < 0.35 * far.mean() and max(far[0], far[-1]) < 1.2 * far.mean()
    return bool(joins and closes)


def find_bars(greys: Iterable[Image]) -> tuple[int, int]:
    """The width of the black bars at each side, and the height of those above and below, shared by all the frames.

    Stops drawing frames at the first that shows there are none.
    """
    brightest = None
    for grey in greys:
        brightest = grey if brightest is None else np.maximum(brightest, grey)
        if all(edges.mean() > _BLACK for edges in (brightest[[0, -1]], brightest[:, [0, -1]])):
            return 0, 0
    return (0, 0) if brightest is None else (_bar_height(brightest.T), _bar_height(brightest))


def _bar_height(grey: Image) -> int:
    """Bars come in equal pairs and end abruptly. A night sky or a dark floor does neither."""
    means = grey.mean(axis=1)
    lit = np.flatnonzero((means > _BLACK) | (np.count_nonzero(grey > 4 * _BLACK, axis=1) > 0.02 * grey.shape[1]))
    if len(lit) < len(grey) / 5 or len(lit) < 16:
        return 0
    above, below = int(lit[0]), len(grey) - 1 - int(lit[-1])
    if min(above, below) < 2 or abs(above - below) > 2 + 0.01 * len(grey):
        return 0
    is_abrupt = means[lit[0] + 1] > 0.7 * means[lit[0] + 8] or means[lit[-1] - 1] > 0.7 * means[lit[-1] - 8]
    is_bright = max(means[lit[0] + 1], means[lit[-1] - 1]) > 2 * _BLACK
    return max(above, below) + 2 if is_abrupt and is_bright else 0  # and two lines, into which the black has bled


def covering(box: Box, aspect: float, wanted: float) -> Box:
    """The largest central part of a box, whose shape is `aspect`, that has the shape `wanted`."""
    left, top, right, bottom = box
    across = max(0, 1 - wanted / aspect) * (right - left) / 2
    down = max(0, 1 - aspect / wanted) * (bottom - top) / 2
    return left + across, top + down, right - across, bottom - down


def in_pixels(box: Box, width: float, height: float) -> Box:
    left, top, right, bottom = box
    return round(left * width, 3), round(top * height, 3), round(right * width, 3), round(bottom * height, 3)
