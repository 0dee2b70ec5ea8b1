"""Checkpoints of the real classes with random weights, and the stock pipeline's answers, for tests and benchmarks."""

import json
import string

import numpy as np
import torch
from diffusers import (
    AutoencoderDC,
    AutoencoderKLLTXVideo,
    AutoencoderKLWan,
    DPMSolverMultistepScheduler,
    FlowMatchEulerDiscreteScheduler,
    LTXPipeline,
    LTXVideoTransformer3DModel,
    SanaPipeline,
    SanaTransformer2DModel,
    UniPCMultistepScheduler,
    WanPipeline,
    WanTransformer3DModel,
    WanVACEPipeline,
    WanVACETransformer3DModel,
)
from safetensors.torch import save_file
from transformers import Gemma2Config, Gemma2Model, T5Config, T5EncoderModel, T5Tokenizer, UMT5Config, UMT5EncoderModel

from world360.engine.diffusion.device import Device
from world360.engine.diffusion.prompts import WAN_NEGATIVE_PROMPT
from world360.engine.diffusion.sampler import sample
from world360.engine.diffusion.small_decoder import tensor_shapes
from world360.engine.diffusion.vace import Controller
from world360.engine.diffusion.vae import video_from_pixels
from world360.engine.generators.base import Label, Window
from world360.engine.generators.wan.generator import DEFAULT_PROMPT

CPU = Device(torch.device("cpu"), torch.float32, compiles=False)

TINY = {"num_layers": 3, "num_attention_heads": 3, "attention_head_dim": 16, "ffn_dim": 64, "text_dim": 16}
WAN_1_3B = {"num_layers": 30, "num_attention_heads": 12, "ffn_dim": 8960, "text_dim": 4096}


def letter_tokenizer():
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.digits, *"&,.-"]
    return T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)


def save_wan(folder, width=64, transformer=TINY, vae_width=4, vace=True, dtype=torch.float32, **card):
    """A Wan checkpoint. Its text encoder is always small, and VACE guides every other block, as in the 1.3B model."""
    torch.manual_seed(0)
    text = UMT5Config(vocab_size=80, d_model=transformer["text_dim"], d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    if vace:
        network = WanVACETransformer3DModel(**transformer, vace_layers=list(range(0, transformer["num_layers"], 2)))
    else:
        network = WanTransformer3DModel(**transformer)
    (WanVACEPipeline if vace else WanPipeline)(
        tokenizer=letter_tokenizer(),
        text_encoder=UMT5EncoderModel(text),
        transformer=network if dtype == torch.float32 else torch.nn.Module.to(network, dtype),
        vae=AutoencoderKLWan(base_dim=vae_width),
        scheduler=UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0),
    ).save_pretrained(folder)
    write_card(folder, width=width, height=width // 2, **card)
    return folder


def save_sana(folder, full_size=False, **card):
    """A SANA checkpoint: tiny, or with the 1.6B transformer. Its text encoder and VAE are always small."""
    torch.manual_seed(0)
    heads = {"num_attention_heads": 2, "attention_head_dim": 8, "num_cross_attention_heads": 2}
    tiny = {"num_layers": 2, "cross_attention_head_dim": 8, "cross_attention_dim": 16, "sample_size": 4, **heads}
    network = SanaTransformer2DModel(caption_channels=16, **{} if full_size else tiny)
    widths = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8, "num_attention_heads": 2}
    levels = 6 if full_size else 4
    vae = {"block_out_channels": [32] * levels, "layers_per_block": [1] * levels, "qkv_multiscales": [()] * levels}
    SanaPipeline(
        tokenizer=letter_tokenizer(),
        text_encoder=Gemma2Model(Gemma2Config(vocab_size=80, num_hidden_layers=1, num_key_value_heads=2, **widths)),
        transformer=network,
        vae=AutoencoderDC(
            scaling_factor=0.41407, **{f"{half}_{key}": vae[key] for half in ("encoder", "decoder") for key in vae}
        ),
        scheduler=DPMSolverMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0),
    ).save_pretrained(folder)
    write_card(folder, **card)
    return folder


