"""The `mini` generator: a small model lays out the unseen world, and pieces of what was seen supply the detail."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch

from world360.engine.diffusion.device import Device
from world360.engine.diffusion.models import find_checkpoint, read_trained_card
from world360.engine.diffusion.trained import load_trained
from world360.engine.diffusion.vae import pixels_from_video, video_from_pixels
from world360.engine.generators.base import Label, Window
from world360.engine.generators.patch import fill_panorama
from world360.engine.settings import Settings
from world360.errors import ModelError
from world360.native.arrays import Floats, Image, Mask, Size

SHIPPED = Path(__file__).with_name("model")

_BLACK, _MOST_BLACK = 16, 0.1  # a level, and the share of the known pixels below it
_CPU = Device(torch.device("cpu"), torch.float32, compiles=False)  # starting a GPU would take longer than the model


class MiniGenerator:
    name = "mini"
    fps: float | None = None
    overlap = 0
    needs_cameras = True

    def __init__(self, settings: Settings) -> None:
        checkpoint = find_checkpoint(settings.model or str(SHIPPED))
        if (generator := read_trained_card(checkpoint).generator) != self.name:
            raise ModelError(f"{checkpoint.name} is a model for {generator}; leave --generator or --model out")
        self.size, self._seed = settings.size, settings.seed
        self.model = load_trained(checkpoint, _CPU, steps=settings.steps)

    def generate(self, window: Window) -> Iterator[Image]:
        for pixels, labels in zip(window.pixels, window.labels, strict=True):
            known, seed = labels != Label.EMPTY, self._seed + window.index
            layout = None if _is_night(pixels, known) else self.lay_out(pixels, known, seed)
            yield fill_panorama(pixels, known, seed, labels >= Label.REMEMBERED, layout)

    @torch.no_grad()
    def lay_out(self, pixels: Image, known: Mask, seed: int) -> Image:
        """The whole panorama, at the model's size."""
        model, card = self.model, self.model.card
        colours, shares = _coarse(pixels, known, (card.width, card.height))
        given = shares >= min(0.5, shares.max())
        bearings = np.exp(2j * np.pi * (np.arange(card.width) + 0.5) / card.width)
        turn = round(np.angle(-given.sum(axis=0) @ bearings) / (2 * np.pi) * card.width)  # it was taught to face them
        video = video_from_pixels(torch.from_numpy(np.roll(colours, -turn, 1))[None])
        condition = model.projected(video, torch.from_numpy(np.roll(given, -turn, 1))[None, None], {})
        noise = np.random.default_rng(seed).standard_normal(model.latent_shape(1), np.float32)
        latents = model.sample(model.denoiser(condition), torch.from_numpy(noise))
        return np.roll(pixels_from_video(next(model.coder.panoramas.decode(latents)))[0], turn, 1)


def _is_night(pixels: Image, known: Mask) -> bool:
    """The model has seen only well-exposed scenes, and would turn a black sky into a brown ceiling."""
    greys = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[known]
    return bool(np.count_nonzero(greys < _BLACK) >= _MOST_BLACK * len(greys))


def _coarse(pixels: Image, known: Mask, size: Size) -> tuple[Floats, Floats]:
    """The mean known colour of each cell, and the share of it that is known."""
    step = max(1, pixels.shape[1] // (8 * size[0]))
    weights = known[::step, ::step, None].astype(np.float32)
    sums = cv2.resize(np.dstack([pixels[::step, ::step] * weights, weights]), size, interpolation=cv2.INTER_AREA)
    return sums[..., :3] / np.maximum(sums[..., 3:], 1e-9), sums[..., 3]
