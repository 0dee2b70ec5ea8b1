"""The camera model. Axes are OpenCV's: x right, y down, z forward; world +y is gravity."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from world360.native.arrays import Floats, Size

PANORAMIC = 360.0  # the `fov_x` of an equirectangular camera


def rotation_from_angles(yaw: float = 0.0, pitch: float = 0.0, roll: float = 0.0) -> Floats:
    """`world_from_camera = Ry(yaw) · Rx(pitch) · Rz(roll)`, in degrees. Yaw looks right, and pitch looks up."""
    angles = np.radians([yaw, pitch, roll])
    (cy, cp, cr), (sy, sp, sr) = np.cos(angles), np.sin(angles)
    about_y = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    about_x = np.array([[1, 0, 0], [0, cp, -sp], [0, sp, cp]])
    about_z = np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])
    return about_y @ about_x @ about_z


_YAW_AND_PITCH = {
    "front": (0, 0),
    "right": (90, 0),
    "back": (180, 0),
    "left": (-90, 0),
    "up": (0, 90),
    "down": (0, -90),
}
# world_from_face. Each face is a 90° picture as seen from inside; `up` and `down` border on `front`.
CUBE_ROTATIONS: dict[str, Floats] = {
    name: rotation_from_angles(*angles).round() for name, angles in _YAW_AND_PITCH.items()
}


def angles_from_rotation(world_from_camera: Floats) -> tuple[float, float, float]:
    """Yaw, pitch and roll in degrees. Straight up or down, where yaw and roll coincide, roll is 0."""
    r = world_from_camera
    level = math.hypot(r[1, 0], r[1, 1])
    pitch = math.atan2(-r[1, 2], level)
    if level < 1e-9:
        yaw, roll = math.atan2(-r[2, 0], r[0, 0]), 0.0
    else:
        yaw, roll = math.atan2(r[0, 2], r[2, 2]), math.atan2(r[1, 0], r[1, 1])
    return math.degrees(yaw), math.degrees(pitch), math.degrees(roll)


def focal_from_fov(fov: float, pixels: float) -> float:
    """The focal length, in pixels, at which `pixels` span `fov` degrees."""
    return pixels / 2 / math.tan(math.radians(fov) / 2)


def fov_from_focal(focal: float, pixels: float) -> float:
    """The angle, in degrees, that `pixels` span at this focal length."""
    return math.degrees(2 * math.atan(pixels / 2 / focal))


def similar_size(size: Size, least: float, most: float) -> Size:
    """The size, scaled by a factor in this range, whose pixels are nearest to square."""
    first = max(math.ceil(size[0] * least), 1)
    widths = np.arange(first, max(math.floor(size[0] * most), first) + 1)
    heights = widths * size[1] / size[0]
    best = np.abs(heights - np.rint(heights)).round(2).argmin()
    return int(widths[best]), max(round(heights[best]), 1)


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole with square pixels and a central axis or, with `fov_x` 360, an equirectangular panorama.

    Pixel coordinates are (x, y), with the centre of the first pixel at (0.5, 0.5).
    """

    width: int
    height: int
    fov_x: float = PANORAMIC
    rotation: Floats = field(default_factory=lambda: np.eye(3))  # world_from_camera
    position: Floats = field(default_factory=lambda: np.zeros(3))  # in the world

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def is_panoramic(self) -> bool:
        return self.fov_x == PANORAMIC

    @property
    def focal(self) -> float:
        """Pixels per radian at the centre of the picture."""
        return self.width / math.tau if self.is_panoramic else focal_from_fov(self.fov_x, self.width)

    @property
    def fov_y(self) -> float:
        return 180.0 if self.is_panoramic else fov_from_focal(self.focal, self.height)

    @property
    def camera_from_world(self) -> Floats:  # [4, 4]
        matrix = np.eye(4)
        matrix[:3, :3] = self.rotation.T
        matrix[:3, 3] = -self.rotation.T @ self.position
        return matrix

    def resized(self, size: Size) -> "Camera":
        return replace(self, width=size[0], height=size[1])

    def rays(self, pixels: Floats | None = None) -> Floats:  # [..., 2] -> [..., 3]
        """Unit directions in the world through `pixels`; by default through every pixel centre, as [H, W, 3]."""
        if pixels is None:
            x, y = np.arange(self.width)[None] + 0.5, np.arange(self.height)[:, None] + 0.5
        else:
            x, y = pixels[..., 0], pixels[..., 1]
        x, y = x - self.width / 2, y - self.height / 2
        if self.is_panoramic:
            longitude, depression = x * (math.tau / self.width), y * (math.pi / self.height)
            level = np.cos(depression)
            parts = (level * np.sin(longitude), np.sin(depression), level * np.cos(longitude))
        else:
            length = np.sqrt(x * x + y * y + self.focal**2)
            parts = (x / length, y / length, self.focal / length)
        return np.stack(np.broadcast_arrays(*parts), axis=-1) @ self.rotation.T

    def pixels(self, directions: Floats) -> Floats:  # [..., 3] -> [..., 2]
        """Where world directions of any length land; NaN behind a pinhole. For points, subtract `position` first."""
        x, y, z = np.moveaxis(directions @ self.rotation, -1, 0)
        if self.is_panoramic:
            u, v = np.arctan2(x, z) * (self.width / math.tau), np.arctan2(y, np.hypot(x, z)) * (self.height / math.pi)
        else:
            scale = self.focal / np.where(z > 0, z, np.nan)
            u, v = x * scale, y * scale
        return np.stack([u + self.width / 2, v + self.height / 2], axis=-1)
