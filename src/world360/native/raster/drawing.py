"""Drawing splats, and taking gradients back through a drawing."""

import math
from dataclasses import replace

import numpy as np

from world360.native.arrays import Floats, Image
from world360.native.camera import CUBE_ROTATIONS, Camera
from world360.native.cube import cube_to_erp
from world360.native.parallel import run_parallel
from world360.native.raster import projection, tiles
from world360.native.raster.lanes import LANES
from world360.native.raster.table import table_from_splats
from world360.native.splats import Splats

BLACK = np.zeros(3, np.float32)


class Drawing:
    """A table of splats drawn by a pinhole camera, with what is needed to take gradients back through it."""

    def __init__(self, table: Floats, degree: int, camera: Camera, background: Floats = BLACK) -> None:
        lens = projection.pack_lens(camera)
        margins = np.empty(_groups(len(table)) * LANES, np.float32)
        run_parallel(projection.cull, _groups(len(table)), table, lens, margins)
        self.visible = np.flatnonzero(margins[: len(table)] > 0)  # [V] rows of the table
        count = len(self.visible)
        self.footprints = np.empty((count, projection.FOOTPRINT), np.float32)
        self._projection = table, degree, self.visible, lens, self.footprints
        run_parallel(projection.project, _groups(count), *self._projection)

        spans, order = np.empty((count, 4), np.int16), np.empty(count, np.int64)
        run_parallel(tiles.find_tiles, count, self.footprints, spans, order)
        order.sort()
        columns = -(-camera.width // tiles.TILE_WIDTH)
        self._tile_count = columns * -(-camera.height // tiles.TILE_HEIGHT)
        tile_starts, self._splat_starts = np.zeros(self._tile_count + 1, np.int64), np.zeros(count + 1, np.int64)
        tiles.count_entries(spans, columns, tile_starts, self._splat_starts)
        entries = np.empty((tile_starts[-1], 2), np.uint32)
        tiles.list_entries(order, spans, columns, tile_starts.copy(), self._splat_starts, entries)
        self._tiles = self.footprints, tile_starts, entries

        self.image = np.empty((3, camera.height, camera.width), np.float32)
        run_parallel(tiles.blend, self._tile_count, *self._tiles, background, self.image)

    def areas(self) -> Floats:  # [V]
        """The pixels that each visible splat reaches: those of its ellipse, which lies within its box."""
        xx, xy, yy, log2_opacity = self.footprints.T[projection.CONIC_XX : projection.LOG2_OPACITY + 1]
        left, right, top, bottom = self.footprints.T[projection.LEFT : projection.BOTTOM + 1]
        sigmas_squared = 2 * math.log(2) * (log2_opacity - math.log2(projection.MIN_ALPHA)).clip(min=0)
        ellipse = math.pi * sigmas_squared / np.sqrt((xx * yy - xy * xy).clip(min=1e-20))
        return np.fmin(ellipse, (right - left) * (bottom - top))

    def gradients(self, d_image: Floats) -> Floats:  # [3, H, W] -> [V, table width]
        """The gradient of a loss by each visible row of the table, given its gradient by the image."""
        count = len(self.visible)
        of_entries = np.empty((self._splat_starts[-1], projection.MOMENTS), np.float32)
        run_parallel(tiles.blend_backward, self._tile_count, *self._tiles, self.image, d_image, of_entries)
        moments = np.empty((count, projection.MOMENTS), np.float32)
        run_parallel(tiles.sum_entries, count, self._splat_starts, of_entries, moments)
        gradients = np.empty((count, self._projection[0].shape[1]), np.float32)
        run_parallel(projection.project_backward, _groups(count), *self._projection, moments, gradients)
        return gradients


def render_splats(splats: Splats, camera: Camera) -> Image:
    """What a pinhole or panoramic camera sees of the splats, over black."""
    table = table_from_splats(splats)

    def draw(pinhole: Camera) -> Image:
        planes = (Drawing(table, splats.degree, pinhole).image * 255 + 0.5).clip(0, 255).astype(np.uint8)
        return np.stack(tuple(planes), axis=-1)

    if not camera.is_panoramic:
        return draw(camera)
    side = max(2, round(2 * camera.focal))
    face = replace(camera, width=side, height=side, fov_x=90.0)
    faces = [draw(replace(face, rotation=camera.rotation @ turn)) for turn in CUBE_ROTATIONS.values()]
    return cube_to_erp(np.stack(faces), camera.size)


def _groups(count: int) -> int:
    return -(-count // LANES)
