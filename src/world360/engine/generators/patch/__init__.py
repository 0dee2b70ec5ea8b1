"""The `patch` generator: fills the sphere with pieces of what was seen. It needs no model and no GPU."""

from collections.abc import Iterator

import numpy as np

from world360.engine.generators.base import Label, Window
from world360.engine.generators.patch.backdrop import find_backdrops
from world360.engine.generators.patch.band import circle_band
from world360.engine.generators.patch.caps import cover_cap
from world360.engine.generators.patch.finishing import finish
from world360.engine.generators.patch.grain import make_grain
from world360.engine.generators.patch.guidance import relit
from world360.engine.generators.patch.levelling import level
from world360.engine.generators.patch.mending import darn, hem, mend, top_off
from world360.engine.generators.patch.quilt import ABOVE, BELOW, Quilt
from world360.engine.generators.patch.scene import Scene
from world360.engine.settings import Settings
from world360.errors import InputError
from world360.native.arrays import Image, Mask
from world360.native.patch_render import paint

DEEPEST_HOLE = 28.0  # degrees from the nearest known pixel; a gap any deeper needs a layout of its own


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


def fill_panorama(
    pixels: Image, known: Mask, seed: int, exemplars: Mask | None = None, layout: Image | None = None
) -> Image:
    """Complete a level panorama. `known` pixels come back untouched; the rest is made from the `exemplars`.

    Exemplars are some of the known pixels; all of them, if none are named. Mere holes may also be closed with the
    other known pixels, since they have to continue what surrounds them. A `layout` is a small guess at the whole
    panorama, which steers what is copied and how it is lit.
    """
    if pixels.dtype != np.uint8 or pixels.shape != (len(pixels), 2 * len(pixels), 3) or known.shape != pixels.shape[:2]:
        raise InputError(
            f"patch needs a 2:1 uint8 RGB panorama and a mask of its size, not {pixels.shape} {pixels.dtype}"
        )
    known = np.ascontiguousarray(known, bool)
    if not known.any():
        raise InputError("patch has nothing to copy from: no pixel of the panorama is known")
    if known.all():
        return pixels.copy()
    scene, random = Scene(pixels, known, exemplars, layout), np.random.default_rng(seed)
    laid_out = scene.fixed.mean() > 0.5 and (scene.fixed & ~scene.seen).mean() > 0.2  # by an earlier fill
    if laid_out or scene.gaps.max() <= DEEPEST_HOLE:
        quilt = Quilt(scene, scene.fixed, (), random)
        darn(quilt, tolls=np.float32(0.04) * ~scene.seen.ravel())
        plan = level(quilt)
    else:
        quilt = Quilt(scene, scene.usable, find_backdrops(scene), random)
        hem(quilt)
        circle_band(quilt)
        mend(quilt)
        top_off(quilt)
        cover_cap(quilt, ABOVE)
        cover_cap(quilt, BELOW)
        plan = relit(scene, finish(quilt, level(quilt)))
    return paint(scene.source, known, plan, make_grain(quilt))
