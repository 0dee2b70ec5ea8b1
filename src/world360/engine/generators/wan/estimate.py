"""How long a window will take, from its arithmetic and this device's rate, before anything is downloaded."""

import torch

from world360.engine.diffusion.device import Device, expected_time
from world360.engine.diffusion.models import Checkpoint
from world360.engine.diffusion.tokens import PATCH, plan_tokens
from world360.engine.diffusion.wan_transformer import transformer_operations
from world360.engine.diffusion.wan_vae import FRAMES_PER_LATENT, WanVae
from world360.engine.generators.wan.recipe import Recipe

_ENCODING, _DECODING = 545, 874  # operations for each pixel, over the square of the VAE's `base_dim`


def _window_operations(checkpoint: Checkpoint, recipe: Recipe) -> tuple[float, float]:
    """The floating-point operations of a full window: the transformer's, and the VAE's."""
    (width, height), token = recipe.size, WanVae.scale * PATCH
    grid = checkpoint.card.window // FRAMES_PER_LATENT + 1, height // token, width // token
    plan = plan_tokens(grid, recipe.shortcuts, 1, torch.device("cpu"))
    passes = len(recipe.sigmas) * (2 if recipe.guidance > 1 else 1)
    coding = (_ENCODING + (0 if recipe.small_decoder else _DECODING)) * checkpoint.config("vae")["base_dim"] ** 2
    return (
        passes * transformer_operations(checkpoint.config("transformer"), len(plan.order), plan.keys_each),
        coding * checkpoint.card.window * width * height,
    )


def describe(checkpoint: Checkpoint, recipe: Recipe, device: Device, processes: int, new_frames: int) -> str:
    denoising, coding = _window_operations(checkpoint, recipe)
    time = expected_time(denoising / processes + coding, device)
    return (
        f"{checkpoint.name} at {recipe.size[0]}×{recipe.size[1]}, {len(recipe.sigmas)} steps: "
        f"expect about {time} for each {new_frames / checkpoint.card.fps:.1f} s of video "
        f"on this {device.name}{', after a first window that also compiles' if device.compiles else ''}"
    )
