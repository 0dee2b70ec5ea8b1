"""Training steps in PyTorch, several views at a time, over gsplat or the rasteriser's twin.

The loss and the update are the twins of `native.raster.loss` and `native.raster.adam`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from world360.native.arrays import Floats, Ints, Size
from world360.native.camera import Camera
from world360.native.raster.adam import BETA_1, BETA_2, EPSILON
from world360.native.raster.loss import BLOCK, L1_KNEE, SSIM_C1, SSIM_C2, SSIM_SHARE
from world360.native.raster.table import FINEST, LOG_SCALE, LOGIT, ROTATION, SH
from world360.recon.splats.views import View

Rasteriser = Callable[[Tensor, int, Sequence[Camera], Tensor], Tensor]
"""From a table, its degree, C pinholes of one size and backgrounds [C, 3], to pictures [C, 3, H, W]."""


class TorchStepper:
    def __init__(self, name: str, rasteriser: Rasteriser, device: str, batch: int) -> None:
        self.name, self._rasteriser, self._device, self._batch = name, rasteriser, device, batch

    def load(self, table: Floats, degree: int, moments: Sequence[Floats] = ()) -> None:
        self._table, self._degree = self._tensor(table), degree
        self._mean = self._tensor(moments[0]) if moments else torch.zeros_like(self._table)
        self._square = self._tensor(moments[1]) if moments else torch.zeros_like(self._table)

    def read(self, columns: slice) -> Floats:
        return self._table[:, columns].cpu().numpy()

    def read_moments(self, columns: slice) -> tuple[Floats, Floats]:
        return self._mean[:, columns].cpu().numpy(), self._square[:, columns].cpu().numpy()

    def rearrange(self, rows: Ints, geometry: Floats) -> None:
        kept = self._tensor(rows)
        self._table, self._mean, self._square = self._table[kept], self._mean[kept], self._square[kept]
        self._table[:, : geometry.shape[1]] = self._tensor(geometry)

    def run(self, views: Sequence[View], order: Ints, gains: Floats, backgrounds: Floats, rules: Floats) -> Floats:
        planes, weights = [self._tensor(view.planes) for view in views], [self._tensor(view.weights) for view in views]
        scales = self._tensor((gains[[view.source for view in views]] / 255).astype(np.float32))[..., None, None]
        behind, all_rules = self._tensor(backgrounds), self._tensor(rules)
        sums = [scales.new_zeros(2, 3)] * len(views)
        for steps in _batches([views[index].camera.size for index in order], self._batch):
            chosen = order[steps]
            table = self._table.detach().requires_grad_()
            cameras = [views[index].camera for index in chosen]
            images = self._rasteriser(table, self._degree, cameras, torch.stack([behind[step] for step in steps]))
            targets = torch.stack([planes[index] * scales[index] for index in chosen])
            loss, totals = photometric_loss(images, targets, torch.stack([weights[index] for index in chosen]))
            loss.backward()
            assert table.grad is not None
            self._update(table.grad, all_rules[steps[0]])
            for index, total in zip(chosen, totals, strict=True):
                sums[index] = total
        return torch.stack(sums).cpu().numpy()

    def _update(self, gradient: Tensor, rules: Tensor) -> None:
        table, mean, square = self._table, self._mean, self._square
        drawn = gradient.nan_to_num_(0, 0, 0)[:, SH : SH + 3].any(dim=1, keepdim=True).float()
        gradient[:, FINEST] = 1
        mean.lerp_(gradient, drawn * (1 - BETA_1))
        square.lerp_(gradient.square_(), drawn * (1 - BETA_2))
        correction = drawn * square[:, FINEST:].sqrt() / mean[:, FINEST:].clamp(min=EPSILON)
        step = (mean * correction).div_(square.sqrt().add_(EPSILON))
        log_scales = table[:, LOG_SCALE:ROTATION]
        log_size = log_scales.mean(dim=1, keepdim=True)
        step[:, :LOG_SCALE] *= log_size.exp()
        step[:, ROTATION:LOGIT] *= (log_size - log_scales.amax(dim=1, keepdim=True)).exp()
        table.addcmul_(step, rules[0], value=-1).clamp_(rules[1], rules[2])
        log_scales.clamp_(min=table[:, FINEST:].clone())

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)


def photometric_loss(images: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """For pictures [C, 3, H, W] and block weights [C, h, w]: the loss, and weighted sums [C, 2, 3] of both."""
    rows, columns = weights.shape[1:]
    x, y = (each[..., : rows * BLOCK, : columns * BLOCK] for each in (images, targets))
    l1 = functional.smooth_l1_loss(x, y, reduction="none", beta=L1_KNEE)
    blocks = torch.stack([functional.avg_pool2d(each, BLOCK) for each in (x, y, x * x + y * y, x * y, l1)], dim=1)
    windows = functional.avg_pool2d(blocks[:, :4].flatten(1, 2), 2, stride=1).unflatten(1, (4, 3))
    x, y, squares, products = windows.unbind(1)
    level = (2 * x * y + SSIM_C1) / (x * x + y * y + SSIM_C1)
    structure = (2 * (products - x * y) + SSIM_C2) / (squares - x * x - y * y + SSIM_C2)
    weights = BLOCK**2 * weights[:, None]
    dissimilarity = ((1 - level * structure) * -functional.max_pool2d(-weights, 2, stride=1)).sum()
    loss = (1 - SSIM_SHARE) * (blocks[:, 4] * weights).sum() + SSIM_SHARE * dissimilarity
    return loss, (blocks[:, :2].detach() * weights[:, None]).sum(dim=(3, 4))


def _batches(sizes: Sequence[Size], most: int) -> Iterator[list[int]]:
    """The steps, nearly in order, in groups whose pictures are of one size."""
    waiting: dict[Size, list[int]] = defaultdict(list)
    for step, size in enumerate(sizes):
        waiting[size].append(step)
        if len(waiting[size]) == most:
            yield waiting.pop(size)
    yield from waiting.values()
