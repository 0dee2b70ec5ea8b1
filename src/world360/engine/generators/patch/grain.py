"""Fine texture for the caps, where pieces are enlarged and lose their own."""

import cv2
import numpy as np

from world360.engine.generators.patch.backdrop import Backdrop, Kind
from world360.engine.generators.patch.grid import shrunk
from world360.engine.generators.patch.quilt import Quilt
from world360.engine.generators.patch.scene import DOWN, UP, Scene, to_tones
from world360.native.arrays import Floats
from world360.native.patch_render import Grain

_SWATCH, _MARGIN = 16, 3


def make_grain(quilt: Quilt) -> Grain:
    scene, random = quilt.scene, quilt.random
    height, width = scene.source.shape[:2]
    latitudes = (0.5 - (np.arange(height) + 0.5) / height) * np.pi
    radii = np.cos(latitudes) / (1 + np.abs(np.sin(latitudes))) * width / 4  # stereographic, at about a pixel's scale
    size = max(64, 1 << (width // 4 - 1).bit_length())
    tiles = np.zeros((2, size, size), np.float32)
    for tile, backdrop in zip(tiles, quilt.backdrops.values(), strict=False):
        if backdrop.kind in (Kind.WALL, Kind.UNSEEN_ROOM):
            tile[:] = _paving(size, random) * (0.25 if backdrop.side == UP else 1)
            rows = backdrop.side * latitudes > 0
            radii[rows] = 0.37 * size / np.tan(np.abs(latitudes[rows]))  # a true plane
        elif backdrop.kind in (Kind.GROUND, Kind.CANOPY):
            tile[:] = _shuffled_detail(scene, backdrop, size, random)
        elif backdrop.kind is Kind.UNSEEN and backdrop.side == DOWN:
            tile[:] = _speckle(size, random)
    return Grain(tiles, radii.astype(np.float32), float(np.radians(scene.facing)))


def _shuffled_detail(scene: Scene, backdrop: Backdrop, size: int, random: np.random.Generator) -> Floats:
    """Swatches of a backdrop's finest detail, mostly from its nearest part, in four overlapping layers."""
    height, width = scene.source.shape[:2]
    rows, columns = np.nonzero(shrunk(backdrop.own, 2))
    chances, across = scene.latitudes[rows, 0].astype(float) ** 4, size // _SWATCH
    picks = random.choice(len(rows), 4 * across**2, p=chances / chances.sum())
    offsets = np.arange(-_SWATCH // 2 - _MARGIN, _SWATCH // 2 + _MARGIN)
    ys, xs = (((at[picks, None] + 0.5) * width / scene.shape[1]).astype(int) + offsets for at in (rows, columns))
    strip = to_tones(scene.source[ys.clip(0, height - 1)[:, :, None], xs[:, None] % width, 1]).reshape(-1, len(offsets))
    detail = strip - cv2.GaussianBlur(strip, (2 * _MARGIN + 1,) * 2, 1.3)
    swatches = detail.reshape(-1, len(offsets), len(offsets))[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    limit = 2.5 * np.median(swatches.std(axis=(1, 2)))  # stray edges are not grain
    swatches = np.where(random.random((len(picks), 1, 1)) < 0.5, swatches, swatches.transpose(0, 2, 1))
    window = np.sin((np.arange(_SWATCH) + 0.5) * np.pi / _SWATCH)  # its overlaps keep the variance
    layers = (swatches.clip(-limit, limit) * np.outer(window, window)).reshape(4, across, across, _SWATCH, _SWATCH)
    shifts = np.array(list(np.ndindex(2, 2))) * _SWATCH // 2
    layers = layers.transpose(0, 1, 3, 2, 4).reshape(4, size, size)
    return np.sum([np.roll(layer, shift, (0, 1)) for layer, shift in zip(layers, shifts, strict=True)], axis=0)


def _speckle(size: int, random: np.random.Generator) -> Floats:
    """Noise with equal power in every octave, like stone or soil."""
    frequencies = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    noise = np.fft.irfft2(np.fft.rfft2(random.standard_normal((size, size))) / (frequencies + 0.02))
    return 0.06 * noise / noise.std()


def _paving(size: int, random: np.random.Generator) -> Floats:
    """Square slabs, each of its own tone, with darker joints."""
    slab = size // 8
    slabs = np.kron(0.03 * random.standard_normal((8, 8)), np.ones((slab, slab)))
    joint = np.exp(-(((np.arange(size) + slab / 2 + 0.5) % slab - slab / 2) ** 2) / (0.025 * slab) ** 2)
    paving = slabs + 0.6 * _speckle(size, random) - 0.22 * np.maximum(joint, joint[:, None])
    return np.roll(paving, slab // 2, (0, 1))  # the viewer stands on a slab, not on a joint
