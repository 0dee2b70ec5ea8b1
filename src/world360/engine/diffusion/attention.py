"""Choosing among diffusers' attention back ends."""

import logging
from functools import cache, partial

import torch
from diffusers.models.attention_dispatch import AttentionBackendName, attention_backend, dispatch_attention_fn
from torch import Tensor

from world360.engine.diffusion.device import Device
from world360.errors import ModelError, first_line

log = logging.getLogger(__name__)

EXACT_BACK_ENDS = ("native", "_native_cudnn", "_flash_3", "flash", "xformers")  # sage, which quantises, is by name only
_TRIAL_TOKENS = 16384


def attend(query: Tensor, key: Tensor, value: Tensor, back_end: str) -> Tensor:  # [B, tokens, heads, D] each
    return dispatch_attention_fn(query, key, value, backend=AttentionBackendName(back_end))


@cache
def choose_back_end(wanted: str | None, device: Device, heads: int, head_size: int) -> str:
    """`wanted`, once it has been seen to work; or else the fastest exact back end on this device, by a race."""
    if wanted is None and not device.is_cuda:
        return "native"
    if wanted is not None and wanted not in (names := [each.value for each in AttentionBackendName]):
        raise ModelError(f"attention must be one of {', '.join(names)}, not {wanted!r}")
    seconds = {}
    for name in [wanted] if wanted else EXACT_BACK_ENDS:
        try:
            seconds[name] = time_back_end(name, device, _TRIAL_TOKENS if device.is_cuda else 128, heads, head_size)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # each library has its own way to say that it is absent or unfit
            if wanted:
                cause = first_line(error)
                raise ModelError(f"attention {wanted} does not run here; leave --attention out. {cause}") from error
    log.debug("Seconds for attention: %s", seconds)
    return min(seconds, key=seconds.__getitem__, default="native")


def time_back_end(name: str, device: Device, tokens: int, heads: int, head_size: int) -> float:
    generator = torch.Generator(device.where).manual_seed(0)
    shape = 3, 1, tokens, heads, head_size
    query, key, value = torch.randn(shape, generator=generator, device=device.where, dtype=device.dtype)
    with attention_backend(AttentionBackendName(name)):  # checks what it needs, and fetches a hub kernel
        return device.seconds(partial(attend, query, key, value, name))
