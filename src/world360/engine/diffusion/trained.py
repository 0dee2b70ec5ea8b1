"""A model of the trainer's: its parts, how pictures become its conditions, and how it is sampled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor

from world360.engine.diffusion.backbones import BACKBONES, Backbone, Condition, Text, Vace, Wan
from world360.engine.diffusion.cards import CARD, TrainedCard
from world360.engine.diffusion.device import Device
from world360.engine.diffusion.loading import load_once, load_part, load_tensors, stamp
from world360.engine.diffusion.models import Checkpoint, read_trained_card
from world360.engine.diffusion.placement import offload, place_weights
from world360.engine.diffusion.sampler import Denoiser, Solver, sample, shifted_sigmas, unipc_sigmas
from world360.engine.diffusion.small_transformer import SMALL, SmallConfig, SmallTransformer
from world360.engine.diffusion.vace import Controller
from world360.engine.diffusion.vae import ImageVae, PaddedVae, Vae
from world360.engine.diffusion.wan_vae import FRAMES_PER_LATENT, WanVae
from world360.errors import ModelError

WEIGHTS_FILE = Path("transformer", "diffusion_pytorch_model.safetensors")

_WORKING_VALUES_OF_VIDEO, _WORKING_VALUES_OF_PICTURE = 10_000, 2000  # a pixel, beside the weights; estimated


class Pixels:
    """In the place of a VAE, for a model that works on pixels."""

    scale = 1

    def encode(self, video: Tensor) -> Tensor:
        return video

    def decode(self, latents: Tensor) -> Iterator[Tensor]:
        yield latents.clamp(-1, 1)


@dataclass(frozen=True)
class Coder:
    """One VAE's weights, in two uses."""

    panoramas: Vae
    views: Vae
    channels: int
    stride: int  # frames for each latent after the first

    @property
    def control_channels(self) -> int:
        return self.channels + self.panoramas.scale**2


@dataclass(frozen=True)
class TrainedModel:
    backbone: Backbone
    coder: Coder
    card: TrainedCard
    device: Device

    @property
    def token(self) -> int:
        """Pixels along the side of a token."""
        return self.backbone.patch * self.coder.views.scale

    def latent_shape(self, frames: int) -> tuple[int, ...]:
        coder, scale = self.coder, self.coder.panoramas.scale
        return 1, coder.channels, 1 + (frames - 1) // coder.stride, self.card.height // scale, self.card.width // scale

    def projected(self, video: Tensor, keep: Tensor, text: Text) -> Condition:  # [B, 3, T, H, W], bool [B, T, H, W]
        if isinstance(self.backbone, Vace):
            return Condition(text, control=self._controller(video, keep))
        vae = self.coder.panoramas
        holes = F.pixel_unshuffle((~keep[:, :: self.coder.stride, None]).float(), vae.scale).transpose(1, 2)
        return Condition(text, control=torch.cat([vae.encode(video * keep[:, None]), holes], 1))

    def sequence(self, sources: Tensor, shown: Tensor, text: Text) -> Condition:  # [B, 3, T, h, w], bool [B]
        latents = self.coder.views.encode(sources) * shown.to(sources.device).view(-1, 1, 1, 1, 1)
        if not isinstance(self.backbone, Vace):
            return Condition(text, latents)
        grey = sources.new_zeros(*sources.shape[:3], self.card.height, self.card.width)
        return replace(self.projected(grey, grey[:, 0].bool(), text), source=latents)

    def denoiser(self, condition: Condition) -> Denoiser:
        def denoise(state: Tensor, sigma: float) -> Tensor:
            with self.device.autocast():
                return self.backbone(state, state.new_full((len(state),), sigma), condition)

        return denoise

    def guided(self, condition: Callable[[Tensor, Text], Condition], text: Text, no_text: Text) -> Denoiser:
        """Guidance on the picture and then on the text, as in InstructPix2Pix. `condition(shown, text)` makes each.

        A scale of 1 for the picture, or no prompt, saves a pass.
        """
        on_picture, on_text = self.card.image_guidance, 1.0 if self.card.guidance is None else self.card.guidance
        with_picture = condition(torch.tensor([True]), no_text)
        picture = self.denoiser(with_picture)
        both = None if text is no_text else self.denoiser(replace(with_picture, text=text))
        neither = None if on_picture == 1 else self.denoiser(condition(torch.tensor([False]), no_text))
        if both and not neither and on_text == 1:
            return both

        def denoise(state: Tensor, sigma: float) -> Tensor:
            middle = picture(state, sigma)
            estimate = neither(state, sigma).lerp(middle, on_picture) if neither else middle
            return estimate + on_text * (both(state, sigma) - middle) if both else estimate

        return denoise

    @property
    def sigmas(self) -> list[float]:
        schedule = unipc_sigmas if isinstance(self.backbone, Wan) else shifted_sigmas
        return schedule(self.card.steps or 1, self.card.shift)

    def sample(self, denoise: Denoiser, noise: Tensor) -> Tensor:
        """Clean latents, by the base model's own solver."""
        solver: Solver = "unipc" if isinstance(self.backbone, Wan) else "euler"
        return sample(denoise, lambda: noise.to(self.device.where), self.sigmas, solver)

    @cached_property
    def _controller(self) -> Controller:
        return Controller(self.coder.panoramas)


