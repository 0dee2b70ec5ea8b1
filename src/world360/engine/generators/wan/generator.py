"""One window: encode what is known, sample the rest, and stream it out joined to the window before."""

import logging
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from world360.engine.diffusion.attention import choose_back_end
from world360.engine.diffusion.continuity import Anchor, Clip, held_steady
from world360.engine.diffusion.device import Device, choose_device, enough_memory
from world360.engine.diffusion.float8 import has_float8
from world360.engine.diffusion.hardware import gpu_obstacle
from world360.engine.diffusion.models import DEFAULT_MODEL, VACE, find_checkpoint
from world360.engine.diffusion.prompts import WAN_NEGATIVE_PROMPT, embed_for_wan, embed_prompts
from world360.engine.diffusion.ranks import join_ranks
from world360.engine.diffusion.sampler import Denoiser, guided, noise_like, sample, warp_noise
from world360.engine.diffusion.vae import pixels_from_video
from world360.engine.diffusion.wan_model import load_wan
from world360.engine.diffusion.wan_transformer import WanTransformer
from world360.engine.diffusion.wan_vae import FRAMES_PER_LATENT
from world360.engine.generators.base import Window
from world360.engine.generators.wan.estimate import describe
from world360.engine.generators.wan.recipe import recipe_for
from world360.engine.settings import Settings
from world360.errors import ModelError
from world360.native.arrays import Image

log = logging.getLogger(__name__)

DEFAULT_PROMPT = "A seamless 360-degree equirectangular video of a real place, sharp and naturally lit, level horizon."


class WanGenerator:
    name = "wan"
    needs_cameras = True

    def __init__(self, settings: Settings, device: Device | None = None) -> None:
        if settings.model is None and (obstacle := gpu_obstacle()):
            raise ModelError(f"wan cannot run here: {obstacle}; use --generator patch, or name a model with --model")
        checkpoint = find_checkpoint(settings.model or DEFAULT_MODEL)
        if checkpoint.kind != VACE:
            raise ModelError(f"{checkpoint.name} holds a {checkpoint.kind}; wan needs a VACE model, as {DEFAULT_MODEL}")
        self.recipe = recipe = recipe_for(settings, checkpoint)
        self.size, self.fps = recipe.size, checkpoint.card.fps
        self.window, self.overlap = checkpoint.card.window, checkpoint.card.overlap
        self._checkpoint, self._seed, self._device = checkpoint, settings.seed, device or choose_device()
        with enough_memory(checkpoint.name), torch.no_grad():
            self._load(settings)

    def _load(self, settings: Settings) -> None:
        checkpoint, recipe, device = self._checkpoint, self.recipe, self._device
        config, ranks = checkpoint.config("transformer"), join_ranks(device)
        heads = config["num_attention_heads"], config["attention_head_dim"]
        back_end = choose_back_end(settings.attention, device, *heads)
        log.info("%s", describe(checkpoint, recipe, device, ranks.count, self.window - self.overlap))
        prompts = [settings.prompt or DEFAULT_PROMPT] + [WAN_NEGATIVE_PROMPT] * (recipe.guidance > 1)
        embeddings = embed_prompts(checkpoint.fetch_weights(), prompts, embed_for_wan, device)
        float8 = recipe.float8 and has_float8(device)
        self.model = load_wan(
            checkpoint, device, wrap=True, adapters=recipe.adapters, float8=float8, small_decoder=recipe.small_decoder
        )
        self.transformer = WanTransformer(self.model.transformer, device, back_end, ranks, recipe.shortcuts)
        self._texts = [self.transformer.read(embedding) for embedding in embeddings]

    @torch.no_grad()
    def generate(self, window: Window) -> Iterator[Image]:
        with enough_memory(self._checkpoint.name):
            clip = Clip.of(window, FRAMES_PER_LATENT, self._device.where, self.window)
            latents = self._sample(window, clip)
            for piece in held_steady((self.model.small_decoder or self.model.vae).decode(latents), clip):
                yield from pixels_from_video(piece)

    def _sample(self, window: Window, clip: Clip) -> Tensor:
        recipe, vae = self.recipe, self.model.vae
        control = self.model.control(clip.video(), clip.keep)
        known = control[:, : (control.shape[1] - vae.scale**2) // 2]
        anchor = Anchor.of(clip, known, vae, recipe.sigmas, torch.nn.AvgPool3d((1, vae.scale, vae.scale)))
        random = np.random.default_rng([self._seed, window.index])

        def noise() -> Tensor:
            values = noise_like(known, random)
            return warp_noise(values) if recipe.warped_noise else values

        def denoise(state: Tensor, sigma: float) -> Tensor:
            turn = int(random.integers(state.shape[-1]))  # the transformer's own edge falls somewhere new at each step
            return self.denoiser(control.roll(turn, -1))(state.roll(turn, -1), sigma).roll(-turn, -1)

        return sample(anchor.holding(denoise), noise, recipe.sigmas, recipe.solver)

    def denoiser(self, control: Tensor) -> Denoiser:
        branches = [partial(self.transformer.denoise, text=text, control=control) for text in self._texts]
        return guided(branches[0], branches[-1], self.recipe.guidance)
