"""Wan, VACE, FLUX and the small transformer behind one call: a noisy panorama and its conditions in, a clean one out.

The input picture is either tokens of its own, which share the panorama's positions but for an offset in time
(sequence conditioning, as in 360Anything), or already projected onto the panorama (projected conditioning).
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from world360.engine.diffusion.models import VACE, WAN
from world360.engine.diffusion.placement import blocks_of
from world360.engine.diffusion.small_transformer import SMALL, from_patches, to_patches
from world360.engine.diffusion.tokens import PATCH

FLUX = "FluxTransformer2DModel"

Text = dict[str, Tensor]
"""A prompt's embeddings, by the name of the transformer's argument. The small transformer has none."""

_THETA = 10_000  # the base of Wan's rotary frequencies


@dataclass(frozen=True)
class Condition:
    text: Text
    source: Tensor | None = None  # [B, C, t, h, w], the latents of the perspective input
    control: Tensor | None = None  # [B, C', t, H, W], the latents of the projected input, and its mask


class Backbone(nn.Module):
    patch = PATCH  # latents along the side of a token
    time_offset: float  # of the source's tokens

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, state: Tensor, sigma: Tensor, condition: Condition) -> Tensor:  # [B, C, t, h, w], [B]
        """The estimate of the clean latents."""
        raise NotImplementedError

    @property
    def blocks(self) -> list[nn.Module]:
        return blocks_of(self.network)

    def _sequence(self, panorama: Tensor, source: Tensor | None) -> tuple[Tensor, Tensor]:  # [B, N, D], [N, 3]
        """The panorama's tokens and then the source's, and the time, row and column of each."""
        parts = [(panorama, 0.0)] if source is None else [(panorama, 0.0), (source, self.time_offset)]
        positions = []
        for latents, offset in parts:
            frames, height, width = latents.shape[2:]
            grid = (torch.arange(n, dtype=torch.float64) for n in (frames, height // PATCH, width // PATCH))
            positions.append(torch.cartesian_prod(*grid) + torch.tensor([offset, 0, 0], dtype=torch.float64))
        return torch.cat([to_patches(latents, PATCH) for latents, _ in parts], 1), torch.cat(positions)


class Small(Backbone):
    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.patch = network.config.patch

    def forward(self, state: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        return self.network(state, sigma, condition.source, condition.control).float()


class Flux(Backbone):
    time_offset = 1.0

    def forward(self, state: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        tokens, positions = self._sequence(_beside(state, condition.control), condition.source)
        (velocity,) = self.network(
            hidden_states=tokens,
            timestep=sigma,
            guidance=torch.ones_like(sigma) if self.network.config.guidance_embeds else None,  # guidance is explicit
            img_ids=positions.float().to(tokens.device),
            txt_ids=tokens.new_zeros(condition.text["encoder_hidden_states"].shape[1], 3),
            return_dict=False,
            **condition.text,
        )
        return _clean(state, sigma, velocity)


class Wan(Backbone):
    """The stock model takes one grid, so all tokens go through as one strip, with a rotary table made for them."""

    time_offset = 0.1

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        network.rope = _FreeRope(network.rope)

    def forward(self, state: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        panorama, extras = self._inputs(state, condition)
        tokens, self.network.rope.positions = self._sequence(panorama, condition.source)
        (strip,) = self.network(_strip(tokens), 1000 * sigma, return_dict=False, **condition.text, **extras)
        return _clean(state, sigma, to_patches(strip, PATCH))

    def _inputs(self, state: Tensor, condition: Condition) -> tuple[Tensor, dict[str, Tensor]]:
        return _beside(state, condition.control), {}


class Vace(Wan):
    def _inputs(self, state: Tensor, condition: Condition) -> tuple[Tensor, dict[str, Tensor]]:
        assert condition.control is not None
        return state, {"control_hidden_states": _strip(to_patches(condition.control, PATCH))}


BACKBONES: dict[str, type[Backbone]] = {SMALL: Small, FLUX: Flux, WAN: Wan, VACE: Vace}


class _FreeRope(nn.Module):
    """Wan's rotary embedding at any positions, whole or not."""

    positions: Tensor  # [N, 3]

    def __init__(self, stock: Any) -> None:
        super().__init__()
        sizes = stock.t_dim, stock.h_dim, stock.w_dim
        self._rates = [_THETA ** (torch.arange(0, size, 2, dtype=torch.float64) / -size) for size in sizes]

    def forward(self, strip: Tensor) -> tuple[Tensor, Tensor]:  # 2 × [1, N, 1, head size]
        angles = torch.cat([axis.outer(rates) for axis, rates in zip(self.positions.T, self._rates, strict=True)], 1)
        angles = angles.remainder(2 * torch.pi).float().to(strip.device).repeat_interleave(2, 1)[None, :, None]
        return angles.cos(), angles.sin()


def _beside(state: Tensor, control: Tensor | None) -> Tensor:
    return state if control is None else torch.cat([state, control], 1)


def _strip(tokens: Tensor) -> Tensor:  # [B, N, C * 4] -> [B, C, 1, 2, 2 * N]
    return from_patches(tokens, torch.Size([0, 0, 1, PATCH, PATCH * tokens.shape[1]]), PATCH)


def _clean(state: Tensor, sigma: Tensor, velocities: Tensor) -> Tensor:
    own = velocities[:, : state.shape[2:].numel() // PATCH**2].float()
    return state - sigma.view(-1, 1, 1, 1, 1) * from_patches(own, state.shape, PATCH)
