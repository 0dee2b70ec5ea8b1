"""Bringing a generator's panoramas to the output's frame rate and size."""

from functools import cached_property

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Size
from world360.native.remap import resize_erp

_FLOW_WIDTH = 512
_MARGIN = 16  # columns copied around the wrap
_SHARPENING = 0.7


def _wrapped(panorama: Image) -> Image:
    return cv2.copyMakeBorder(panorama, 0, 0, _MARGIN, _MARGIN, cv2.BORDER_WRAP)


def enlarged(panorama: Image, size: Size) -> Image:
    """The panorama at `size`. If that is larger, it is sharpened first, to sit beside real pixels."""
    if size[0] > panorama.shape[1]:
        wide = _wrapped(panorama)
        wide = cv2.addWeighted(wide, 1 + _SHARPENING, cv2.GaussianBlur(wide, (5, 5), 1.0), -_SHARPENING, 0)
        panorama = wide[:, _MARGIN:-_MARGIN]
    return resize_erp(panorama, size)


class Transition:
    """The frames between two panoramas. What moves is carried along its optical flow, not faded across."""

    def __init__(self, before: Image, after: Image) -> None:
        self._before, self._after = before, after

    @cached_property
    def _flow(self) -> Floats:  # [H, W, 2] pixels
        height, width = self._before.shape[:2]
        small = min(width, _FLOW_WIDTH)
        greys = [
            _wrapped(cv2.cvtColor(resize_erp(image, (small, small // 2)), cv2.COLOR_RGB2GRAY))
            for image in (self._before, self._after)
        ]
        estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        estimator.setFinestScale(int(small > _FLOW_WIDTH / 2))
        flow = estimator.calc(*greys, None)[:, _MARGIN:-_MARGIN]
        return cv2.resize(flow * (width / small), (width, height))

    def at(self, share: float) -> Image:
        """The panorama `share` of the way from the first to the second."""
        if share > 0.99:
            return self._after
        before, after = self._moved(self._before, -share), self._moved(self._after, 1 - share)
        return cv2.addWeighted(before, 1 - share, after, share, 0)

    def _moved(self, image: Image, share: float) -> Image:
        height, width = image.shape[:2]
        x = self._flow[..., 0] * np.float32(share) + np.arange(width, dtype=np.float32)
        y = self._flow[..., 1] * np.float32(share) + np.arange(height, dtype=np.float32)[:, None]
        return cv2.remap(image, x, y.clip(0, height - 1), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
