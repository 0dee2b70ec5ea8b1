"""Which tokens of a canvas the transformer runs, in what order, and which of them see each other."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from world360.native.arrays import Floats, Ints
from world360.native.camera import Camera

PATCH = 2  # latents along the side of a token
_SPLITS = 4  # sparse attention halves the sphere this often, into 16 regions
_NEAR_SHARE = 0.25  # of the sphere, which a region sees in every frame


@dataclass(frozen=True)
class Shortcuts:
    """Savings that change the picture. Both assume a panorama."""

    thin_poles: bool = False  # run each row with as many tokens as its latitude deserves, and interpolate the rest
    sparse: bool = False  # see distant parts of the sphere only in the first and last frame


@dataclass(frozen=True)
class TokenPlan:
    """Tokens are numbered in raster order over (frame, row, column). `order` repeats some, to divide evenly."""

    order: Tensor  # [N] the tokens that run; each process takes an equal share
    distinct: int  # without `keys`, the first this many of `order` are all the different ones
    places: Tensor  # [all tokens] where each is in `order`; arbitrary for those that do not run
    keys: Tensor | None  # [regions, M] places that each equal part of `order` attends to; None for all
    sources: tuple[Tensor, Tensor, Tensor] | None  # [h, w] the computed latents left and right of each, and the mix

    @property
    def keys_each(self) -> int:
        return self.distinct if self.keys is None else self.keys.shape[1]

    def fill(self, latents: Tensor) -> Tensor:  # [B, C, t, h, w]
        """Replace the latents of tokens that did not run."""
        if self.sources is None:
            return latents
        left, right = (latents.gather(-1, index.expand(latents.shape)) for index in self.sources[:2])
        return left.lerp(right, self.sources[2])


@lru_cache(maxsize=4)
def plan_tokens(grid: tuple[int, int, int], shortcuts: Shortcuts, processes: int, where: torch.device) -> TokenPlan:
    frames, rows, columns = grid
    kept = [_kept_columns(row, rows, columns) if shortcuts.thin_poles else np.arange(columns) for row in range(rows)]
    cells = np.concatenate([row * columns + each for row, each in enumerate(kept)])

    def tokens(of_cells: Ints, in_frames: Ints) -> Ints:
        return (in_frames[:, None] * rows * columns + of_cells).ravel()

    every_frame, seen = np.arange(frames), []
    if shortcuts.sparse:
        directions = Camera(columns, rows).rays().reshape(-1, 3)
        halves = _halved(np.resize(cells, _rounded_up(len(cells), 2**_SPLITS)), directions, _SPLITS)
        regions = np.resize(halves, (_rounded_up(len(halves), processes), len(halves[0])))
        order = np.concatenate([tokens(region, every_frame) for region in regions])
        for region in regions:
            nearest = cells[np.argsort(-(directions[cells] @ directions[region].T).max(axis=1), kind="stable")]
            near, far = np.split(nearest, [max(len(region), math.ceil(_NEAR_SHARE * len(cells)))])
            seen.append(np.concatenate([tokens(near, every_frame), tokens(far, np.unique([0, frames - 1]))]))
    else:
        order = np.resize(tokens(cells, every_frame), _rounded_up(frames * len(cells), processes))
    places = np.zeros(frames * rows * columns, np.int64)
    distinct, first_places = np.unique(order, return_index=True)
    places[distinct] = first_places

    def tensor(array: Ints | Floats) -> Tensor:
        return torch.from_numpy(array).to(where)

    sources = None
    if shortcuts.thin_poles:
        parts = zip(*(_neighbours(each, columns) for each in kept), strict=True)
        left, right, mix = (tensor(np.repeat(part, PATCH, axis=0)) for part in parts)
        sources = left, right, mix
    keys = tensor(places[np.stack(seen)]) if seen else None
    return TokenPlan(tensor(order), len(distinct), tensor(places), keys, sources)


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _kept_columns(row: int, rows: int, columns: int) -> Ints:
    widest = max(math.sin(edge * math.pi / rows) for edge in (row, row + 0.5, row + 1))
    count = min(columns, math.ceil(columns * widest))
    return np.arange(count) * columns // count


def _neighbours(kept: Ints, columns: int) -> tuple[Ints, Ints, Floats]:
    """For each latent of a row, the computed ones on its left and right, around the wrap, and the right one's share."""
    width = columns * PATCH
    computed = np.append((kept[:, None] * PATCH + np.arange(PATCH)).ravel(), width)  # column 0 is always kept
    x = np.arange(width)
    after = np.searchsorted(computed, x, side="right")
    left, right = computed[after - 1], computed[after]
    return left, right % width, ((x - left) / (right - left)).astype(np.float32)


def _halved(cells: Ints, directions: Floats, times: int) -> list[Ints]:
    """Compact regions of equal size, by cutting across the widest axis again and again."""
    if not times:
        return [cells]
    points = directions[cells]
    ordered = cells[np.argsort(points[:, points.var(axis=0).round(9).argmax()].round(9), kind="stable")]
    return [region for half in np.split(ordered, 2) for region in _halved(half, directions, times - 1)]
