"""One thin adapter for each family of perspective model."""

import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import msgspec
import numpy as np
import torch
from torch import Tensor

from world360.engine.diffusion.attention import choose_back_end
from world360.engine.diffusion.device import Device
from world360.engine.diffusion.loading import load_once, load_part, stamp
from world360.engine.diffusion.models import LTX, SANA, VACE, WAN, Checkpoint
from world360.engine.diffusion.prompts import WAN_NEGATIVE_PROMPT, embed_for_wan, embed_prompts
from world360.engine.diffusion.sampler import Solver, shifted_sigmas
from world360.engine.diffusion.tokens import PATCH
from world360.engine.diffusion.vace import Controller
from world360.engine.diffusion.vae import ImageVae, Vae
from world360.engine.diffusion.wan_model import load_wan
from world360.engine.diffusion.wan_transformer import WanTransformer
from world360.engine.diffusion.wan_vae import FRAMES_PER_LATENT
from world360.engine.generators.wan.recipe import recipe_for
from world360.engine.settings import Settings
from world360.errors import ModelError

_STEPS = {"quality": 50, "default": 20, "draft": 10, "realtime": 6}


class Backbone(Protocol):
    """Made from a checkpoint, the settings, a device and the prompts."""

    network: Any  # the transformer
    vae: Vae
    control: Controller | None  # of a model that can be shown the known pixels
    patch: int  # latents along the side of a token
    stride: int  # frames for each latent after the first; 1 for a picture model
    side: int  # of a view, in pixels
    solver: Solver
    guidance: float
    texts: Sequence[Any]  # the prompts, then the negative one

    def sigmas(self, tokens: int) -> list[float]: ...

    def denoise(self, state: Tensor, sigma: float, text: Any, control: Tensor | None) -> Tensor: ...


class Wan:
    patch, stride = PATCH, FRAMES_PER_LATENT

    def __init__(self, checkpoint: Checkpoint, settings: Settings, device: Device, prompts: Sequence[str]) -> None:
        config, card = checkpoint.config("transformer"), checkpoint.card
        if config["in_channels"] != config["out_channels"]:
            raise ModelError(f"{checkpoint.name} is an image-to-video model; use a Wan T2V or VACE one")
        adapters = tuple(each for each in checkpoint.adapters if each.role != "panorama")
        flat = replace(checkpoint, card=msgspec.structs.replace(card, adapters=adapters))
        self._recipe = recipe = recipe_for(settings, flat)
        self.side, self.solver, self.guidance = card.view or min(480, card.height), recipe.solver, recipe.guidance
        heads = config["num_attention_heads"], config["attention_head_dim"]
        back_end = choose_back_end(settings.attention, device, *heads)
        embeddings = embed_prompts(checkpoint.fetch_weights(), [*prompts, WAN_NEGATIVE_PROMPT], embed_for_wan, device)
        model = load_wan(checkpoint, device, wrap=False, adapters=recipe.adapters)
        self.network, self.vae = model.transformer, model.vae
        self.control = model.control if checkpoint.kind == VACE else None
        self._transformer = WanTransformer(model.transformer, device, back_end)
        self.texts: Sequence[Any] = [self._transformer.read(embedding) for embedding in embeddings]

    def sigmas(self, tokens: int) -> list[float]:
        return self._recipe.sigmas

    def denoise(self, state: Tensor, sigma: float, text: Any, control: Tensor | None) -> Tensor:
        return self._transformer.denoise(state, sigma, text, control)


class _Stock:
    """A family that runs on diffusers' own forward passes."""

    patch = 1
    control: Controller | None = None

    def _load(self, checkpoint: Checkpoint, settings: Settings, device: Device, guidance: float) -> Any:
        """Returns the VAE's network."""
        folder, card, parts = checkpoint.fetch_weights(), checkpoint.card, ("transformer", "vae")
        self._steps = settings.steps or (settings.preset == "default" and card.steps) or _STEPS[settings.preset]
        self.guidance = next(each for each in (settings.guidance, card.guidance, guidance) if each is not None)
        self._scheduler = checkpoint.config("scheduler")
        self.network, vae = load_once(
            (stamp(*(folder / part for part in parts)), device, settings.attention),
            lambda: [load_part(folder, part, device.dtype).to(device.where) for part in parts],
        )
        if settings.attention:
            heads = self.network.config.num_attention_heads, self.network.config.attention_head_dim
            self.network.set_attention_backend(choose_back_end(settings.attention, device, *heads))
        return vae

    def _embedded(self, checkpoint: Checkpoint, prompts: Sequence[str], embed: Any, device: Device) -> Sequence[Any]:
        embeddings = embed_prompts(checkpoint.fetch_weights(), [*prompts, ""], embed, device)
        return [embedding.to(device.where) for embedding in embeddings]


