"""A decoder for TAEHV's `taew2_1` weights: Wan's latents to a softer picture, in a small share of the time."""

from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from world360.engine.diffusion.device import Device
from world360.engine.diffusion.loading import load_tensors
from world360.engine.diffusion.vae import wrap_around
from world360.errors import ModelError

_STAGES = ((3, 256, 1, 128), (9, 128, 2, 64), (15, 64, 2, 64))  # first layer, channels, growth in time, channels out


def tensor_shapes() -> dict[str, tuple[int, ...]]:
    """The decoder's tensors, by their names in the published file after `decoder.`."""
    shapes: dict[str, tuple[int, ...]] = {"1.weight": (256, 16, 3, 3), "22.weight": (3, 64, 3, 3)}
    for first, channels, _, _ in _STAGES:
        for block in range(first, first + 3):
            for layer, inputs in ((0, 2 * channels), (2, channels), (4, channels)):
                shapes[f"{block}.conv.{layer}.weight"] = (channels, inputs, 3, 3)
    shapes |= {name.replace("weight", "bias"): shape[:1] for name, shape in shapes.items()}
    for first, channels, growth, outputs in _STAGES:
        shapes[f"{first + 4}.conv.weight"] = (growth * channels, channels, 1, 1)
        shapes[f"{first + 5}.weight"] = (outputs, channels, 3, 3)
    return shapes


class SmallDecoder:
    """Streams one panorama, with its convolutions wrapped."""

    def __init__(self, path: Path, device: Device) -> None:
        stored = load_tensors(path)
        self._dtype, self._tensors = device.dtype, {}
        for name, shape in tensor_shapes().items():
            # A layer that can grow time may be stored with more frames than it is run with; the last ones count.
            tensor = stored.get(f"decoder.{name}", torch.empty(0))[-shape[0] :]
            if tensor.shape != shape:
                raise ModelError(f"{path} is not taew2_1: decoder.{name} is missing or is not {list(shape)}")
            layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
            self._tensors[name] = tensor.to(device.where, device.dtype, memory_format=layout)

    def decode(self, latents: Tensor) -> Iterator[Tensor]:
        previous: dict[int, Tensor] = {}  # the last frame that each block was given
        for index, latent in enumerate(latents.unbind(2)):
            x = self._convolve("1", (3 * torch.tanh(latent / 3)).to(self._dtype)).relu_()  # [frames, C, h, w]
            for first, channels, _, _ in _STAGES:
                for block in range(first, first + 3):
                    before = torch.cat([previous.get(block, torch.zeros_like(x[:1])), x[:-1]])
                    previous[block] = x[-1:]
                    y = self._convolve(f"{block}.conv.0", torch.cat([x, before], 1)).relu_()
                    y = self._convolve(f"{block}.conv.2", y).relu_()
                    x = self._convolve(f"{block}.conv.4", y).add_(x).relu_()
                # Growing time is pointwise, so it can come before the enlargement, on a quarter of the pixels.
                x = F.conv2d(x, self._tensors[f"{first + 4}.conv.weight"]).reshape(-1, channels, *x.shape[2:])
                x = self._convolve(f"{first + 5}", F.interpolate(x, scale_factor=2))
            frames = self._convolve("22", x.relu_()).float().clamp(0, 1) * 2 - 1
            yield (frames if index else frames[-1:]).transpose(0, 1)[None]

    def _convolve(self, layer: str, x: Tensor) -> Tensor:
        weight, bias = self._tensors[f"{layer}.weight"], self._tensors.get(f"{layer}.bias")
        return F.conv2d(wrap_around(x, 1), weight, bias, padding=(1, 0))
