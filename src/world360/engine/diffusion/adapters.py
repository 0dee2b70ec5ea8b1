"""Merging LoRA files with Wan's original key names into diffusers' transformer. Every tensor lands, or none does."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from world360.engine.diffusion.loading import load_tensors
from world360.errors import ModelError

_KEY = re.compile(
    r"(?:diffusion_model\.)?(?P<layer>.+?)\."
    r"(?:lora_(?P<factor>A|B|down|up)(?:\.default)?\.weight|(?P<extra>alpha|diff|diff_b|diff_m))"
)
_RENAMES = (  # from Wan's layer names to diffusers', in order
    (r"^(text|time)_embedding\.0$", r"condition_embedder.\1_embedder.linear_1"),
    (r"^(text|time)_embedding\.2$", r"condition_embedder.\1_embedder.linear_2"),
    (r"^time_projection\.1$", "condition_embedder.time_proj"),
    (r"^head\.head$", "proj_out"),
    (r"^head(\.|$)", ""),
    (r"\.self_attn\.", ".attn1."),
    (r"\.cross_attn\.", ".attn2."),
    (r"\.([qkv])$", r".to_\1"),
    (r"\.o$", ".to_out.0"),
    (r"\.ffn\.0$", ".ffn.net.0.proj"),
    (r"\.ffn\.2$", ".ffn.net.2"),
    (r"\.norm3$", ".norm2"),
    (r"\.before_proj$", ".proj_in"),
    (r"\.after_proj$", ".proj_out"),
)
_PARAMETERS = {"diff": "weight", "diff_b": "bias", "diff_m": "scale_shift_table"}

_Change = tuple[float, Tensor, Tensor | None]  # scale * first @ second, or scale * first alone


@torch.no_grad()
def merge_adapters(model: nn.Module, files: Sequence[tuple[Path, float]]) -> None:
    """Add each file's changes, times its scale, to the weights. They are summed in float32 and rounded once."""
    parameters = dict(model.named_parameters())
    changes: dict[str, list[_Change]] = defaultdict(list)
    for path, scale in files:
        for name, (own_scale, first, second) in _read_changes(path, parameters):
            changes[name].append((scale * own_scale, first, second))
    for name, parts in changes.items():
        merged = parameters[name].to(torch.float32, copy=True)
        for scale, first, second in parts:
            change = first.float() if second is None else first.float().flatten(1) @ second.float().flatten(1)
            merged.add_(change.reshape(merged.shape), alpha=scale)
        parameters[name].data = merged.to(parameters[name].dtype)


def _read_changes(path: Path, parameters: dict[str, nn.Parameter]) -> Iterator[tuple[str, _Change]]:
    def refuse(key: str, problem: str) -> ModelError:
        return ModelError(f"{path}: {key} {problem}; use an adapter that was made for this model")

    tensors = load_tensors(path)
    if not tensors:
        raise refuse("the file", "holds no tensors")
    factors: dict[str, dict[str, str]] = defaultdict(dict)  # by weight, the keys of "down", "up" and "alpha"
    for key, tensor in tensors.items():
        if not (match := _KEY.fullmatch(key)):
            raise refuse(key, "is not a LoRA key")
        layer, part = match["layer"], match["extra"] or {"A": "down", "B": "up"}.get(match["factor"], match["factor"])
        if layer.endswith(".modulation") and part == "diff":
            layer, part = layer.removesuffix(".modulation"), "diff_m"
        for pattern, replacement in _RENAMES:
            layer = re.sub(pattern, replacement, layer)
        name = f"{layer}.{_PARAMETERS.get(part, 'weight')}".lstrip(".")
        if name not in parameters:
            raise refuse(key, "matches no layer")
        if not tensor.isfinite().all():
            raise refuse(key, "holds values that are not finite")
        if part not in _PARAMETERS:
            if factors[name].setdefault(part, key) != key:
                raise refuse(key, f"repeats {factors[name][part]}")
        elif tensor.squeeze().shape == parameters[name].squeeze().shape:
            yield name, (1.0, tensor, None)
        else:
            raise refuse(key, f"is {list(tensor.shape)}, but its layer is {list(parameters[name].shape)}")
    for name, keys in factors.items():
        if not {"down", "up"} <= keys.keys():
            raise refuse(next(iter(keys.values())), "lacks its other half")
        up, down, weight = tensors[keys["up"]], tensors[keys["down"]], parameters[name]
        if down.ndim < 2 or down[0].numel() != weight[0].numel():
            raise refuse(keys["down"], f"is {list(down.shape)}, but its layer is {list(weight.shape)}")
        if up.shape[:2] != (len(weight), len(down)):
            raise refuse(keys["up"], f"is {list(up.shape)}, but should be {[len(weight), len(down)]}")
        yield name, (tensors[keys["alpha"]].item() / len(down) if "alpha" in keys else 1.0, up, down)
