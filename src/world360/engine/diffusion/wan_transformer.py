"""A faster, leaner forward pass over the weights of diffusers' Wan and Wan-VACE transformers.

The mathematics is the stock model's. Text keys and values are computed once for a prompt, each control hint is added
as it is made, the two halves of a block compile once for all blocks, and tokens are shared among torchrun's processes.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from world360.engine.diffusion.attention import attend
from world360.engine.diffusion.device import Device
from world360.engine.diffusion.placement import blocks_of
from world360.engine.diffusion.prompts import WAN_TEXT_TOKENS
from world360.engine.diffusion.ranks import Ranks
from world360.engine.diffusion.tokens import PATCH, Shortcuts, TokenPlan, plan_tokens

Text = dict[nn.Module, tuple[Tensor, Tensor]]
"""A prompt as each block's cross-attention keys and values, `[1, heads, 512, D]`."""


def transformer_operations(config: dict[str, Any], tokens: int, keys: float) -> float:
    """The floating-point operations of one pass, in which each token attends to `keys` others."""
    width = config["num_attention_heads"] * config["attention_head_dim"]
    blocks = config["num_layers"] + len(config.get("vace_layers", ()))
    return blocks * tokens * width * (12 * width + 4 * config["ffn_dim"] + 4 * (keys + WAN_TEXT_TOKENS))


@dataclass(frozen=True)
class WanTransformer:
    model: Any  # after `place_weights`
    device: Device
    back_end: str = "native"
    ranks: Ranks = field(default_factory=Ranks)
    shortcuts: Shortcuts = field(default_factory=Shortcuts)

    def read(self, embedding: Tensor) -> Text:  # [tokens, text width]
        padded = F.pad(embedding, (0, 0, 0, WAN_TEXT_TOKENS - len(embedding))).to(self.device.where, self.device.dtype)
        context = self.model.condition_embedder.text_embedder(padded[None])
        text = {}
        for block in blocks_of(self.model):
            attention = self._on_device(block.attn2)
            key, value = attention.norm_k(attention.to_k(context)), attention.to_v(context)
            text[block] = _heads_first(key, attention.heads), _heads_first(value, attention.heads)
        return text

    def denoise(self, state: Tensor, sigma: float, text: Text, control: Tensor | None = None) -> Tensor:
        """The estimate of the clean latents. `control` is VACE's, `[B, 96, t, h, w]`."""
        model, (batch, channels, frames, height, width) = self.model, state.shape
        grid = frames, height // PATCH, width // PATCH
        plan = plan_tokens(grid, self.shortcuts, self.ranks.count, self.device.where)
        mine = plan.order.chunk(self.ranks.count)[self.ranks.index]
        turns = self._turns(mine, grid)
        embedder = model.condition_embedder
        timestep = torch.tensor([int(1000 * sigma)], device=self.device.where)
        time = embedder.time_embedder(embedder.timesteps_proj(timestep)).to(self.device.dtype)
        modulation = embedder.time_proj(F.silu(time)).unflatten(1, (6, -1)).float()

        def run(block: Any, x: Tensor) -> Tensor:
            prompt, block = text[block], self._on_device(block)
            query, key, value = self.device.compiled(_before_attention)(block, x, modulation, *turns)
            attended = self._attend(query, key, value, plan)
            del query, key, value
            return self.device.compiled(_after_attention)(block, x, attended, modulation, *prompt)

        x = self._embed(model.patch_embedding, state, mine)
        guides = {}
        if control is not None:
            guides = dict(zip(sorted(model.config.vace_layers), model.vace_blocks, strict=True))
            guidance = self._on_device(guides[0].proj_in)(self._embed(model.vace_patch_embedding, control, mine)) + x
        for layer, block in enumerate(model.blocks):
            x = run(block, x)
            if layer in guides:
                guidance = run(guides[layer], guidance)
                x += self._on_device(guides[layer].proj_out)(guidance)

        shift, scale = (model.scale_shift_table + time[:, None]).chunk(2, dim=1)
        tokens = self.ranks.gather(model.proj_out(_modulated(model.norm_out, x, shift, scale)))[:, plan.places]
        velocity = tokens.view(batch, *grid, PATCH, PATCH, channels).permute(0, 6, 1, 2, 4, 3, 5).reshape(state.shape)
        return plan.fill(state - sigma * velocity.float())

    def _embed(self, conv: nn.Conv3d, latents: Tensor, tokens: Tensor) -> Tensor:  # -> [B, N, D]
        patches = latents.unflatten(4, (-1, PATCH)).unflatten(3, (-1, PATCH)).permute(0, 2, 3, 5, 1, 4, 6)
        rows = patches.flatten(4).flatten(1, 3)[:, tokens]
        return F.linear(rows.to(self.device.dtype), conv.weight.flatten(1), conv.bias)

    def _turns(self, tokens: Tensor, grid: tuple[int, int, int]) -> list[Tensor]:  # 2 × [N, 1, head size / 2]
        """The cosine and sine of each token's rotary angles."""
        rope, (_, rows, columns) = self.model.rope, grid
        position = tokens // (rows * columns), tokens // columns % rows, tokens % columns
        turns = []
        for table in (rope.freqs_cos, rope.freqs_sin):
            axes = table.split([rope.t_dim, rope.h_dim, rope.w_dim], dim=1)
            turns.append(torch.cat([axis[at, None, ::2] for axis, at in zip(axes, position, strict=True)], -1))
        return turns

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, plan: TokenPlan) -> Tensor:  # [B, N, heads, D]
        key, value = self.ranks.gather(key), self.ranks.gather(value)
        if plan.keys is None:
            return attend(query, key[:, : plan.distinct], value[:, : plan.distinct], self.back_end).contiguous()
        seen = plan.keys.chunk(self.ranks.count)[self.ranks.index]  # each region becomes one entry of a dense batch
        regions = query.unflatten(1, (len(seen), -1)).flatten(0, 1)
        attended = attend(regions, key[:, seen].flatten(0, 1), value[:, seen].flatten(0, 1), self.back_end)
        return attended.reshape(query.shape)

    def _on_device(self, module: Any) -> Any:
        """The module or, if it lives in RAM, a passing copy on the device."""
        where = self.device.where
        if next(module.parameters()).device == where:
            return module
        return deepcopy(module, {id(each): nn.Parameter(each.to(where), False) for each in module.parameters()})


