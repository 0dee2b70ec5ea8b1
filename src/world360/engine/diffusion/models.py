"""Finding a checkpoint, and learning what it is, before any weights are read."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from world360.engine.diffusion import hub
from world360.engine.diffusion.cards import CARD, Adapter, Card, File, TrainedCard
from world360.engine.settings import GENERATORS
from world360.errors import ModelError

log = logging.getLogger(__name__)

DEFAULT_MODEL = "Wan-AI/Wan2.1-VACE-1.3B-diffusers"
VACE, WAN = "WanVACETransformer3DModel", "WanTransformer3DModel"
SANA, LTX = "SanaTransformer2DModel", "LTXVideoTransformer3DModel"
DESCRIPTIONS = ("model_index.json", CARD, "*/config.json", "scheduler/*")
WEIGHTS = ("transformer/*", "vae/*", "text_encoder*/*", "tokenizer*/*")

_BY_CLASS = {VACE: "wan", WAN: "sphere", SANA: "sphere", LTX: "sphere"}  # by the transformer's class

_T = TypeVar("_T")


ADAPTERS = {  # both were trained on the 1.3B model, whose blocks VACE 1.3B shares
    "panowan": Adapter("latest-lora.ckpt", "YOUSIKI/PanoWan", role="panorama"),
    "self-forcing": Adapter(
        "LoRAs/Wan2_1_self_forcing_1_3B/Wan2_1_self_forcing_dmd_1_3B_lora_rank_32_fp16.safetensors",
        "Kijai/WanVideo_comfy",
        "b04f12a71005567610c4565c3ac5e5ee93824eef",
        role="few-step",
    ),
}
_TAEHV = File("taew2_1.safetensors", "Kijai/WanVideo_comfy")

# By class, layers and heads, so that a local copy is recognised too. PanoWan was trained at 896×448.
PUBLISHED = {
    (VACE, 30, 12): Card(896, 448, adapters=("panowan", "self-forcing"), small_decoder=_TAEHV),
    (VACE, 40, 40): Card(small_decoder=_TAEHV),
    (WAN, 30, 12): Card(adapters=("self-forcing",)),
    (LTX, 28, 32): Card(fps=25.0),
}


@dataclass(frozen=True)
class Checkpoint:
    """A model in diffusers' folder layout. One from the hub has only its descriptions until `fetch_weights`."""

    name: str
    folder: Path
    kind: str  # the transformer's class
    card: Card
    from_hub: bool

    def config(self, part: str) -> dict[str, Any]:
        return _read(self.folder / part / ("scheduler_config.json" if part == "scheduler" else "config.json"), dict)

    @property
    def adapters(self) -> tuple[Adapter, ...]:
        return tuple(
            ADAPTERS.get(entry, Adapter(entry)) if isinstance(entry, str) else entry for entry in self.card.adapters
        )

    def fetch_weights(self) -> Path:
        return hub.fetch(self.name, WEIGHTS) if self.from_hub else self.folder


def find_checkpoint(model: str) -> Checkpoint:
    """Read the descriptions of a folder or a hub id."""
    folder = Path(model).expanduser()
    from_hub = not folder.exists() and model.count("/") == 1 and model[0] not in "./~"
    if from_hub:
        folder = hub.fetch(model, DESCRIPTIONS)
    if not (folder / "model_index.json").is_file():
        problem = "has no model_index.json" if from_hub or folder.exists() else "does not exist"
        raise ModelError(f"{model} {problem}; name a folder or hub id in diffusers' layout, such as {DEFAULT_MODEL}")
    index = _read(folder / "model_index.json", dict)
    match index.get("transformer"), index.get("transformer_2"):
        case [_, str(kind)], None | [_, None]:
            config = _read(folder / "transformer" / "config.json", dict)
        case _:
            raise ModelError(
                f"{model} is a {index.get('_class_name')}, which does not have exactly one transformer; "
                f"use a model such as {DEFAULT_MODEL}"
            )
    if kind in (WAN, VACE) and _read(folder / "vae" / "config.json", dict).get("is_residual"):
        raise ModelError(f"{model} has Wan 2.2's VAE; use a Wan 2.1 model")
    if (folder / CARD).is_file():
        card = _read_card(folder / CARD)
    else:
        card = PUBLISHED.get((kind, config.get("num_layers", 0), config.get("num_attention_heads", 0)), Card())
    return Checkpoint(model, folder.resolve(), kind, card, from_hub)


def generator_for(model: str) -> str:
    """The name of the generator that fits a checkpoint."""
    checkpoint = find_checkpoint(model)
    kind, named = checkpoint.kind, checkpoint.card.generator
    if named is not None:
        if named not in GENERATORS:
            raise ModelError(
                f"{checkpoint.folder / CARD}: generator must be one of {', '.join(GENERATORS)}, not {named!r}"
            )
        return named
    if kind not in _BY_CLASS:
        raise ModelError(f"{model} holds a {kind}, which no generator runs; they take {', '.join(_BY_CLASS)}")
    return _BY_CLASS[kind]


def read_trained_card(checkpoint: Checkpoint) -> TrainedCard:
    if not isinstance(checkpoint.card, TrainedCard):
        raise ModelError(f"{checkpoint.name} was not made by `world360 train`: no {CARD} names its conditioning")
    return checkpoint.card


def _read_card(path: Path) -> Card:
    keys = _read(path, dict).keys()
    card = _read(path, TrainedCard if "conditioning" in keys else Card)
    if unknown := sorted(keys - card.__struct_fields__):
        log.warning("%s: %s is ignored; the keys are %s", path, ", ".join(unknown), ", ".join(card.__struct_fields__))
    if card.width != 2 * card.height:
        raise ModelError(f"{path}: width must be twice the height, not {card.width}×{card.height}")
    return card


def _read(path: Path, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)  # diffusers writes -Infinity, as `json` does
    except OSError as error:
        raise ModelError(f"{path} cannot be read ({error.strerror}); download the model again") from error
    except ValueError as error:
        raise ModelError(f"{path} is not valid: {str(error).replace('`$.', '`')}") from error
