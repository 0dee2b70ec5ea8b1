"""One view taken from many panoramas."""

import cv2
import numpy as np

from world360.errors import InputError
from world360.native.arrays import Size
from world360.native.camera import Camera
from world360.native.checks import checked_fov, checked_image, checked_rotation, checked_size
from world360.native.remap import like, limit_density, limited_size


class FixedView:
    """What a camera that does not turn sees of each panorama of one size, through OpenCV's fixed-point maps.

    It is bilinear, so a little softer than `erp_to_perspective`, and faster once the maps are made.
    """

    def __init__(self, camera: Camera, erp_size: Size) -> None:
        checked_size(camera.size)
        checked_rotation(camera.rotation, "the camera's rotation")
        if not camera.is_panoramic:
            checked_fov(camera.fov_x)
        self._erp_size, self._camera = checked_size(erp_size), camera
        source = Camera(*limited_size(self._erp_size, camera.focal))
        positions = (source.pixels(camera.rays()) - 0.5).astype(np.float32)
        positions[..., 1] = positions[..., 1].clip(0, source.height - 1)  # only columns may wrap
        self._maps = cv2.convertMaps(positions, None, cv2.CV_16SC2)

    def __call__(self, erp: np.ndarray) -> np.ndarray:
        source = checked_image(erp, "erp")
        if source.shape[1::-1] != self._erp_size:
            raise InputError(f"this view was made for panoramas of size {self._erp_size}, not {source.shape[1::-1]}")
        source = limit_density(source, self._camera.focal, self._camera)
        view = cv2.remap(source, *self._maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        return like(erp, np.atleast_3d(view))
