"""Prompts as each backbone reads them."""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F

from world360.engine.diffusion.backbones import FLUX, Text
from world360.engine.diffusion.device import Device
from world360.engine.diffusion.loading import load_tokenizer
from world360.engine.diffusion.models import Checkpoint
from world360.engine.diffusion.prompts import WAN_TEXT_TOKENS, embed_for_wan, load_encoder

_WORDS = "encoder_hidden_states"


@torch.no_grad()
def read_prompts(checkpoint: Checkpoint, prompts: Iterable[str], device: Device) -> Iterator[Text]:
    """Each prompt's embeddings, on the CPU. The text encoders are on the device only while this runs."""
    folder = checkpoint.fetch_weights()
    tokenizer, encoder = load_tokenizer(folder), load_encoder(folder, "text_encoder", device)
    if checkpoint.kind != FLUX:
        for prompt in prompts:
            yield {_WORDS: embed_for_wan(tokenizer, encoder, prompt, device.where).cpu().contiguous()}
        return
    from diffusers import FluxPipeline

    second = load_encoder(folder, "text_encoder_2", device), load_tokenizer(folder, "tokenizer_2")
    pipeline = FluxPipeline(None, None, encoder, tokenizer, *second, None)
    for prompt in prompts:
        words, pooled, _ = pipeline.encode_prompt(prompt, device=device.where)
        yield {_WORDS: words[0].cpu().contiguous(), "pooled_projections": pooled[0].cpu().contiguous()}


def batch_of(texts: list[Text], where: torch.device) -> Text:
    """Stack the embeddings. Wan's are kept without their padding, which is zeros; FLUX's are of that length already."""

    def padded(name: str, values: torch.Tensor) -> torch.Tensor:
        return F.pad(values, (0, 0, 0, WAN_TEXT_TOKENS - len(values))) if name == _WORDS else values

    return {name: torch.stack([padded(name, text[name].to(where)) for text in texts]) for name in texts[0]}