def embed_for_sana(tokenizer: Any, encoder: Any, prompt: str, where: torch.device) -> Tensor:
    from diffusers import SanaPipeline

    instruction = inspect.signature(SanaPipeline.__call__).parameters["complex_human_instruction"].default
    embeddings, mask, *_ = SanaPipeline(tokenizer, encoder, None, None, None).encode_prompt(
        prompt, False, device=where, complex_human_instruction=instruction if prompt else None
    )
    return embeddings[mask.bool()]


class Sana(_Stock):
    stride = 1
    solver: Solver = "dpm"

    def __init__(self, checkpoint: Checkpoint, settings: Settings, device: Device, prompts: Sequence[str]) -> None:
        config = checkpoint.config("transformer")
        if config.get("guidance_embeds"):
            raise ModelError(f"{checkpoint.name} is SANA-Sprint, which needs a sampler of its own; use plain SANA")
        self.texts = self._embedded(checkpoint, prompts, embed_for_sana, device)
        self.vae: Vae = ImageVae(self._load(checkpoint, settings, device, guidance=4.5))
        self.side = checkpoint.card.view or config["sample_size"] * self.vae.scale

    def sigmas(self, tokens: int) -> list[float]:
        return shifted_sigmas(self._steps, self._scheduler.get("flow_shift") or self._scheduler["shift"], first=0.999)

    def denoise(self, state: Tensor, sigma: float, text: Any, control: Tensor | None) -> Tensor:
        timestep = state.new_full([len(state)], int(1000 * sigma) * self.network.config.timestep_scale)
        velocity = self.network(state[:, :, 0].to(text.dtype), text.expand(len(state), -1, -1), timestep).sample
        return state - sigma * velocity[:, : state.shape[1], None].float()


def embed_for_ltx(tokenizer: Any, encoder: Any, prompt: str, where: torch.device) -> Tensor:
    tokens = tokenizer(prompt, padding="max_length", max_length=128, truncation=True, return_tensors="pt").to(where)
    return encoder(tokens.input_ids)[0][tokens.attention_mask.bool()]  # LTX lets its encoder see the padding


@dataclass(frozen=True)
class _LtxVae:
    model: Any

    @property
    def scale(self) -> int:
        return self.model.spatial_compression_ratio

    @property
    def _statistics(self) -> tuple[Tensor, Tensor]:
        mean, deviation = (each.float().view(-1, 1, 1, 1) for each in (self.model.latents_mean, self.model.latents_std))
        return mean, deviation / self.model.config.scaling_factor

    def encode(self, video: Tensor) -> Tensor:
        mean, deviation = self._statistics
        return (self.model.encode(video.to(self.model.dtype)).latent_dist.mode() - mean) / deviation

    def decode(self, latents: Tensor) -> Iterator[Tensor]:
        mean, deviation = self._statistics
        latents = (latents * deviation + mean).to(self.model.dtype)
        timestep = latents.new_zeros(len(latents)) if self.model.config.timestep_conditioning else None
        yield self.model.decode(latents, timestep).sample.float().clamp(-1, 1)


class Ltx(_Stock):
    solver: Solver = "euler"

    def __init__(self, checkpoint: Checkpoint, settings: Settings, device: Device, prompts: Sequence[str]) -> None:
        self.texts = self._embedded(checkpoint, prompts, embed_for_ltx, device)
        vae = self._load(checkpoint, settings, device, guidance=3.0)
        self.vae: Vae = _LtxVae(vae)
        self.side, self.stride = checkpoint.card.view or 512, vae.temporal_compression_ratio
        self._rope_scale = self.stride / checkpoint.card.fps, self.vae.scale, self.vae.scale

    def sigmas(self, tokens: int) -> list[float]:
        from diffusers import FlowMatchEulerDiscreteScheduler
        from diffusers.pipelines.ltx.pipeline_ltx import calculate_shift

        scheduler = FlowMatchEulerDiscreteScheduler.from_config(self._scheduler)
        limits = (
            scheduler.config[key] for key in ("base_image_seq_len", "max_image_seq_len", "base_shift", "max_shift")
        )
        scheduler.set_timesteps(
            sigmas=np.linspace(1, 1 / self._steps, self._steps), mu=calculate_shift(tokens, *limits)
        )
        return [1.0 if math.isnan(sigma) else sigma for sigma in scheduler.sigmas[:-1].tolist()]  # NaN of a lone step

    def denoise(self, state: Tensor, sigma: float, text: Any, control: Tensor | None) -> Tensor:
        tokens, timestep = state.flatten(2).mT.to(text.dtype), state.new_full([len(state)], 1000 * sigma)
        texts = text.expand(len(state), -1, -1)
        velocity = self.network(tokens, texts, timestep, None, *state.shape[2:], self._rope_scale).sample
        return state - sigma * velocity.mT.reshape(state.shape).float()


BACKBONES: dict[str, type[Wan | Sana | Ltx]] = {VACE: Wan, WAN: Wan, SANA: Sana, LTX: Ltx}
