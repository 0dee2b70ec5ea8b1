"""One window: at each step, gather the views from the lattice, denoise them in batches, and fuse them again."""

import logging
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from world360.engine.diffusion.continuity import Anchor, Clip, held_steady
from world360.engine.diffusion.device import Device, choose_device, enough_memory, expected_time
from world360.engine.diffusion.hardware import gpu_obstacle
from world360.engine.diffusion.models import find_checkpoint
from world360.engine.diffusion.ranks import join_ranks
from world360.engine.diffusion.sampler import guided, noise_like, sample
from world360.engine.diffusion.vae import pixels_from_video
from world360.engine.generators.base import Window
from world360.engine.generators.sphere.backbones import BACKBONES, Backbone
from world360.engine.generators.sphere.canvas import Canvas
from world360.engine.settings import Settings
from world360.errors import InputError, ModelError
from world360.native.arrays import Image
from world360.native.lattice import FEW_VIEWS, PAPER_VIEWS, fibonacci_lattice, plan_views, points_for, view_rotations

log = logging.getLogger(__name__)

PICTURE_MODEL = "Efficient-Large-Model/Sana_1600M_1024px_BF16_diffusers"
VIDEO_MODEL = "Lightricks/LTX-Video"
DEFAULT_PROMPT = "A photograph of a real place, sharp and naturally lit"

_REGION_PITCH = 50  # degrees; steeper views take the upper or the lower prompt
_BATCH_TOKENS = 16384
_WIDEST_VIDEO = 2048  # a window is blended whole, at 12 bytes for each pixel of each frame
_SEEN = 0.9  # the share of a point that the camera must have seen for the point to be held


def region_prompts(prompt: str) -> list[str]:
    """The upper, middle and lower prompts, from one text or from three with `|` between them."""
    parts = [part.strip() for part in prompt.split("|")]
    if len(parts) == 1:
        return [f"Looking up at the sky or ceiling. {parts[0]}", parts[0], f"Looking down at the ground. {parts[0]}"]
    if len(parts) != 3 or not all(parts):
        raise InputError(f'prompt must be one text, or three as "upper | middle | lower", not {prompt!r}')
    return parts