def save_ltx(folder, full_size=False, **card):
    """An LTX-Video checkpoint: tiny, or with the 2B transformer. Its text encoder and VAE are always small."""
    torch.manual_seed(0)
    tiny = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 12, "cross_attention_dim": 24}
    channels, widths, layers = 128 if full_size else 8, (16,) * 4, (1,) * 5
    vae = AutoencoderKLLTXVideo(
        latent_channels=channels,
        block_out_channels=widths,
        decoder_block_out_channels=widths,
        layers_per_block=layers,
        decoder_layers_per_block=layers,
        patch_size=4 if full_size else 1,
        timestep_conditioning=True,
    )
    vae.latents_mean.normal_(), vae.latents_std.uniform_(0.5, 2)
    shifts = {"base_shift": 0.95, "max_shift": 2.05, "base_image_seq_len": 1024, "shift_terminal": 0.1}
    LTXPipeline(
        tokenizer=letter_tokenizer(),
        text_encoder=T5EncoderModel(T5Config(vocab_size=80, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)),
        transformer=LTXVideoTransformer3DModel(channels, channels, caption_channels=16, **{} if full_size else tiny),
        vae=vae,
        scheduler=FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, **shifts),
    ).save_pretrained(folder)
    write_card(folder, **card)
    return folder


def write_card(folder, **card):
    (folder / "world360.json").write_text(json.dumps(card))


def save_small_decoder(path):
    generator = torch.Generator().manual_seed(0)
    tensors = {
        f"decoder.{name}": torch.randn(shape, generator=generator) / np.sqrt(np.prod(shape[1:]) if shape[1:] else 100)
        for name, shape in tensor_shapes().items()
    }
    save_file({name: tensor.half() for name, tensor in tensors.items()}, path)
    return path


def window_of(truth, index=0, overlap=0, around=Label.EMPTY):
    """A window on `truth` [T, H, W, 3], of which a camera that pans a column a frame sees a fifth of the horizon."""
    count, height, width = truth.shape[:3]
    labels = np.full((count, height, width), around, np.uint8)
    for frame, label in enumerate(labels):
        label[height // 3 : -height // 3, (np.arange(width // 5) + 2 * width // 5 + frame) % width] = Label.LIVE
    labels[:overlap] = np.maximum(labels[:overlap], Label.INVENTED)
    return Window(index, np.where(labels[..., None], truth, np.uint8(128)), labels, overlap, [], [])


def stock_result(pipeline, window, noise, steps, guidance):  # -> [1, 3, T, H, W]
    """What `WanVACEPipeline` makes of a window."""
    keep = torch.from_numpy(window.keep)[None, :, None]
    video = video_from_pixels(torch.from_numpy(window.pixels)).transpose(1, 2)
    pipeline.set_progress_bar_config(disable=True)
    frames = pipeline(
        prompt=DEFAULT_PROMPT,
        negative_prompt=WAN_NEGATIVE_PROMPT,
        video=((video * keep + 1) / 2).to(pipeline.device),
        mask=(~keep).to(pipeline.device).float().expand(video.shape),
        height=video.shape[-2],
        width=video.shape[-1],
        num_frames=len(window),
        num_inference_steps=steps,
        guidance_scale=guidance,
        latents=noise,
        output_type="pt",
    ).frames
    return frames.transpose(1, 2) * 2 - 1


@torch.no_grad()
def plain_result(generator, vae, window, noise):  # -> [1, 3, T, H, W]
    """The generator's own parts round `vae`, without rolling, anchoring or colour holding."""
    pixels, keep = (torch.from_numpy(array).to(noise.device) for array in (window.pixels, window.keep))
    denoise = generator.denoiser(Controller(vae)(video_from_pixels(pixels), keep[None]))
    return decoded(vae, sample(denoise, lambda: noise, generator.recipe.sigmas, generator.recipe.solver))


def decoded(vae, latents):
    return torch.cat(list(vae.decode(latents)), 2)


def decibels(a, b):
    """PSNR of videos in [-1, 1]."""
    return 10 * torch.log10(4 / (a.float() - b.float()).square().mean()).item()
