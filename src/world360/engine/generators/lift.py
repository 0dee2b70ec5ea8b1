"""The `lift` generator: 360Anything. The model is shown the input as it is, and puts it on a level panorama itself."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from world360.engine.diffusion.backbones import Condition, Text
from world360.engine.diffusion.continuity import Anchor, Clip, held_steady
from world360.engine.diffusion.device import Device, choose_device, enough_memory
from world360.engine.diffusion.models import find_checkpoint, read_trained_card
from world360.engine.diffusion.small_transformer import SMALL
from world360.engine.diffusion.trained import load_trained
from world360.engine.diffusion.trained_text import batch_of, read_prompts
from world360.engine.diffusion.vae import pixels_from_video, video_from_pixels
from world360.engine.generators.base import Label, Window
from world360.engine.settings import Settings
from world360.errors import ModelError
from world360.native.arrays import Image, Size
from world360.native.camera import angles_from_rotation
from world360.native.resize import resize

log = logging.getLogger(__name__)

_MOST_STEPS = {"draft": 12, "realtime": 4}


class LiftGenerator:
    """Runs any model of the trainer's. One that was trained on projected input needs cameras after all."""

    name = "lift"
    fps: float | None

    def __init__(self, settings: Settings, device: Device | None = None) -> None:
        if settings.model is None:
            raise ModelError("lift needs --model, a folder made by `world360 train`; 360Anything has no public weights")
        checkpoint, device = find_checkpoint(settings.model), device or choose_device()
        card = read_trained_card(checkpoint)
        steps = settings.steps or min(card.steps or 1, _MOST_STEPS.get(settings.preset, math.inf))
        self.size, self.needs_cameras = (card.width, card.height), card.conditioning == "projected"
        self.fps, self.overlap = (card.fps, card.overlap) if card.frames > 1 else (None, 0)
        self.window = card.window
        self._name, self._seed = checkpoint.name, settings.seed
        self._texts: list[Text] = [{}]  # of the prompt, if there is one, and of none
        with enough_memory(checkpoint.name):
            if checkpoint.kind != SMALL:
                prompts = [settings.prompt, ""] if settings.prompt else [""]
                self._texts = [batch_of([text], device.where) for text in read_prompts(checkpoint, prompts, device)]
            elif settings.prompt:
                log.warning("%s reads no text, so the prompt has no effect", checkpoint.name)
            if settings.attention:
                log.warning("lift leaves the choice of attention to PyTorch, so --attention has no effect")
            self.model = load_trained(
                checkpoint, device, steps=steps, guidance=settings.guidance, image_guidance=settings.image_guidance
            )

    @torch.no_grad()
    def generate(self, window: Window) -> Iterator[Image]:
        with enough_memory(self._name):
            if self.fps is None:
                yield self._picture(window)
                return
            turn = self._turn(window)
            turned = replace(window, pixels=np.roll(window.pixels, -turn, 2), labels=np.roll(window.labels, -turn, 2))
            for piece in self._video(turned):
                yield from np.roll(pixels_from_video(piece), turn, 2)

    def _picture(self, window: Window) -> Image:
        where = self.model.device.where
        pixels, known = (torch.tensor(array, device=where) for array in (window.pixels, window.labels != Label.EMPTY))
        latents = self._sample(window, video_from_pixels(pixels), known[None], None)
        return pixels_from_video(next(self.model.coder.panoramas.decode(latents)))[0]

    def _video(self, window: Window) -> Iterator[Tensor]:
        model, vae = self.model, self.model.coder.panoramas
        clip = Clip.of(window, model.coder.stride, model.device.where, self.window)
        video, anchor = clip.video(), None
        if window.labels.any():
            known, shares = vae.encode(video * clip.keep[:, None]), torch.nn.AvgPool3d((1, vae.scale, vae.scale))
            anchor = Anchor.of(clip, known, vae, model.sigmas, shares)
        return held_steady(vae.decode(self._sample(window, video, clip.keep, anchor)), clip)

    def _sample(self, window: Window, video: Tensor, keep: Tensor, anchor: Anchor | None) -> Tensor:
        model, frames = self.model, video.shape[2]
        if self.needs_cameras:

            def condition(shown: Tensor, text: Text) -> Condition:
                return model.projected(video, keep & shown.to(keep.device), text)
        else:
            condition = partial(self._sequence, self._sources(window, frames), bool(window.sources))
        denoise = model.guided(condition, self._texts[0], self._texts[-1])
        random = np.random.default_rng([self._seed, window.index])
        noise = torch.from_numpy(random.standard_normal(model.latent_shape(frames), np.float32))
        return model.sample(anchor.holding(denoise) if anchor else denoise, noise)

    def _sequence(self, sources: Tensor, has_input: bool, shown: Tensor, text: Text) -> Condition:
        return self.model.sequence(sources, shown & has_input, text)

    def _sources(self, window: Window, frames: int) -> Tensor:  # [1, 3, T, h, w]
        """The input at the model's size, its last frame repeated. A prompt alone has a blank, as when it is dropped."""
        pictures = window.sources or [np.zeros((9, 16, 3), np.uint8)]
        height, width = pictures[0].shape[:2]
        size = self.model.card.source_size(width / height, self.model.token)
        fitted = np.array([cropped_to(picture, size) for picture in pictures])
        padded = fitted[np.arange(frames).clip(max=len(fitted) - 1)]
        return video_from_pixels(torch.from_numpy(padded).to(self.model.device.where))

    def _turn(self, window: Window) -> int:
        """The model expects a clip to start at yaw 0. This is how many columns from there the overlap starts."""
        if self.needs_cameras or not window.overlap or not window.sources:
            return 0
        from world360.engine.locating import find_camera

        yaw, _, _ = angles_from_rotation(find_camera(window.sources[0], window.pixels[0]).rotation)
        return round(yaw / 360 * self.size[0])


def cropped_to(picture: Image, size: Size) -> Image:
    """The largest middle part that has the shape of `size`, at that size. Stretching would change the geometry."""
    height, width = picture.shape[:2]
    scale = min(width / size[0], height / size[1])
    left, top = int(width - scale * size[0]) // 2, int(height - scale * size[1]) // 2
    return resize(np.ascontiguousarray(picture[top : height - top, left : width - left]), size)
