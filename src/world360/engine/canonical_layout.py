"""Reading a file that is said to be a panorama, whatever shape it is stored in and though it has no tags."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from world360.engine.media import Source, SourceFrame
from world360.engine.media.framing import FIRST_EYE, is_two_to_one, sphere_layout
from world360.engine.media.source import Stereo
from world360.errors import InputError
from world360.native.arrays import Image, Size

_NARROWEST = 64
_OPENING = 90  # frames, in which a fade from black is over
_EYES_ALIKE = 0.75


def as_sphere(source: Source, layout: Stereo | None = None) -> Source:
    """The source as one eye's 2:1 panorama. Without a `layout`, it must look like one."""
    name = source.path or source.name
    if layout is not None and layout not in FIRST_EYE:
        raise InputError(f"layout must be one of {', '.join(FIRST_EYE)}, not {layout!r}")
    if source.stereo != "mono" and layout not in (None, source.stereo):
        raise InputError(f"{name}: is {source.stereo} stereo, not {layout}")
    if source.stereo == "mono" and layout not in (None, "mono"):
        source = _Sphere(source, layout)
    elif not source.is_panorama:
        is_said = layout is not None or is_two_to_one(*source.size)
        source = _Sphere(source, "mono" if is_said or source.stereo != "mono" else _likely_layout(source))
        if not is_said and not sphere_layout(source.size, islice(source.frames(), _OPENING)):
            raise InputError(
                f"{name}: does not look like a 360° panorama; if it is one, `world360 canonicalize --layout` reads it"
            )
    if source.size[0] < _NARROWEST:
        raise InputError(f"{name}: is too small; a panorama must be {_NARROWEST} pixels wide or more")
    return source


def _likely_layout(source: Source) -> Stereo:
    """Stereo, if the first frame that is not blank has two like halves."""
    greys = (frame.grey((64, 64)).astype(np.float32) for frame in islice(source.frames(), _OPENING))
    grey = next((grey for grey in greys if grey.std() > 2), np.zeros((64, 64), np.float32))
    layouts: tuple[Stereo, ...] = ("top-bottom", "side-by-side")
    for axis, layout in enumerate(layouts):
        first, second = (half - half.mean(axis=1, keepdims=True) for half in np.split(grey, 2, axis))
        if np.vdot(first, second) > _EYES_ALIKE * np.linalg.norm(first) * np.linalg.norm(second):
            return layout
    return "mono"


class _Sphere(Source):
    is_panorama = True

    def __init__(self, stored: Source, layout: Stereo) -> None:
        super().__init__(stored.name, stored.path)
        self._stored, self.notes = stored, stored.notes
        self._eyes = 1 + (layout == "side-by-side"), 1 + (layout == "top-bottom")
        self.stereo = stored.stereo if layout == "mono" else layout
        self.fps, self.frame_count, self.sound_start = stored.fps, stored.frame_count, stored.sound_start
        self.is_photo, self.rereadable = stored.is_photo, stored.rereadable
        height = max(stored.size[0] // self._eyes[0] // 2, 1)
        self.size = 2 * height, height

    def frames(self) -> Iterator[SourceFrame]:
        return (_FirstEye(frame, self.size, self._eyes) for frame in self._stored.frames())


class _FirstEye(SourceFrame):
    def __init__(self, stored: SourceFrame, size: Size, eyes: Size) -> None:
        super().__init__(stored.index, stored.time, size)
        self._stored, self._eyes = stored, eyes

    def scaled(self, size: Size) -> Image:
        return np.ascontiguousarray(self._stored.scaled(self._whole(size))[: size[1], : size[0]])

    def grey(self, size: Size) -> Image:
        return np.ascontiguousarray(self._stored.grey(self._whole(size))[: size[1], : size[0]])

    def _whole(self, size: Size) -> Size:
        return size[0] * self._eyes[0], size[1] * self._eyes[1]
