"""The flow sampler. At noise level sigma the state is `(1 - sigma) * clean + sigma * noise`."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Denoiser = Callable[[Tensor, float], Tensor]
"""From a state and its sigma to an estimate of the clean latents."""

Solver = Literal["euler", "renoise", "dpm", "unipc"]
"""First order; first order with fresh noise at each step, for distilled models; DPM-Solver++ 2M; UniPC of order 2."""

_ALMOST_ONE = 1 - 1e-6  # keeps the log signal-to-noise ratio finite


def shifted_sigmas(steps: int, shift: float, first: float = 1.0, last: float = 0.0) -> list[float]:
    """The level at which each step starts: even from `first` towards `last`, then shifted towards noise."""
    even = np.linspace(first, last, steps + 1)[:-1]
    return (shift * even / (1 + (shift - 1) * even)).tolist()


def unipc_sigmas(steps: int, shift: float) -> list[float]:
    """The levels of diffusers' UniPC scheduler."""
    return [min(sigma, _ALMOST_ONE) for sigma in shifted_sigmas(steps, shift, last=1e-3)]


def noise_like(latents: Tensor, random: np.random.Generator) -> Tensor:
    """Drawn on the CPU, so that it is the same on every device and in every process."""
    return torch.from_numpy(random.standard_normal(latents.shape, np.float32)).to(latents.device)


def warp_noise(noise: Tensor) -> Tensor:  # [..., h, w]
    """Stretch each row about its middle by 1 / cos(latitude), as the projection does, and as PanoWan was trained.

    Squares are interpolated, and the sign taken from the interpolated values, which keeps the variance.
    """
    rows, columns = noise.shape[-2:]
    middle, cosines = (columns - 1) / 2, torch.sin((torch.arange(rows) + 0.5) * (torch.pi / rows))
    x = (middle + (torch.arange(columns) - middle) * cosines[:, None]).to(noise.device)
    left = x.long().clamp(max=columns - 2)
    a, b = (noise.gather(-1, index.expand(noise.shape)) for index in (left, left + 1))
    return a.square().lerp(b.square(), x - left).sqrt().copysign(a.lerp(b, x - left))


def guided(conditional: Denoiser, unconditional: Denoiser, guidance: float) -> Denoiser:
    """Classifier-free guidance. Up to 1 it is off, and costs nothing."""
    if guidance <= 1:
        return conditional
    return lambda state, sigma: unconditional(state, sigma).lerp(conditional(state, sigma), guidance)


def sample(denoise: Denoiser, noise: Callable[[], Tensor], sigmas: Sequence[float], solver: Solver) -> Tensor:
    """Clean latents from `noise()`, with one call of `denoise` at each of the falling `sigmas`."""
    state = start = noise()
    estimates: list[Tensor] = []  # the last three
    for step, sigma in enumerate(sigmas[:-1]):
        estimates = [*estimates[-2:], denoise(state, sigma)]
        following = sigmas[step + 1]
        if solver == "renoise":
            state = estimates[-1].lerp(noise(), following)
            continue
        if solver == "unipc" and step:  # the new estimate corrects the step that led here
            state = _corrected(estimates, sigmas[max(step - 2, 0) : step + 1]).lerp(start, sigma / sigmas[step - 1])
        clean = estimates[-1]
        if solver != "euler" and step:
            clean = clean.lerp(estimates[-2], _stride(sigma, following) / _stride(sigma, sigmas[step - 1]) / 2)
        start, state = state, clean.lerp(state, following / sigma)
    return denoise(state, sigmas[-1])


def _stride(sigma: float, other: float) -> float:
    """The distance from one level to another in log signal-to-noise ratio."""
    sigma, other = min(sigma, _ALMOST_ONE), min(other, _ALMOST_ONE)
    return math.log((1 - other) / other * sigma / (1 - sigma))


def _corrected(estimates: Sequence[Tensor], sigmas: Sequence[float]) -> Tensor:
    """UniPC's mean estimate over the step between the last two levels."""
    if len(estimates) == 2:
        return estimates[0].lerp(estimates[1], 0.5)
    earlier, start, end = estimates
    h = _stride(sigmas[1], sigmas[2])
    back = _stride(sigmas[1], sigmas[0]) / h
    gain = math.expm1(-h)
    phi = gain / -h - 1
    first, second = phi / gain, 2 * (phi / -h - 0.5) / gain
    weight = (first - second) / (1 - back)
    return start + weight / back * (earlier - start) + (first - weight) * (end - start)
