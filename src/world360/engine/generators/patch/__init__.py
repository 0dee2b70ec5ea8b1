"""The `patch` generator: fills the sphere with pieces of what was seen. It needs no model and no GPU."""

from collections.abc import Iterator

import numpy as np

from world360.engine.generators.base import Label, Window
from world360.engine.generators.patch.backdrop import find_backdrops
from world360.engine.generators.patch.finishing import finish
from world360.engine.generators.patch.grain import make_grain
from world360.engine.generators.patch.levelling import level
from world360.engine.generators.patch.quilt import Quilt
from world360.engine.generators.patch.scene import Scene
from world360.engine.generators.patch.sewing import Sewing
from world360.engine.settings import Settings
from world360.native.arrays import Image, Mask
from world360.native.patch_render import paint


class PatchGenerator:
    name = "patch"
    fps: float | None = None
    overlap = 0
    needs_cameras = True

    def __init__(self, settings: Settings) -> None:
        self.size, self._seed = settings.size, settings.seed

    def generate(self, window: Window) -> Iterator[Image]:
        for pixels, labels in zip(window.pixels, window.labels, strict=True):
            yield fill_panorama(pixels, labels != Label.EMPTY, self._seed + window.index, labels >= Label.REMEMBERED)


def fill_panorama(pixels: Image, known: Mask, seed: int, exemplars: Mask | None = None) -> Image:
    """Complete a level panorama. `known` pixels come back untouched; the rest is made from the `exemplars`."""
    if known.all():
        return pixels.copy()
    scene = Scene(pixels, known, exemplars & known if exemplars is not None and (exemplars & known).any() else known)
    quilt = Quilt(scene, *find_backdrops(scene), np.random.default_rng(seed))
    Sewing(quilt).sew()
    return paint(scene.source, known, finish(quilt, level(quilt)), make_grain(quilt))
