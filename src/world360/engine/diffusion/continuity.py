"""Joining a video model's windows, so that they neither jump nor drift, and what moves keeps moving."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from world360.engine.diffusion.erp import row_cosines
from world360.engine.diffusion.sampler import Denoiser
from world360.engine.diffusion.vae import Vae, video_from_pixels, wrap_around
from world360.engine.generators.base import Label, Window

Shares = Callable[[Tensor], Tensor]
"""From a value for each pixel, `[1, 1, t, H, W]`, to its mean under each latent."""

_LEVEL = 2 / 255
_SEEDED_DOWN_TO = 0.9  # sigma; above it a video model settles the layout, below it the motion and the detail
_SEED_STRIDE = 4  # so little of a seed survives the noise that every fourth frame of it will do
_CELLS = (16, 32)  # colour is held at this resolution
_DRIFT, _MOTION = 16 * _LEVEL, 32 * _LEVEL  # a smaller difference from the memory is drift; a larger one has moved
_FOLLOWING = 1 / 12  # how much of the way to its goal the colour correction goes in a frame
_GAINS = (0.8, 1.25)
_SHORTEST = 17  # frames; a video model makes a worse picture of a shorter clip


@dataclass(frozen=True)
class Clip:
    """A window on the device, its last frame repeated up to a length that the VAE takes."""

    pixels: Tensor  # uint8 [T, H, W, 3]
    labels: Tensor  # [T, H, W]
    keep: Tensor  # bool [1, T, H, W]
    overlap: int
    length: int  # of the window
    stride: int  # frames for each latent after the first; 1 for a picture model

    @staticmethod
    def of(window: Window, stride: int, where: torch.device) -> "Clip":
        count = max(_SHORTEST if stride > 1 else 1, len(window) + (1 - len(window)) % stride)
        frames = torch.arange(count, device=where).clamp(max=len(window) - 1)
        arrays = window.pixels, window.labels, window.keep
        pixels, labels, keep = (torch.tensor(array, device=where)[frames] for array in arrays)
        return Clip(pixels, labels, keep[None], window.overlap, len(window), stride)

    def video(self, frames: slice | Tensor = slice(None)) -> Tensor:
        return video_from_pixels(self.pixels[frames])

    def per_latent(self, mask: Tensor) -> Tensor:  # bool [T, H, W] -> [1, 1, t, H, W]
        """The share of each latent's frames in which a pixel is marked."""
        frames = torch.cat([mask[:1]] * (self.stride - 1) + [mask])
        return frames.unflatten(0, (-1, self.stride)).mean(1, dtype=torch.float32)[None, None]


@dataclass(frozen=True)
class Anchor:
    """The latents that sampling is tied to: the overlap's throughout, and the remembered world's in the first steps."""

    latents: Tensor
    pinned: int  # latent frames of overlap
    seeded: Tensor | None = None  # bool [1, 1, t, h, w]
    seeded_sigmas: Sequence[float] = ()

    @staticmethod
    def of(clip: Clip, known: Tensor, vae: Vae, sigmas: Sequence[float], shares: Shares) -> "Anchor":
        """`known` is the encoding of what the clip keeps. The VAE is causal, so its start is the overlap's own."""
        pinned = (clip.overlap + clip.stride - 1) // clip.stride
        early = [sigma for sigma, following in pairwise(sigmas) if following >= _SEEDED_DOWN_TO]
        if not early or not (clip.labels[clip.overlap :] == Label.INVENTED).any():
            return Anchor(known, pinned)
        free = known.shape[2] - pinned, *known.shape[3:]
        frames = torch.linspace(clip.overlap, len(clip.pixels) - 1, 1 + clip.stride * -(-free[0] // _SEED_STRIDE))
        seed = vae.encode(clip.video(frames.round().long()))[:, :, 1:]  # a first latent is unlike the rest
        latents = torch.cat([known[:, :, :pinned], F.interpolate(seed, free, mode="trilinear")], 2)
        return Anchor(latents, pinned, shares(clip.per_latent(clip.labels == Label.EMPTY)) < 0.25, early)

    def holding(self, denoise: Denoiser) -> Denoiser:
        def held(state: Tensor, sigma: float) -> Tensor:
            if self.seeded is not None and sigma in self.seeded_sigmas:
                return self.latents if self.seeded.all() else self.latents.where(self.seeded, denoise(state, sigma))
            return torch.cat([self.latents[:, :, : self.pinned], denoise(state, sigma)[:, :, self.pinned :]], 2)

        return held


def held_steady(pieces: Iterable[Tensor], clip: Clip) -> Iterator[Tensor]:
    """The window's decoded frames, `[1, 3, 1, H, W]` each, with a correction that changes slowly.

    It starts as whatever makes the last frame of the overlap exact, so a join has no jump. It then tends to the coarse
    difference from the real and remembered pixels, leaving out those that differ so much that something has moved.
    """
    frames = (frame for piece in pieces for frame in piece[0].unbind(1))  # [3, H, W]
    for index, frame in enumerate(islice(frames, clip.length)):
        given, labels = clip.video(slice(index, index + 1))[0, :, 0], clip.labels[index]
        if index < max(clip.overlap, 1):
            opening = given if clip.overlap else _matched(frame, given, labels != Label.EMPTY)
            correction = opening - frame
        else:
            error = given.where(labels != Label.EMPTY, opening) - frame
            drift = error * ((_MOTION - error.abs().amax(0)) / (_MOTION - _DRIFT)).clamp(0, 1)
            correction = correction.lerp(_blurred(drift), _FOLLOWING)
        yield (frame + correction)[None, :, None]


def _matched(frame: Tensor, given: Tensor, known: Tensor) -> Tensor:
    """The frame with the mean colour and the coarse contrast that `given` has where it is known."""
    if not known.any():
        return frame
    shares = F.adaptive_avg_pool2d(known[None].float(), _CELLS)
    weights = shares * row_cosines(_CELLS[0])[:, None].to(frame.device)
    weights /= weights.sum()

    def moments(picture: Tensor) -> tuple[Tensor, Tensor]:
        cells = F.adaptive_avg_pool2d(picture * known, _CELLS) / shares.clamp(min=1e-6)
        mean = (cells * weights).sum((1, 2), keepdim=True)
        return mean, ((cells - mean).square() * weights).sum() + _DRIFT**2  # a flat view says little about contrast

    (mean, variance), (true_mean, true_variance) = moments(frame), moments(given)
    return (frame - mean) * (true_variance / variance).sqrt().clamp(*_GAINS) + true_mean


def _blurred(panorama: Tensor) -> Tensor:  # [3, H, W]
    height, width = panorama.shape[1:]
    cell = width // _CELLS[1]  # a panorama's width divides by 32
    cells = wrap_around(F.adaptive_avg_pool2d(panorama, _CELLS), 1)
    return F.interpolate(cells[None], (height, width + 2 * cell), mode="bilinear")[0, :, :, cell:-cell]
