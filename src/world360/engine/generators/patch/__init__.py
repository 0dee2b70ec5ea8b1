"""The `patch` generator: fills the sphere with pieces of what was seen. It needs no model and no GPU."""

from collections.abc import Iterator

import numpy as np

from world360.engine.generators.base import Label, Window
from world360.engine.generators.patch.backdrop import DOWN, UP, find_backdrop
from world360.engine.generators.patch.finishing import finish, make_grain
from world360.engine.generators.patch.levelling import level
from world360.engine.generators.patch.quilt import Quilt
from world360.engine.generators.patch.scene import Scene, to_colours
from world360.engine.generators.patch.sewing import Sewing
from world360.engine.settings import Settings
from world360.native.arrays import Image, Mask
from world360.native.patch_render import Plan, paint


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
    above, below, random = find_backdrop(scene, UP), find_backdrop(scene, DOWN), np.random.default_rng(seed)
    quilt = Quilt(scene, above, below, random)
    Sewing(quilt).sew()
    levelled = level(quilt)
    colours, contrast, graininess = finish(quilt, levelled)
    plan = Plan(levelled.pieces, levelled.labels, to_colours(levelled.sources), colours, contrast, graininess)
    return paint(scene.source, known, plan, make_grain(scene, below, random))
