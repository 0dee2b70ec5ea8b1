"""A procedural scene to try the product on: a lakeside village in the mountains, at golden hour."""

from collections.abc import Iterator

import numpy as np

from world360 import native
from world360.engine.demo.render import render
from world360.errors import InputError
from world360.native.arrays import Image, Size

FOV_X = 75.0
_LEAST_DETAIL = 1024  # narrower panoramas are shrunk from this width
_FRAME_DETAIL = 4096  # the widest panorama that frames are cut from
_SWEEP, _PITCH, _SWEEP_FRAMES = 70.0, 4.0, 81


def demo_panorama(width: int, seed: int = 0) -> Image:  # [width / 2, width, 3]
    """The whole scene, level, with the village ahead and to the right. Each seed is another village and landscape."""
    if width < 2:
        raise InputError(f"the demo's width must be at least 2 pixels, not {width}")
    rendered = render(max(width + width % 2, _LEAST_DETAIL), seed)
    return native.resize_erp(rendered, (width, width // 2))


def demo_frames(count: int = 81, size: Size = (1280, 720)) -> Iterator[Image]:
    """A gentle handheld pan across the village, `FOV_X` degrees wide. A longer clip pans back and forth."""
    panorama = demo_panorama(min(4 * size[0], _FRAME_DETAIL))
    for index in range(count):
        yaw = _SWEEP * np.sin(index / (_SWEEP_FRAMES - 1) * np.pi / 2) ** 2
        tremor = 0.2 * np.sin(index * np.array([[0.13, 0.09, 0.07], [0.31, 0.23, 0.19]])).sum(axis=0)
        rotation = native.rotation_from_angles(*np.add(tremor, (yaw, _PITCH, 0)))
        yield native.erp_to_perspective(panorama, rotation, FOV_X, size)
