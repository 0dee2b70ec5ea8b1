"""A plain transformer that is small enough to train from nothing on a CPU. It needs no library but PyTorch."""

from functools import lru_cache
from typing import Annotated

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

SMALL = "SmallTransformer"

_WAVES = 8  # frequencies that describe each coordinate
_SPREAD = 0.5  # roughly the deviation of what is generated

Count = Annotated[int, msgspec.Meta(gt=0)]


class SmallShape(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    width: Count = 128
    depth: Count = 4
    heads: Count = 4
    patch: Count = 8  # pixels, or latents, along the side of a token

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")


class SmallConfig(SmallShape, frozen=True):
    channels: Count = 3
    control_channels: int = 0  # with none, the input comes as tokens of its own


class SmallTransformer(nn.Module):
    """Predicts the clean picture rather than the velocity, so a token may be narrower than its patch."""

    def __init__(self, config: SmallConfig) -> None:
        super().__init__()
        self.config = config
        area, width = config.patch**2, config.width
        self.panorama_in = _Embedding((config.channels + config.control_channels) * area, width)
        self.source_in = None if config.control_channels else _Embedding(config.channels * area, width)
        self.level_in = nn.Linear(2 * _WAVES, width)
        self.blocks = nn.ModuleList(_Block(width, config.heads) for _ in range(config.depth))
        self.norm = nn.LayerNorm(width)
        self.out = nn.Linear(width, config.channels * area)
        nn.init.zeros_(self.out.weight)

    def forward(self, state: Tensor, sigma: Tensor, source: Tensor | None, control: Tensor | None) -> Tensor:
        patch, level = self.config.patch, sigma.view(-1, 1, 1, 1, 1)
        scaled = state * (1 - level) / torch.hypot((1 - level) * _SPREAD, level)  # pure noise says nothing
        guess: Tensor | float = 0.0
        if control is not None:  # it learns only how a scene differs from its known rows carried round
            known, holes = control.tensor_split([self.config.channels], dim=1)
            shares = 1 - holes.mean(1, keepdim=True)
            guess = carried_round(known, shares)
            scaled = torch.cat([scaled, guess.lerp(known, shares), shares.expand_as(holes)], 1)
        x = self.panorama_in(scaled, patch)
        count = x.shape[1]
        if self.source_in is not None:
            x = torch.cat([x, self.source_in(source, patch)], 1)
        x = x + self.level_in(_waves(sigma.square() / 2))[:, None]
        for block in self.blocks:
            x = block(x)
        return guess + from_patches(self.out(self.norm(x[:, :count])), state.shape, patch)


def carried_round(values: Tensor, shares: Tensor) -> Tensor:  # [..., h, w] each
    """The mean of what is known in each row and, ever less, in the rows further from it."""
    rows = torch.arange(values.shape[-2], device=values.device) / values.shape[-2]
    nearness = (1 + 32 * (rows[:, None] - rows).abs()) ** -3
    sums, counts = ((nearness * each.sum(-1)[..., None, :]).sum(-1, keepdim=True) for each in (values * shares, shares))
    return (sums / counts.clamp(min=1e-9)).expand_as(values)


def to_patches(latents: Tensor, patch: int) -> Tensor:  # [B, C, t, h, w] -> [B, tokens, C * patch²]
    return F.pixel_unshuffle(latents.transpose(1, 2), patch).movedim(2, -1).flatten(1, 3)


def from_patches(tokens: Tensor, shape: torch.Size, patch: int) -> Tensor:
    frames, height, width = shape[2:]
    grid = tokens.unflatten(1, (frames, height // patch, width // patch))
    return F.pixel_shuffle(grid.movedim(-1, 2), patch).transpose(1, 2)


class _Embedding(nn.Module):
    def __init__(self, values: int, width: int) -> None:
        super().__init__()
        self.content = nn.Linear(values, width)
        self.place = nn.Linear(6 * _WAVES, width)

    def forward(self, latents: Tensor, patch: int) -> Tensor:
        frames, height, width = latents.shape[2:]
        places = _places((frames, height // patch, width // patch), latents.device)
        return self.content(to_patches(latents, patch)) + self.place(places)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 4 * width, bias=False), nn.Linear(2 * width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.mix(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        gate, signal = self.up(self.norm2(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * signal)


def _waves(values: Tensor) -> Tensor:  # [...] -> [..., 2 * _WAVES], with a period of 1
    angles = values[..., None] * (2 * torch.pi * torch.arange(1, _WAVES + 1, device=values.device))
    return torch.cat([angles.sin(), angles.cos()], -1)


@lru_cache(maxsize=16)
def _places(grid: tuple[int, int, int], where: torch.device) -> Tensor:  # [tokens, 6 * _WAVES]
    """Columns make one period, so a panorama's ends are neighbours. Rows are centred, on the same scale.

    Time's period is longer than a window.
    """
    frames, rows, columns = grid
    sides = ((torch.arange(n) + (1 - n) / 2) / max(columns, rows) for n in (rows, columns))
    return _waves(torch.cartesian_prod(torch.arange(frames) / 128, *sides)).flatten(1).to(where)
