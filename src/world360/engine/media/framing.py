"""Which part of a stored frame is the picture, which way up it is, and whether it is a whole sphere."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from world360.engine.media.source import SourceFrame, Stereo
from world360.native.arrays import Floats, Image, Size
from world360.native.planes import Box

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)  # boxes here are fractions of the frame
FIRST_EYE: dict[Stereo, Box] = {"mono": WHOLE, "side-by-side": (0, 0, 0.5, 1), "top-bottom": (0, 0, 1, 0.5)}

_BLACK = 10  # the brightest mean level of a line in a bar


@dataclass(frozen=True)
class View:
    """How stored frames are shown: a part is cut out, then transposed, then flipped."""

    box: Box = WHOLE
    transposed: bool = False
    flip_x: bool = False
    flip_y: bool = False

    def turned(self, size: Size) -> Size:
        """A stored size as it is shown, or the reverse."""
        return (size[1], size[0]) if self.transposed else size

    def upright(self, pixels: Image) -> Image:
        if self.transposed:
            pixels = cv2.transpose(pixels)
        if self.flip_x or self.flip_y:
            pixels = cv2.flip(pixels, -1 if self.flip_x and self.flip_y else int(self.flip_x))
        return np.ascontiguousarray(pixels)


def is_two_to_one(width: float, height: float) -> bool:
    return abs(width / height - 2) < 0.02


def sphere_layout(size: Size, frames: Iterable[SourceFrame]) -> Stereo | None:
    """How the first frame that is not blank holds a whole sphere, or None if it is an ordinary picture."""
    width, height = size
    eyes = 1 if is_two_to_one(width, height) else 2 if is_two_to_one(width, height / 2) else 0
    for frame in frames if eyes else ():
        grey = frame.grey((512, 256 * eyes)).astype(np.float32)
        if grey.std() > 2:
            return ("mono" if eyes == 1 else "top-bottom") if all(map(_is_sphere, np.split(grey, eyes))) else None
    return None


def _is_sphere(grey: Floats) -> bool:
    """Whether a picture joins up at its sides and closes at its poles."""
    far = np.abs(grey - np.roll(grey, grey.shape[1] // 8, axis=1)).mean(axis=1)  # [H]; between unrelated pixels
    steps = np.abs(grey - np.roll(grey, 1, axis=1)).mean(axis=0)  # [W]; the first is across the wrap
    beside = max(steps[1:5].max(), steps[-4:].max())
    is_framed = grey[:, 0].std() < 1  # by bars, a border or a plain backdrop, which join up without being a sphere
    joins = not is_framed and steps[0] < 1.5 * beside + 0.5 and steps[0] < 0.6 * far.mean()
    closes = min(far[0], far[-1]) < 0.35 * far.mean() and max(far[0], far[-1]) < 1.2 * far.mean()
    return bool(far.mean() > 1 and joins and closes)


def inside_bars(greys: Iterable[Image]) -> Box:
    """What is left inside the black bars that all the frames share. Draws no frame once it knows there are none."""
    brightest = None
    for grey in greys:
        brightest = grey if brightest is None else np.maximum(brightest, grey)
        if all(edges.mean() > _BLACK for edges in (brightest[[0, -1]], brightest[:, [0, -1]])):
            return WHOLE
    assert brightest is not None
    side, above = (_bar_height(lines) / len(lines) for lines in (brightest.T, brightest))
    return side, above, 1 - side, 1 - above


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


def within(outer: Box, part: Box) -> Box:
    """A part of a box, as a box of the whole frame."""
    left, top, right, bottom = outer
    width, height = right - left, bottom - top
    return left + part[0] * width, top + part[1] * height, left + part[2] * width, top + part[3] * height


def covering(box: Box, aspect: float, wanted: float) -> Box:
    """The largest central part of a box, whose shape is `aspect`, that has the shape `wanted`."""
    left, top, right, bottom = box
    across = max(0, 1 - wanted / aspect) * (right - left) / 2
    down = max(0, 1 - aspect / wanted) * (bottom - top) / 2
    return left + across, top + down, right - across, bottom - down


def in_pixels(box: Box, width: float, height: float) -> Box:
    left, top, right, bottom = box
    return round(left * width, 3), round(top * height, 3), round(right * width, 3), round(bottom * height, 3)
