"""Writing the trained model as a folder that `--model` loads."""

import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from world360.engine.diffusion.backbones import Small
from world360.engine.diffusion.cards import CARD
from world360.engine.diffusion.models import Checkpoint
from world360.engine.diffusion.small_transformer import SMALL
from world360.engine.diffusion.trained import WEIGHTS_FILE, TrainedModel
from world360.errors import OutputError, first_line
from world360.files import replacing

_DOWN, _UP, _BASE = ".lora_A.default.weight", ".lora_B.default.weight", ".base_layer."


def write_model(
    folder: Path, model: TrainedModel, tensors: Iterable[tuple[str, Tensor]], base: Checkpoint | None
) -> None:
    """Diffusers' layout, whole: a LoRA is merged, and the base's other parts are linked or copied."""
    weights = {name: tensor.cpu().contiguous() for name, tensor in tensors}
    network, small = model.backbone.network, isinstance(model.backbone, Small)
    (folder / "transformer").mkdir(parents=True, exist_ok=True)
    if adapter := _merge_lora(weights):
        save_tensors(adapter, folder / "lora.safetensors")
    weights = {name: each.half() for name, each in weights.items()} if small else weights
    save_tensors(weights, folder / WEIGHTS_FILE)
    _write(folder / "transformer" / "config.json", network.config if small else json.loads(network.to_json_string()))

    index = json.loads((base.folder / "model_index.json").read_bytes()) if base else {}
    if small:
        index = {"transformer": ["world360", SMALL]} | {part: index[part] for part in index.keys() & {"vae"}}
    for part in index.keys() - {"transformer"}:
        if base and (source := base.fetch_weights() / part).is_dir():
            shutil.copytree(source, folder / part, copy_function=_link_or_copy, dirs_exist_ok=True)
            (folder / part).chmod(0o755)  # the base may be read-only
    _write(folder / CARD, model.card)
    _write(folder / "model_index.json", index)


def _merge_lora(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Fold the factors into their layers, and return them under the names that `load_lora_weights` reads."""
    adapter: dict[str, Tensor] = {}
    for layer in [name.removesuffix(_DOWN) for name in weights if name.endswith(_DOWN)]:
        down, up, plain = weights.pop(layer + _DOWN), weights.pop(layer + _UP), weights[f"{layer}{_BASE}weight"]
        weights[f"{layer}{_BASE}weight"] = (plain.float() + up @ down).to(plain.dtype)
        adapter |= {f"transformer.{layer}.lora_A.weight": down, f"transformer.{layer}.lora_B.weight": up}
    for name in [name for name in weights if _BASE in name]:
        weights[name.replace(_BASE, ".")] = weights.pop(name)
    return adapter


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    """Safetensors writes under a random name, so it is given a folder that the next try clears."""
    partial = path.with_name(f".partial-{path.name}") / path.name
    try:
        partial.parent.mkdir(exist_ok=True)
        save_file(tensors, partial, {"format": "pt"})
        partial.chmod(path.parent.stat().st_mode & 0o666)  # safetensors leaves it readable by its owner alone
        partial.replace(path)
    except SafetensorError as error:
        raise OutputError(f"{path}: cannot be written ({first_line(error)})") from error
    finally:
        shutil.rmtree(partial.parent, ignore_errors=True)


def _write(path: Path, value: object) -> None:
    with replacing(path) as partial:
        partial.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def _link_or_copy(source: str, target: str) -> None:
    if not Path(target).exists():
        with replacing(Path(target)) as partial:
            try:
                os.link(Path(source).resolve(), partial)
            except OSError:  # another disk
                shutil.copyfile(source, partial)
