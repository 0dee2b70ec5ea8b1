"""Linear layers that multiply in 8-bit floating point."""

from typing import Any

import torch
from torch import Tensor, nn

from world360.engine.diffusion.device import Device

_FLOAT8 = torch.float8_e4m3fn
_LARGEST = torch.finfo(_FLOAT8).max


def has_float8(device: Device) -> bool:
    """Ada, Hopper and later NVIDIA GPUs do."""
    return device.is_cuda and not torch.version.hip and torch.cuda.get_device_capability(device.where) >= (8, 9)


class Float8Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = linear.bias
        self.weight, self.scale = (nn.Parameter(part, requires_grad=False) for part in _quantise(linear.weight))

    def forward(self, x: Tensor) -> Tensor:
        rows, scale = _quantise(x.flatten(0, -2))
        product = torch._scaled_mm(rows, self.weight.T, scale, self.scale, self.bias, out_dtype=x.dtype)
        return product.unflatten(0, x.shape[:-1])


def use_float8(block: Any) -> None:
    """Convert the layers of a Wan block that run on every token."""
    for name in ("attn1.to_q", "attn1.to_k", "attn1.to_v", "attn1.to_out.0", "ffn.net.0.proj", "ffn.net.2"):
        block.set_submodule(name, Float8Linear(block.get_submodule(name)))


def _quantise(values: Tensor) -> tuple[Tensor, Tensor]:
    scale = values.abs().amax().float().clamp(min=1e-12) / _LARGEST
    return (values.float() / scale).clamp(-_LARGEST, _LARGEST).to(_FLOAT8), scale
