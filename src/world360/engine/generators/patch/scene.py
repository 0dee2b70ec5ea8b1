"""What the seen part shows, on coarse cells: its band of latitudes, its sky or ceiling, and its ground."""

from functools import lru_cache

import cv2
import numpy as np

from world360.native.arrays import Floats, Image, Mask
from world360.native.blend import spread
from world360.native.camera import Camera
from world360.native.patch_quilt import Cells, Fabric
from world360.native.patch_render import TOE, padded

MOST_COLUMNS = 512
UP, DOWN = 0, 1


@lru_cache(maxsize=2)
def make_cells(width: int) -> Cells:
    height = width // 2
    rays = Camera(width, height).rays().reshape(-1, 3).astype(np.float32)
    index = np.arange(width * height, dtype=np.int32).reshape(height, width)
    rows = np.pad(index, ((1, 1), (0, 0)), "edge")
    neighbours = np.stack([np.roll(index, 1, 1), np.roll(index, -1, 1), rows[:-2], rows[2:]], axis=-1)
    return Cells(width, height, rays, neighbours.reshape(-1, 4), np.hypot(rays[:, 0], rays[:, 2]))


def blur(image: Floats, sigma: float) -> Floats:
    """A Gaussian of `sigma` cells that wraps."""
    if sigma > 6:
        height, width = image.shape[:2]
        small = cv2.resize(image, (-(-width // 4), -(-height // 4)), interpolation=cv2.INTER_AREA)
        small = cv2.copyMakeBorder(blur(small, sigma / 4), 0, 0, 1, 1, cv2.BORDER_WRAP)
        return cv2.resize(small, (width + 8, height))[:, 4:-4]
    margin = int(4 * sigma) + 1
    return cv2.GaussianBlur(cv2.copyMakeBorder(image, 0, 0, margin, margin, cv2.BORDER_WRAP), (0, 0), sigma)[
        :, margin:-margin
    ]


def blur_within(image: Floats, mask: Mask, sigma: float) -> Floats:  # [H, W, C], [H, W]
    weights = mask.astype(np.float32)[..., None]
    sums = blur(np.dstack([image * weights, weights]), sigma)
    return sums[..., :-1] / np.maximum(sums[..., -1:], 1e-6)


def distance_to(mask: Mask) -> Floats:
    """In cells, round the wrap too."""
    margin = mask.shape[1] // 4
    wrapped = cv2.copyMakeBorder((~mask).view(np.uint8), 0, 0, margin, margin, cv2.BORDER_WRAP)
    return np.minimum(cv2.distanceTransform(wrapped, cv2.DIST_L2, 3)[:, margin:-margin], mask.shape[1])


def shrunk(mask: Mask, cells: float) -> Mask:
    """The mask less a margin, unless too little would remain."""
    inner = distance_to(~mask) > cells
    return inner if 4 * inner.sum() > mask.sum() else mask


class Scene:
    def __init__(self, pixels: Image, known: Mask, exemplars: Mask) -> None:
        columns = min(MOST_COLUMNS, pixels.shape[1])
        self.cells = make_cells(columns)
        self.shape = rows, _ = columns // 2, columns
        self.cell_degrees = 360 / columns
        self.latitudes = (90 - (np.arange(rows, dtype=np.float32) + 0.5) * self.cell_degrees)[:, None]

        def coarse(image: np.ndarray) -> np.ndarray:
            return cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA)

        self.source = padded(pixels, known, 3 * -(-pixels.shape[1] // columns))
        self.fixed = coarse(known * np.uint8(255)) > 0
        self.seen = coarse(exemplars * np.uint8(255)) > 0
        near = distance_to(self.fixed) <= 2

        colours = np.log(spread(coarse(self.source).astype(np.float32), near, wrap=True) + np.float32(TOE))
        brightness = colours.mean(axis=2)
        detail = np.abs(brightness - blur(brightness, 1))
        roughness = blur_within(detail[..., None], near, 1.5)
        self.features = np.dstack([colours, 1.2 * np.sqrt(roughness + 1e-4)])
        self.smooth = blur(self.features, 1)
        self.usable = shrunk(self.seen, 1)

        counts = self.seen.sum(axis=1)
        band = self.latitudes[counts >= 0.3 * counts.max()]
        self.top, self.bottom = float(band.max()), float(band.min())
        self.open_sky = False
        self.foreign = np.where(self.latitudes > 0, self._foreign(UP), self._foreign(DOWN))
        self.fabric = self._fabric(self.features, self.usable)
        self.backdrops = [self._backdrop(side) for side in (UP, DOWN)]

    def half(self, side: int) -> Mask:
        return np.broadcast_to(self.latitudes > 0 if side == UP else self.latitudes <= 0, self.shape)

    def _fabric(self, features: Floats, usable: Mask) -> Fabric:
        flat = (np.ascontiguousarray(f).reshape(-1, 4) for f in (features, blur(features, 1)))
        return Fabric(*flat, usable.ravel(), self.foreign.ravel())

    def _foreign(self, side: int) -> Floats:
        """How unlike the sky, ceiling or ground each cell is."""
        seen = self.seen & self.half(side)
        if not seen.any():
            return np.zeros(self.shape, np.float32)
        height = np.abs(self.latitudes) / np.abs(self.latitudes)[seen.any(axis=1)].max()
        if side == UP:
            sky = self._sky(seen, height)
            if sky.any():
                self.open_sky = True
                return (~sky).astype(np.float32)
        features = blur_within(self.features, self.seen, 1.5)
        features[..., :3] = 2.5 * features[..., :3] - 1.7 * features[..., :3].mean(axis=2, keepdims=True)
        weights = (np.broadcast_to(height, self.shape) ** 3)[seen]
        picks = np.searchsorted(np.cumsum(weights, dtype=float), (np.arange(300) + 0.5) / 300 * weights.sum())
        samples = features[seen][np.minimum(picks, len(weights) - 1)]
        distances = np.linalg.norm(samples[:, None] - samples, axis=2)
        best = np.exp(-((distances / 0.25) ** 2)).sum(axis=1).argmax()
        radius = np.clip(2 * np.percentile(distances[best], 45), 0.15, 0.6)
        unlike = np.linalg.norm(features - samples[best], axis=2) / radius
        return np.clip(2 * blur(np.minimum(unlike, 2), 1) - 1.5, 0, 1)

    def _sky(self, seen: Mask, height: Floats) -> Mask:
        red, green, blue = np.moveaxis(np.exp(self.features[..., :3]) - TOE, -1, 0)
        clear = (blue > red + 12) & (blue > green - 8) & (blue > 90)
        cloud = (np.minimum(np.minimum(red, green), blue) > 150) & (blue > red - 25)
        calm = self.features[..., 3] < 0.2
        likely = seen & (clear | cloud)
        count, parts = cv2.connectedComponents(likely.view(np.uint8), connectivity=4)
        rim = seen & ~np.roll(seen, 3, axis=0) | seen & (height > 0.9)
        votes = np.bincount(parts[rim & likely & calm], minlength=count)
        chosen = votes > 0.02 * rim.sum()
        return chosen[parts] & (votes[chosen].sum() > 0.08 * rim.sum())

    def _backdrop(self, side: int) -> Fabric | None:
        """The sky, ceiling or ground alone, with its broad shading taken out."""
        own = self.seen & self.half(side) & (self.foreign < 0.5)
        if not own.any():
            return None
        usable = shrunk(own, 2)
        colours = self.features[..., :3]
        shading = blur_within(colours, usable, 7 / self.cell_degrees)
        weights = usable * np.abs(self.latitudes) ** 2
        typical = (colours * weights[..., None]).sum(axis=(0, 1)) / weights.sum()
        features = self.features.copy()
        features[..., :3] += typical - shading
        return self._fabric(spread(features, own, wrap=True), usable)