def _heads_first(x: Tensor, heads: int) -> Tensor:  # [B, N, heads * D] -> [B, heads, N, D]
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def _modulated(norm: nn.Module, x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, norm(x.float()), 1 + scale).type_as(x)


def _turned(x: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([(a * cosine - b * sine).type_as(x), (a * sine + b * cosine).type_as(x)], -1).flatten(-2)


def _before_attention(block: Any, x: Tensor, modulation: Tensor, cosine: Tensor, sine: Tensor) -> tuple[Tensor, ...]:
    shift, scale = (block.scale_shift_table + modulation).chunk(6, dim=1)[:2]
    attention, x = block.attn1, _modulated(block.norm1, x, shift, scale)
    query = attention.norm_q(attention.to_q(x)).unflatten(2, (attention.heads, -1))
    key = attention.norm_k(attention.to_k(x)).unflatten(2, (attention.heads, -1))
    return _turned(query, cosine, sine), _turned(key, cosine, sine), attention.to_v(x).view(key.shape)


def _after_attention(block: Any, x: Tensor, attended: Tensor, modulation: Tensor, key: Tensor, value: Tensor) -> Tensor:
    gate, shift, scale, last_gate = (block.scale_shift_table + modulation).chunk(6, dim=1)[2:]
    x = torch.addcmul(x, block.attn1.to_out[0](attended.flatten(2)), gate).type_as(x)
    cross = block.attn2
    query = _heads_first(cross.norm_q(cross.to_q(block.norm2(x.float()).type_as(x))), cross.heads)
    read = F.scaled_dot_product_attention(query, key.expand(len(x), -1, -1, -1), value.expand(len(x), -1, -1, -1))
    x = x + cross.to_out[0](read.transpose(1, 2).flatten(2))
    return torch.addcmul(x, block.ffn(_modulated(block.norm3, x, shift, scale)), last_gate).type_as(x)
