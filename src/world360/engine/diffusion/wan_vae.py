"""Wan 2.1's VAE as a stream, optionally with every convolution wrapped around the panorama.

The weights are those of diffusers' `AutoencoderKLWan`. Its own forward pass pads with zeros by hand and keeps its
history in a list that defeats the compiler, so the layers are walked here, with activations as `[B, T, H, W, C]`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from world360.engine.diffusion.device import Device
from world360.engine.diffusion.vae import wrap_around

FRAMES_PER_LATENT = 4  # but the first latent is one frame
_CHUNK_PIXELS = 128 * 256  # a smaller picture goes through several latents at a time
_HAS_ONEDNN = torch.backends.mkldnn.is_available()

_Past = Tensor | None  # the last two frames that a causal convolution was given


class WanVae:
    """With `wrap`, rolling a picture by whole latents rolls its latents, and the other way round."""

    scale = 8

    def __init__(self, model: Any, device: Device, wrap: bool) -> None:
        self._device, self._wrap = device, wrap
        model.to(device.where)
        for layer in model.modules():
            if isinstance(layer, nn.Conv3d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last_3d)
        self._mean = torch.tensor(model.config.latents_mean, device=device.where)
        self._deviation = torch.tensor(model.config.latents_std, device=device.where)

        def middle(block: Any) -> list[Any]:
            return [block.resnets[0], block.attentions[0], block.resnets[1]]

        down, up = model.encoder, model.decoder
        rising = [layer for block in up.up_blocks for layer in (*block.resnets, *(block.upsamplers or ()))]
        self._encoder = [down.conv_in, *down.down_blocks, *middle(down.mid_block), down, model.quant_conv]
        self._decoder = [model.post_quant_conv, up.conv_in, *middle(up.mid_block), *rising, up]
        self._folded = {layer: _fold_enlargement(layer.resample[1]) for layer in rising if hasattr(layer, "mode")}

    def encode(self, video: Tensor) -> Tensor:
        """The posterior's mode, for 4k + 1 frames."""
        moments = torch.cat(list(self._stream(self._encoder, video, FRAMES_PER_LATENT, video.shape[-2:].numel())), 1)
        return ((moments[..., : len(self._mean)].float() - self._mean) / self._deviation).movedim(-1, 1)

    def decode(self, latents: Tensor) -> Iterator[Tensor]:
        latents = (latents.movedim(1, -1) * self._deviation + self._mean).movedim(-1, 1)
        for frames in self._stream(self._decoder, latents, 1, latents.shape[-2:].numel() * self.scale**2):
            yield frames.float().clamp(-1, 1).movedim(-1, 1)

    def _stream(self, layers: Sequence[Any], values: Tensor, per_latent: int, pixels: int) -> Iterator[Tensor]:
        history: dict[Any, Any] = {}
        chunk = per_latent * max(1, _CHUNK_PIXELS // (pixels * len(values)))
        for start in range(1 - chunk, values.shape[2], chunk):  # the first frame goes alone
            x = values[:, :, max(start, 0) : start + chunk].movedim(1, -1).to(self._device.dtype).contiguous()
            for layer in layers:
                x, history[layer] = self._apply(layer, x, history.get(layer), first=start < 1)
            yield x

    def _apply(self, layer: Any, x: Tensor, past: Any, first: bool) -> tuple[Tensor, Any]:
        def steady(function: Any) -> Any:  # the first frame has shapes of its own, too brief to be worth compiling
            return function if first else self._device.compiled(function, static=True)

        match type(layer).__name__, getattr(layer, "mode", None):
            case "WanResidualBlock", _:
                return steady(_residual)(layer, x, past or (None, None), self._wrap)
            case "WanEncoder3d" | "WanDecoder3d", _:  # stands for its own last two layers
                return steady(_activate_and_convolve)(layer.norm_out, layer.conv_out, x, past, self._wrap)
            case "WanAttentionBlock", _:
                return layer(x.movedim(-1, 1)).movedim(1, -1).contiguous(), None
            case _, "downsample2d" | "downsample3d" as mode:
                x = _halve(layer.resample[1], x, self._wrap)
                if mode == "downsample2d":
                    return x, None
                merged = x if first else _conv3d(torch.cat([past, x], 1), layer.time_conv.weight, layer.time_conv)
                return merged, x[:, -1:].clone()
            case _, "upsample2d" | "upsample3d" as mode:
                if mode == "upsample3d" and not first:
                    x, past = _convolve(layer.time_conv, x, past, self._wrap)
                    x = x.unflatten(-1, (2, -1)).movedim(-2, 2).flatten(1, 2)
                return _double(self._folded[layer], layer.resample[1].bias, x, self._wrap), past
        return _convolve(layer, x, past, self._wrap)


def _residual(block: Any, x: Tensor, past: tuple[_Past, _Past], wrap: bool) -> tuple[Tensor, tuple[_Past, _Past]]:
    y, first = _activate_and_convolve(block.norm1, block.conv1, x, past[0], wrap)
    y, second = _activate_and_convolve(block.norm2, block.conv2, y, past[1], wrap)
    if isinstance(block.conv_shortcut, nn.Conv3d):
        x = F.linear(x, block.conv_shortcut.weight.flatten(1), block.conv_shortcut.bias)
    return y + x, (first, second)


def _activate_and_convolve(norm: Any, conv: Any, x: Tensor, past: _Past, wrap: bool) -> tuple[Tensor, _Past]:
    return _convolve(conv, F.silu(F.rms_norm(x, x.shape[-1:], norm.gamma.flatten(), eps=1e-24), True), past, wrap)


def _convolve(conv: Any, x: Tensor, past: _Past, wrap: bool) -> tuple[Tensor, _Past]:
    depth, height, width = conv.kernel_size
    weight, padding = conv.weight, (0, height // 2, 0 if wrap else width // 2)
    if wrap and width > 1:
        x = wrap_around(x, 1, dim=3)
    if depth > 1:
        silent = past is None and x.shape[1] == 1
        x = torch.cat([x.new_zeros(len(x), 2, *x.shape[2:]) if past is None else past, x], 1)
        past = x[:, -2:].clone(memory_format=torch.contiguous_format)
        if silent:  # two of the three taps would meet only zeros
            x, weight = x[:, -1:], weight[:, :, -1:]
    return _conv3d(x, weight, conv, padding), past


def _conv3d(x: Tensor, weight: Tensor, conv: Any, padding: tuple[int, int, int] = (0, 0, 0)) -> Tensor:
    x = x.movedim(-1, 1)
    if x.is_cpu and x.dtype == torch.float32 and _HAS_ONEDNN and not torch.compiler.is_compiling():
        # Left to itself, PyTorch gives narrow 3D convolutions a kernel that is five times as slow.
        return torch.mkldnn_convolution(x, weight, conv.bias, padding, conv.stride, (1, 1, 1), 1).movedim(1, -1)
    return F.conv3d(x, weight, conv.bias, conv.stride, padding).movedim(1, -1)


def _halve(conv: Any, x: Tensor, wrap: bool) -> Tensor:
    """Wan pads only the right and the bottom before its strided convolution."""
    padded = F.pad(x, (0, 0, 0, 1, 0, 1))
    if wrap:
        padded[:, :, :-1, -1] = x[:, :, :, 0]
    return conv(padded.flatten(0, 1).movedim(-1, 1)).movedim(1, -1).unflatten(0, x.shape[:2])


def _fold_enlargement(conv: Any) -> Tensor:
    """One transposed 4×4 kernel that equals doubling each pixel and then this 3×3 convolution, in 4/9 of the work."""
    padded = F.pad(conv.weight.float().flip(2, 3).transpose(0, 1), (1, 1, 1, 1))
    return (4 * F.avg_pool2d(padded, 2, 1)).to(conv.weight.dtype, memory_format=torch.channels_last)


def _double(weight: Tensor, bias: Tensor, x: Tensor, wrap: bool) -> Tensor:
    frames = (wrap_around(x, 1, dim=3) if wrap else x).flatten(0, 1).movedim(-1, 1)
    doubled = F.conv_transpose2d(frames, weight, bias, stride=2, padding=(1, 3 if wrap else 1))
    return doubled.movedim(1, -1).unflatten(0, x.shape[:2])
