"""Joining a video model's windows, so that they neither jump nor drift, and what moves keeps moving."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from world360.engine.diffusion.sampler import Denoiser
from world360.engine.diffusion.vae import Vae, video_from_pixels, wrap_around
from world360.engine.generators.base import WINDOW_FRAMES, Label, Window

Shares = Callable[[Tensor], Tensor]
"""From a value for each pixel, `[1, 1, t, H, W]`, to its mean under each latent."""

_LEVEL = 2 / 255
_SEEDED_DOWN_TO = 0.9  # sigma; above it a video model settles the layout, below it the motion and the detail
_SEED_STRIDE = 4  # so little of a seed survives the noise that every fourth frame of it will do
_CELLS = (16, 32)  # colour is held at this resolution
_DRIFT, _MOTION = 16 * _LEVEL, 32 * _LEVEL  # a smaller difference from the memory is drift; a larger one has moved
_LOCAL_PACE, _TONE_PACE = 1 / 12, 1 / 2  # how much of the way to its goal each correction goes in a frame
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
    def of(window: Window, stride: int, where: torch.device, longest: int = WINDOW_FRAMES) -> "Clip":
        """`longest` is the model's own window."""
        count = max(min(_SHORTEST, longest), len(window)) if stride > 1 else len(window)
        count += (1 - count) % stride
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
    """The window's decoded frames, `[1, 3, 1, H, W]` each, held to the real and the remembered pixels.

    A local correction starts as whatever makes the overlap's last frame exact, so a join has no jump, and tends slowly
    to the coarse difference from those pixels. The fill's mean colour and contrast are held more tightly. Both leave
    out pixels that differ so much that something has moved. Where nothing is remembered, the opening frame stands in.
    """
    frames = (frame for piece in pieces for frame in piece[0].unbind(1))  # [3, H, W]
    for index, frame in enumerate(islice(frames, clip.length)):
        given, labels = clip.video(slice(index, index + 1))[0, :, 0], clip.labels[index]
        if index < max(clip.overlap, 1):
            opening = given if clip.overlap else frame + _shift(frame, _tone(frame, given, labels != Label.EMPTY))
            correction, tone = opening - frame, frame.new_zeros(2, 3, 1, 1)
        else:
            wanted = given.where(labels != Label.EMPTY, opening)
            still = ((_MOTION - (wanted - frame).abs().amax(0)) / (_MOTION - _DRIFT)).clamp(0, 1)
            correction = correction.lerp(_blurred((wanted - frame) * still), _LOCAL_PACE)
            tone = tone.lerp(_tone(frame + correction, wanted, still * (labels <= Label.INVENTED)), _TONE_PACE)
        yield (frame + correction + _shift(frame + correction, tone))[None, :, None]


def _shift(frame: Tensor, tone: Tensor) -> Tensor:
    return torch.addcmul(tone[0], tone[1], frame)


def _tone(frame: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:  # -> [2, 3, 1, 1]
    """The offset and slope of the shift that gives a frame the weighted mean colour and coarse contrast of `wanted`."""
    shares = F.adaptive_avg_pool2d(weights[None].float(), _CELLS)
    total = shares.sum().clamp(min=1e-6)

    def moments(picture: Tensor) -> tuple[Tensor, Tensor]:
        cells = F.adaptive_avg_pool2d(picture * weights, _CELLS) / shares.clamp(min=1e-6)
        mean = (cells * shares).sum((1, 2), keepdim=True) / total
        return mean, ((cells - mean).square() * shares).sum() / total + _DRIFT**2  # a flat view says little of contrast

    (mean, variance), (wanted_mean, wanted_variance) = moments(frame), moments(wanted)
    gain = (wanted_variance / variance).sqrt().clamp(*_GAINS)
    return torch.stack([wanted_mean - gain * mean, (gain - 1).expand(3, 1, 1)])


def _blurred(panorama: Tensor) -> Tensor:  # [3, H, W]
    height, width = panorama.shape[1:]
    cell = width // _CELLS[1]  # a panorama's width divides by 32
    cells = wrap_around(F.adaptive_avg_pool2d(panorama, _CELLS), 1)
    return F.interpolate(cells[None], (height, width + 2 * cell), mode="bilinear")[0, :, :, cell:-cell]
