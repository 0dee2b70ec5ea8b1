"""The lattice on the model's device: between points and views, and between views and the panorama."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from world360.engine.diffusion.ranks import Ranks
from world360.engine.diffusion.vae import Vae, wrap_around
from world360.native.arrays import Size
from world360.native.camera import Camera
from world360.native.lattice import FALLOFF, ViewPlan

_CODED_PIXELS = 2**21  # the VAE takes as many views at a time as have this many pixels, over all their frames


class Canvas:
    """A VAE of the whole sphere. Its latents are `[1, C × patch², t, 1, points]`: a point carries one token's patch.

    Each process works on its own share of the views, `mine`, and they add up their results.
    """

    def __init__(self, plan: ViewPlan, vae: Vae, patch: int, size: Size, where: torch.device, ranks: Ranks) -> None:
        self.scale, self.mine = vae.scale * patch, range(ranks.index, len(plan.cells), ranks.count)
        self._plan, self._vae, self._patch, self._size, self._where, self._ranks = plan, vae, patch, size, where, ranks
        self._cells, self._weights = torch.tensor(plan.cells, device=where), torch.tensor(plan.weights, device=where)
        self._rotations = torch.tensor(plan.rotations, dtype=torch.float32, device=where)
        self._side = plan.cells.shape[1] * self.scale  # of a view, in pixels

    def gather(self, latents: Tensor, views: list[int]) -> Tensor:  # -> [B, C, t, h, w]
        cells = latents[0, :, :, 0][..., self._cells[views]].permute(2, 1, 0, 3, 4)
        return F.pixel_shuffle(cells, self._patch).transpose(1, 2)

    def fuse(self, batches: Sequence[list[int]], result: Callable[[list[int]], Tensor], shape: Sequence[int]) -> Tensor:
        """The weighted mean at each point of every batch's `result`, `[B, C, t, h, w]`; `shape` is (C × patch², t)."""
        total = torch.zeros(*shape, self._plan.point_count, device=self._where)
        for views in batches:
            latents = result(views)
            cells = F.pixel_unshuffle(latents.transpose(1, 2), latents.shape[-1] // self._cells.shape[-1])
            weighted = cells.permute(2, 1, 0, 3, 4) * self._weights[views]
            total.index_add_(2, self._cells[views].flatten(), weighted.flatten(2))
        return self._ranks.total(total)[None, :, :, None]

    def look(self, panorama: Tensor, views: list[int]) -> Tensor:  # [1, C, T, H, W] -> [B, C, T, side, side]
        rays = self._view_rays @ self._rotations[views].mT[:, None]
        across = torch.atan2(rays[..., 0], rays[..., 2]) / math.pi * panorama.shape[-1] / (panorama.shape[-1] + 2)
        grid = torch.stack([across, rays[..., 1].clamp(-1, 1).asin() * (2 / math.pi)], -1).flatten(0, 1)[None]
        seen = F.grid_sample(wrap_around(panorama.flatten(1, 2), 1), grid, padding_mode="border", align_corners=False)
        return seen.view(*panorama.shape[1:3], len(views), self._side, self._side).movedim(2, 0)

    def shares(self, values: Tensor) -> Tensor:  # [1, 1, t, H, W] -> [1, 1, t, 1, points]
        def pooled(views: list[int]) -> Tensor:
            return F.avg_pool3d(self.look(values, views), (1, self.scale, self.scale))

        return self.fuse(self.batches(values.shape[2]), pooled, values.shape[1:3])

    def batches(self, frames: int) -> list[list[int]]:
        """This process's views, in groups of a size that suits the VAE."""
        size = max(1, _CODED_PIXELS // (frames * self._side**2))
        return [list(self.mine[start : start + size]) for start in range(0, len(self.mine), size)]

    def encode(self, video: Tensor) -> Tensor:
        batches = self.batches(video.shape[2])
        encoded = {views[0]: self._vae.encode(self.look(video, views)) for views in batches}
        channels, frames = encoded[batches[0][0]].shape[1:3]
        return self.fuse(batches, lambda views: encoded.pop(views[0]), (channels * self._patch**2, frames))

    def decode(self, latents: Tensor) -> Iterator[Tensor]:
        """Each view is decoded alone, and they are blended with the weights that fused them. It comes in one piece."""
        total = None  # [pixels, 3 × T + 1]: the weighted colours, then the weight
        for views in self.batches(8 * latents.shape[2] - 7):  # no VAE makes more than 8 frames of a latent
            videos = torch.cat(list(self._vae.decode(self.gather(latents, views))), 2).flatten(1, 2)
            if total is None:
                total = videos.new_zeros(len(self._panorama_rays), videos.shape[1] + 1)
            for view, video in zip(views, videos, strict=True):
                pixels, places = self._footprint(view)
                colours = F.grid_sample(video[None], places[None, None], padding_mode="border", align_corners=False)
                weights = torch.exp(-places.norm(dim=1, keepdim=True) / FALLOFF)
                total.index_add_(0, pixels, F.pad(colours[0, :, 0].T, (0, 1), value=1).mul_(weights))
        assert total is not None
        self._ranks.total(total)
        yield total[:, :-1].div_(total[:, -1:]).T.unflatten(1, self._size[::-1]).unflatten(0, (3, -1))[None]

    def _footprint(self, view: int) -> tuple[Tensor, Tensor]:
        """The panorama's pixels that a view shows, and their places in it, from -1 to 1."""
        rotation, half_width = self._rotations[view], self._plan.half_width
        pixels = (self._panorama_rays @ rotation[:, 2] > 1 - half_width**2).nonzero()[:, 0]  # as far as the corners
        rays = self._panorama_rays[pixels] @ rotation
        places = rays[:, :2] * (2 / (1 + rays[:, 2:])).sqrt() / half_width
        inside = places.abs().amax(1) < 1
        return pixels[inside], places[inside]

    @cached_property
    def _panorama_rays(self) -> Tensor:  # [H × W, 3]
        return torch.from_numpy(Camera(*self._size).rays().reshape(-1, 3).astype(np.float32)).to(self._where)

    @cached_property
    def _view_rays(self) -> Tensor:  # [side, side, 3]
        steps = ((2 * torch.arange(self._side, device=self._where) + 1) / self._side - 1) * self._plan.half_width
        x, y = torch.meshgrid(steps, steps, indexing="xy")
        shrink = (1 - (x * x + y * y) / 4).sqrt()
        return torch.stack([x * shrink, y * shrink, 1 - (x * x + y * y) / 2], -1)
