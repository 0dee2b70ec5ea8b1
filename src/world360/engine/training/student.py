"""The model to train, as the recipe describes it, with only what should learn unfrozen."""

import msgspec
import torch
from torch import nn

from world360.engine.diffusion.backbones import Backbone, Flux, Small, Vace
from world360.engine.diffusion.device import Device
from world360.engine.diffusion.models import Checkpoint
from world360.engine.diffusion.small_transformer import SmallConfig, SmallTransformer
from world360.engine.diffusion.trained import Coder, TrainedModel, load_backbone, load_coder
from world360.engine.diffusion.vae import ImageVae
from world360.engine.training.examples import card_for
from world360.engine.training.recipe import Recipe
from world360.errors import InputError, ModelError


def make_student(recipe: Recipe, base: Checkpoint | None, device: Device) -> TrainedModel:
    """The backbone stays on the CPU, so that it can be sharded as it moves."""
    options, projected = recipe.model, recipe.model.conditioning == "projected"
    torch.manual_seed(recipe.run.seed)
    coder = load_coder(base, device, options.circular_latents)
    if options.small:
        shape = msgspec.structs.asdict(options.small)
        config = SmallConfig(**shape, channels=coder.channels, control_channels=projected * coder.control_channels)
        backbone: Backbone = Small(SmallTransformer(config))
    else:
        assert base is not None
        backbone = load_backbone(base, device.dtype if options.lora_rank else torch.float32)
        _fine_tune(backbone, base, coder, recipe)
    generator = "lift"
    if projected and isinstance(backbone, Vace) and options.circular_latents and recipe.data.frames > 1:
        generator = "wan"
    elif projected and isinstance(backbone, Small) and recipe.data.frames == 1:
        generator = "mini"
    model = TrainedModel(backbone.train(), coder, card_for(recipe, recipe.stages[-1].width, generator), device)
    _check_sizes(model, recipe)
    return model


def _fine_tune(backbone: Backbone, base: Checkpoint, coder: Coder, recipe: Recipe) -> None:
    network, rank, projected = backbone.network, recipe.model.lora_rank, recipe.model.conditioning == "projected"
    network.requires_grad_(not rank)
    if rank:
        from peft import LoraConfig, inject_adapter_in_model

        inside = {layer for block in backbone.blocks for layer in block.modules() if isinstance(layer, nn.Linear)}
        names = [name for name, layer in network.named_modules() if layer in inside]
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=names), network)
    if isinstance(backbone, Small):
        if projected != bool(network.config.control_channels):
            raise ModelError(f"{base.name} was not made for {recipe.model.conditioning} conditioning")
        return
    if not isinstance(backbone, Vace):
        _fit_input(backbone, base, coder.channels + projected * coder.control_channels, coder.channels)
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
    if recipe.run.recompute:
        network.enable_gradient_checkpointing()


def _fit_input(backbone: Backbone, base: Checkpoint, channels: int, plain_channels: int) -> None:
    """Give the first layer room for the projected input. The new weights are zero, so the model starts unchanged."""
    network, flux = backbone.network, isinstance(backbone, Flux)
    layer, each = (network.x_embedder, backbone.patch**2) if flux else (network.patch_embedding, 1)
    has, needs = layer.weight.shape[1], channels * each
    if has not in (needs, plain_channels * each):
        raise ModelError(f"{base.name} takes {has} input channels, not {needs}; use a model that starts from text")
    if has < needs:
        room = layer.weight.new_zeros(len(layer.weight), needs - has, *layer.weight.shape[2:])
        layer.weight = nn.Parameter(torch.cat([layer.weight, room], 1))
        network.register_to_config(in_channels=needs, out_channels=has)
    if channels > plain_channels:
        layer.requires_grad_(True)


def _check_sizes(model: TrainedModel, recipe: Recipe) -> None:
    frames, stride = recipe.data.frames, model.coder.stride
    if frames > 1 and isinstance(model.coder.views, ImageVae):
        raise InputError(f"{recipe.model.base} makes pictures, so data.frames must be 1, not {frames}")
    if (frames - 1) % stride:
        raise InputError(f"data.frames must be one more than a multiple of {stride} for this VAE, not {frames}")
    for stage in recipe.stages:
        if stage.width % (2 * model.token):
            raise InputError(f"a stage's width must be a multiple of {2 * model.token} here, not {stage.width}")
