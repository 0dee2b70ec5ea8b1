"""Fitting networks into the device's memory. What does not fit stays in RAM, and visits the device when it runs."""

from typing import Any

from torch import nn

from world360.engine.diffusion.device import Device


def blocks_of(transformer: nn.Module) -> list[Any]:
    return [block for part in transformer.children() if isinstance(part, nn.ModuleList) for block in part]


def place_weights(transformer: nn.Module, device: Device, working_bytes: float) -> list[nn.Module]:
    """Move as much to the device as leaves `working_bytes` free. Returns the blocks that stay in RAM."""
    blocks = blocks_of(transformer)
    sizes = [_bytes(block) for block in blocks]
    room = device.free_bytes() - working_bytes - (_bytes(transformer) - sum(sizes)) - max(sizes)  # a visitor's worth
    for part in transformer.children():
        if not isinstance(part, nn.ModuleList):
            part.to(device.where)
    for name, parameter in transformer.named_parameters(recurse=False):
        setattr(transformer, name, nn.Parameter(parameter.to(device.where), requires_grad=False))
    left = []
    for block, size in zip(blocks, sizes, strict=True):
        if (room := room - size) >= 0:
            block.to(device.where)
        else:
            left.append(block)
    return left


def place_whole(network: nn.Module, device: Device) -> Any:
    """Move a network to the device, if it leaves ample room there."""
    return network.to(device.where) if 1.25 * _bytes(network) < device.free_bytes() else offload(network, device)


def offload(module: nn.Module, device: Device) -> Any:
    """Make each layer visit the device when it is called."""
    from accelerate import cpu_offload

    return cpu_offload(module, device.where)


def _bytes(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())
