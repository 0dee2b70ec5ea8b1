"""Noise for an equirectangular canvas, as PanoWan was trained on it."""

import torch
from torch import Tensor


def warp_noise(noise: Tensor) -> Tensor:  # [..., h, w]
    """Stretch each row about its middle by 1 / cos(latitude), as the projection stretches a picture.

    Squares are interpolated, and the sign taken from the interpolated values, which keeps the variance.
    """
    rows, columns = noise.shape[-2:]
    middle, cosines = (columns - 1) / 2, torch.sin((torch.arange(rows) + 0.5) * (torch.pi / rows))
    x = (middle + (torch.arange(columns) - middle) * cosines[:, None]).to(noise.device)
    left = x.long().clamp(max=columns - 2)
    a, b = (noise.gather(-1, index.expand(noise.shape)) for index in (left, left + 1))
    return a.square().lerp(b.square(), x - left).sqrt().copysign(a.lerp(b, x - left))
