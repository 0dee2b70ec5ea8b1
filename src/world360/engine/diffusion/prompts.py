"""Prompt embeddings. Each is computed once and kept on disk, so the text encoder seldom loads and never stays."""

import gc
import hashlib
import html
import logging
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from world360.engine.diffusion.device import Device
from world360.engine.diffusion.loading import load_part, load_tokenizer, stamp
from world360.engine.diffusion.placement import place_whole

log = logging.getLogger(__name__)

WAN_TEXT_TOKENS = 512
WAN_NEGATIVE_PROMPT = (
    "blurry, overexposed, washed out, distorted, frozen, painting, subtitles, watermark, borders, seams"
)

Embed = Callable[[Any, Any, str, torch.device], Tensor]
"""A model family's way from `(tokenizer, text encoder, prompt, device)` to `[tokens, D]`, without padding."""


def embed_for_wan(tokenizer: Any, encoder: Any, prompt: str, where: torch.device) -> Tensor:
    import ftfy

    cleaned = " ".join(html.unescape(html.unescape(ftfy.fix_text(prompt))).split())
    ids = tokenizer(cleaned, max_length=WAN_TEXT_TOKENS, truncation=True, return_tensors="pt").input_ids
    return encoder(ids.to(where)).last_hidden_state[0]


def embed_prompts(folder: Path, prompts: Sequence[str], embed: Embed, device: Device) -> tuple[Tensor, ...]:
    """The embedding of each prompt, on the CPU."""
    return _embed(folder, tuple(prompts), embed, device, stamp(folder / "text_encoder", folder / "tokenizer"))


@lru_cache(maxsize=32)
@torch.no_grad()
def _embed(folder: Path, prompts: tuple[str, ...], embed: Embed, device: Device, files: object) -> tuple[Tensor, ...]:
    store = Path(constants.HF_ASSETS_CACHE) / "world360" / "prompts"
    paths = {
        prompt: store / hashlib.sha256(ascii((files, embed.__name__, device.dtype, prompt)).encode()).hexdigest()
        for prompt in prompts
    }
    found = {}
    for prompt, path in paths.items():
        with suppress(OSError, SafetensorError):
            found[prompt] = load(path.read_bytes())["embedding"]
    if new := [prompt for prompt in paths if prompt not in found]:
        found |= zip(new, _run_encoder(folder, new, embed, device), strict=True)
        gc.collect()  # the encoder's hooks form cycles
        with suppress(OSError):  # a home that cannot be written costs only time
            store.mkdir(parents=True, exist_ok=True)
            for prompt in new:
                with tempfile.NamedTemporaryFile(dir=store, delete=False) as file:  # other ranks write the same
                    file.write(save({"embedding": found[prompt]}))
                Path(file.name).replace(paths[prompt])
    return tuple(found[prompt] for prompt in prompts)


def load_encoder(folder: Path, part: str, device: Device) -> Any:
    """Wan's would fill a 12 GiB card alone, so it may have to visit the device a layer at a time."""
    return place_whole(load_part(folder, part, device.dtype), device)


def _run_encoder(folder: Path, prompts: Sequence[str], embed: Embed, device: Device) -> list[Tensor]:
    log.debug("Encoding %d prompts with %s", len(prompts), folder / "text_encoder")
    tokenizer, encoder = load_tokenizer(folder), load_encoder(folder, "text_encoder", device)
    return [embed(tokenizer, encoder, prompt, device.where).cpu().contiguous() for prompt in prompts]