def load_trained(checkpoint: Checkpoint, device: Device, **chosen: float | None) -> TrainedModel:
    """The `chosen` values that are not None replace the card's. Large weights are shared with later calls."""
    changes = {name: value for name, value in chosen.items() if value is not None}
    card = msgspec.structs.replace(read_trained_card(checkpoint), **changes)
    folder = checkpoint.fetch_weights()
    working_values = _WORKING_VALUES_OF_VIDEO if card.frames > 1 else _WORKING_VALUES_OF_PICTURE

    def load() -> tuple[Backbone, Coder]:
        backbone = load_backbone(checkpoint, device.dtype).eval().requires_grad_(False)
        coder = load_coder(checkpoint, device, card.circular_latents)
        working_bytes = working_values * device.dtype.itemsize * card.width * card.height
        for block in place_weights(backbone.network, device, working_bytes):
            offload(block, device)
        return backbone, coder

    key = stamp(folder / "transformer", folder / "vae", folder / CARD), device
    return TrainedModel(*(load() if checkpoint.kind == SMALL else load_once(key, load)), card, device)


def load_backbone(checkpoint: Checkpoint, dtype: torch.dtype) -> Backbone:
    if checkpoint.kind not in BACKBONES:
        raise ModelError(f"{checkpoint.name} holds a {checkpoint.kind}; use a Wan 2.1, VACE or FLUX.1 model")
    folder = checkpoint.fetch_weights()
    if checkpoint.kind != SMALL:
        return BACKBONES[checkpoint.kind](load_part(folder, "transformer", dtype))
    try:
        network = SmallTransformer(msgspec.convert(checkpoint.config("transformer"), SmallConfig))
        network.load_state_dict(load_tensors(folder / WEIGHTS_FILE))
    except (msgspec.ValidationError, RuntimeError) as error:
        raise ModelError(f"{folder / WEIGHTS_FILE} does not fit the config.json beside it") from error
    return BACKBONES[SMALL](network)


def load_coder(checkpoint: Checkpoint | None, device: Device, circular: bool) -> Coder:
    """The checkpoint's VAE, or pixels if it has none."""
    if checkpoint is None or (checkpoint.kind == SMALL and not (checkpoint.folder / "vae").exists()):
        return Coder(Pixels(), Pixels(), 3, 1)
    config = checkpoint.config("vae")
    model = load_part(checkpoint.fetch_weights(), "vae", device.dtype)
    if "z_dim" in config:
        views = WanVae(model, replace(device, compiles=False), False)  # small, and of too many shapes to compile
        return Coder(WanVae(model, device, circular), views, config["z_dim"], FRAMES_PER_LATENT)
    plain = ImageVae(model.to(device.where))
    return Coder(PaddedVae(plain) if circular else plain, plain, config["latent_channels"], 1)
