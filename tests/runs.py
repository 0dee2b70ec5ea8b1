"""Tiny training runs, and the data and base models that they need."""

import json
import string

import msgspec
import numpy as np
import torch
from safetensors.torch import load_file

from tests.scenes import panorama
from world360.engine.diffusion.trained import WEIGHTS_FILE
from world360.engine.media import PanoramaWriter, save_picture
from world360.engine.training.recipe import Recipe

SMALL = {"width": 32, "depth": 1, "heads": 2, "patch": 8}


def recipe(steps=2, batch=2, width=64, micro_batch=None, **tables):
    """A recipe for a very small image model; each keyword's table is laid over it."""
    plain = {
        "model": {} if "base" in tables.get("model", {}) else {"small": SMALL},
        "data": {"frames": 1, "canonicalize": "none"},
        "cameras": {"aspects": [1, 2]},
        "optimiser": {"learning_rate": 1e-3, "warmup": 2},
        "sampling": {"steps": 2},
    }
    stages = tables.pop("stages", [{"width": width, "steps": steps, "batch": batch, "micro_batch": micro_batch}])
    merged = {name: plain.get(name, {}) | tables.get(name, {}) for name in plain | tables}
    return msgspec.convert(merged | {"stages": stages}, Recipe)


def write_photos(folder, count=3):
    folder.mkdir(exist_ok=True)
    for index in range(count):
        save_picture(folder / f"{index}.png", np.roll(panorama(128), index, axis=2), panoramic=True)
    return folder


def write_video(path, frames, fps=16):
    path.parent.mkdir(exist_ok=True)
    with PanoramaWriter(path, frames[0].shape[1::-1], fps) as video:
        for index, frame in enumerate(frames):
            video.write(np.ascontiguousarray(frame), index / fps)
    return path


def spinning(count):
    return [np.roll(panorama(128), index, axis=1) for index in range(count)]


def weights_of(folder):
    return load_file(folder / WEIGHTS_FILE)


def log_of(folder, figure="loss"):
    return [json.loads(line)[figure] for line in (folder / "training" / "log.jsonl").read_text().splitlines()]


def save_flux(folder):
    """A FLUX.1-dev checkpoint of the real classes, tiny and with random weights."""
    import diffusers
    import transformers

    from tests.checkpoints import letter_tokenizer

    torch.manual_seed(0)
    words = ["<|startoftext|>", "<|endoftext|>", *string.ascii_lowercase, *(f"{c}</w>" for c in string.ascii_lowercase)]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    clip = transformers.CLIPTextConfig(vocab_size=len(words), bos_token_id=0, eos_token_id=1, **sizes)
    t5 = transformers.T5Config(vocab_size=80, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.16),
        vae=diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(4,) * 4,
            latent_channels=4,
            norm_num_groups=2,
            shift_factor=0.1,
        ),
        text_encoder=transformers.CLIPTextModel(clip),
        tokenizer=transformers.CLIPTokenizer({word: i for i, word in enumerate(words)}, [], model_max_length=77),
        text_encoder_2=transformers.T5EncoderModel(t5),
        tokenizer_2=letter_tokenizer(),
        transformer=diffusers.FluxTransformer2DModel(
            in_channels=16,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=16,
            num_attention_heads=2,
            joint_attention_dim=16,
            pooled_projection_dim=16,
            guidance_embeds=True,
            axes_dims_rope=(4, 6, 6),
        ),
    ).save_pretrained(folder)
    return folder