class SphereGenerator:
    name = "sphere"
    needs_cameras = True

    def __init__(self, settings: Settings, device: Device | None = None) -> None:
        prompts = region_prompts(settings.prompt or DEFAULT_PROMPT)
        if settings.model is None and (obstacle := gpu_obstacle()):
            raise ModelError(f"sphere needs a GPU, or a SANA, LTX-Video or Wan model named with --model: {obstacle}")
        checkpoint = find_checkpoint(settings.model or (VIDEO_MODEL if (settings.frames or 1) > 1 else PICTURE_MODEL))
        if checkpoint.kind not in BACKBONES:
            raise ModelError(f"{checkpoint.name} holds a {checkpoint.kind}; sphere needs SANA, LTX-Video or Wan 2.1")
        self._model, self._seed, self._device = checkpoint.name, settings.seed, device or choose_device()
        self._ranks = join_ranks(self._device)
        with enough_memory(checkpoint.name), torch.no_grad():
            self.backbone: Backbone = BACKBONES[checkpoint.kind](checkpoint, settings, self._device, prompts)
        moving = self.backbone.stride > 1
        self.fps: float | None = checkpoint.card.fps if moving else None
        self.overlap = 9 if moving else 0

        cell = self.backbone.vae.scale * self.backbone.patch
        every_view = settings.preset == "quality" or (settings.preset == "default" and not moving)
        rotations = view_rotations(PAPER_VIEWS if every_view else FEW_VIEWS)
        if self._ranks.count > len(rotations):
            raise ModelError(f"sphere has {len(rotations)} views to share out; start no more processes than that")
        self.plan = plan_views(fibonacci_lattice(points_for(max(2, self.backbone.side // cell))), rotations)
        sharpest = math.pi * self.plan.cells.shape[1] * cell / self.plan.half_width  # the views' own pixel density
        width = 32 * math.ceil(min(sharpest, settings.width, _WIDEST_VIDEO if moving else math.inf) / 32)
        self.size = width, width // 2
        self.canvas = Canvas(
            self.plan, self.backbone.vae, self.backbone.patch, self.size, self._device.where, self._ranks
        )
        self._regions = np.digitize(np.degrees(np.arcsin(rotations[:, 1, 2])), [-_REGION_PITCH, _REGION_PITCH])

    @torch.no_grad()
    def generate(self, window: Window) -> Iterator[Image]:
        with enough_memory(self._model):
            clip = Clip.of(window, self.backbone.stride, self._device.where)
            for piece in held_steady(self.canvas.decode(self._sample(window, clip)), clip):
                yield from pixels_from_video(piece)

    def _sample(self, window: Window, clip: Clip) -> Tensor:
        backbone, canvas = self.backbone, self.canvas
        frames = (len(clip.pixels) - 1) // backbone.stride + 1
        tokens = frames * self.plan.cells[0].size
        sigmas, batches = backbone.sigmas(tokens), self.batches(tokens)
        if not window.index:
            self._announce(tokens, len(sigmas))
        known, controls = self._read(clip, frames)
        seen = canvas.shares(clip.per_latent(clip.keep[0])) > _SEEN
        anchor = Anchor.of(clip, known, canvas, sigmas, canvas.shares)
        random = np.random.default_rng([self._seed, window.index])

        def denoise(state: Tensor, sigma: float) -> Tensor:
            return known.where(seen, self.step(state, sigma, batches, controls))

        return sample(anchor.holding(denoise), partial(noise_like, known, random), sigmas, backbone.solver)

    def _read(self, clip: Clip, frames: int) -> tuple[Tensor, dict[int, Tensor]]:
        """The lattice's latents of what the clip keeps and, for a model that takes one, each view's control."""
        backbone, canvas = self.backbone, self.canvas
        controls: dict[int, Tensor] = {}
        channels = backbone.network.config.in_channels
        video, keep = clip.video(), clip.keep[:, None].float()

        def encoded(views: list[int]) -> Tensor:
            kept = canvas.look(keep, views)[:, 0] > 0.99
            if backbone.control:
                control = backbone.control(canvas.look(video, views), kept)
                controls.update(zip(views, control.to(self._device.dtype), strict=True))
                return control[:, :channels]
            if kept.any():
                return backbone.vae.encode(canvas.look(video, views))
            side = kept.shape[-1] // backbone.vae.scale
            return video.new_zeros(len(views), channels, frames, side, side)

        return canvas.fuse(canvas.batches(len(clip.pixels)), encoded, (channels * backbone.patch**2, frames)), controls

    def batches(self, tokens: int) -> list[list[int]]:
        """This process's views, in even groups that share a prompt."""
        mine, size = np.array(self.canvas.mine), max(1, _BATCH_TOKENS // tokens)
        regions = [mine[self._regions[mine] == region] for region in np.unique(self._regions[mine])]
        return [batch.tolist() for views in regions for batch in np.array_split(views, -(-len(views) // size))]

    def step(self, state: Tensor, sigma: float, batches: list[list[int]], controls: dict[int, Tensor]) -> Tensor:
        """The lattice's estimate of the clean latents."""

        def denoised(views: list[int]) -> Tensor:
            control = torch.stack([controls[view] for view in views]) if controls else None
            return self.denoise_views(views, self.canvas.gather(state, views), sigma, control)

        return self.canvas.fuse(batches, denoised, state.shape[1:3])

    def denoise_views(self, views: list[int], state: Tensor, sigma: float, control: Tensor | None) -> Tensor:
        backbone = self.backbone
        texts = backbone.texts[self._regions[views[0]]], backbone.texts[-1]
        conditional, unconditional = (partial(backbone.denoise, text=text, control=control) for text in texts)
        return guided(conditional, unconditional, backbone.guidance)(state, sigma)

    def _announce(self, tokens: int, steps: int) -> None:
        network, views = self.backbone.network, len(self.plan.cells)
        width = network.config.num_attention_heads * network.config.attention_head_dim
        one_pass = 2 * network.num_parameters() * tokens * (1 + tokens / (8 * width))  # the layers, and attention
        passes = steps * views / self._ranks.count * (2 if self.backbone.guidance > 1 else 1)
        time = expected_time(passes * one_pass, self._device)
        log.info("%s on %d views, %d steps: expect about %s of denoising a window", self._model, views, steps, time)
