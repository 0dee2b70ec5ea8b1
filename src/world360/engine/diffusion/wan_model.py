"""A Wan checkpoint's networks, loaded once and placed on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from world360.engine.diffusion.adapters import merge_adapters
from world360.engine.diffusion.cards import Adapter, File
from world360.engine.diffusion.device import Device
from world360.engine.diffusion.float8 import use_float8
from world360.engine.diffusion.loading import load_once, load_part, stamp
from world360.engine.diffusion.models import Checkpoint
from world360.engine.diffusion.placement import blocks_of, place_weights
from world360.engine.diffusion.small_decoder import SmallDecoder
from world360.engine.diffusion.vace import Controller
from world360.engine.diffusion.vae import PaddedVae, Vae
from world360.engine.diffusion.wan_vae import WanVae

_WORKING_VALUES = 7000  # a pixel, beside the weights: the VAE peaks at 4,700, and a 14B step at 5,200


@dataclass(frozen=True)
class WanModel:
    transformer: Any  # diffusers' class, for `WanTransformer` to run
    vae: Vae
    control: Controller
    small_decoder: SmallDecoder | None


def load_wan(
    checkpoint: Checkpoint,
    device: Device,
    *,
    wrap: bool,
    adapters: Sequence[Adapter],
    float8: bool = False,
    small_decoder: File | None = None,
) -> WanModel:
    """With `wrap` the VAE is for panoramas. The result is shared with later calls that ask for the same."""
    folder, card = checkpoint.fetch_weights(), checkpoint.card
    files = [(adapter.fetch(folder), adapter.scale) for adapter in adapters]
    small = [small_decoder.fetch(folder)] if small_decoder else []

    def load() -> WanModel:
        transformer = load_part(folder, "transformer", device.dtype)
        merge_adapters(transformer, files)
        if float8:
            for block in blocks_of(transformer):
                use_float8(block)
        vae: Vae = WanVae(load_part(folder, "vae", device.dtype), device, wrap and card.circular == "exact")
        if wrap and card.circular == "padded":
            vae = PaddedVae(vae)
        place_weights(transformer, device, _WORKING_VALUES * device.dtype.itemsize * card.width * card.height)
        return WanModel(transformer, vae, Controller(vae), SmallDecoder(small[0], device) if small else None)

    sources = stamp(folder / "transformer", folder / "vae", *(path for path, _ in files), *small)
    return load_once((sources, tuple(files), card, device, wrap, float8), load)
