"""The pretrained networks that scores are computed with."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor

from world360.engine.diffusion.device import choose_device
from world360.engine.diffusion.hub import fetch
from world360.errors import ModelError, first_line
from world360.native.arrays import Image
from world360.native.resize import resize

_FILES = ("*.json", "*.txt", "*.model", "*.safetensors")
_BATCH = 16


def _fetched(repository: str) -> Path:
    """Many repositories hold their weights in both formats, and older ones, such as CLIP's, only as a pickle."""
    folder = fetch(repository, _FILES)
    return folder if any(folder.glob("*.safetensors")) else fetch(repository, ("pytorch_model*.bin",))


class _Network:
    def __init__(self, name: str) -> None:
        is_folder = Path(name).is_dir()
        self.name = Path(name).resolve().name if is_folder else name
        self._folder, self._where = Path(name) if is_folder else _fetched(name), choose_device().where
        self._processor = self._load(transformers.AutoImageProcessor)
        self._model = self._load(transformers.AutoModel, dtype=torch.float32).eval()
        blank = self._processor(images=np.zeros((64, 64, 3), np.uint8), return_tensors="pt").pixel_values
        self.side: int = blank.shape[-1]

    def _load(self, kind: Any, **options: Any) -> Any:
        transformers.logging.disable_progress_bar()
        try:
            return kind.from_pretrained(self._folder, **options)
        except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
            cause = first_line(error)
            raise ModelError(f"{self.name} cannot be loaded as a transformers image model: {cause}") from error

    def _pixels(self, pictures: Sequence[Image]) -> Tensor:
        """Each picture whole, squeezed to the network's square."""
        squares = [resize(picture, (self.side, self.side)) for picture in pictures]
        batch = self._processor(images=squares, do_resize=False, do_center_crop=False, return_tensors="pt")
        return batch.pixel_values.to(self._where)

    def _run(self, network: Any, **inputs: Tensor) -> Any:
        try:
            with torch.no_grad():
                return network.to(self._where)(**inputs)
        finally:
            network.cpu()  # the generator needs the GPU's memory


class Features(_Network):
    """Any transformers image encoder: DINOv2, a ViT, a ResNet, or the picture half of CLIP."""

    def whole(self, pictures: Sequence[Image]) -> Tensor:  # [N, C]
        return torch.cat([pooled for pooled, _ in self._outputs(pictures)])

    def distance(self, first: Sequence[Image], second: Sequence[Image]) -> float:
        """The mean cosine distance between the features of pairs of pictures, place by place."""
        places = torch.cat([places for _, places in self._outputs(list(chain(first, second)))])
        return float(1 - torch.cosine_similarity(places[: len(first)], places[len(first) :], dim=-1).mean())

    def _outputs(self, pictures: Sequence[Image]) -> list[tuple[Tensor, Tensor]]:  # [B, C], [B, places, C]
        encoder, outputs = getattr(self._model, "vision_model", self._model), []
        for start in range(0, len(pictures), _BATCH):
            output = self._run(encoder, pixel_values=self._pixels(pictures[start : start + _BATCH]))
            hidden = output.last_hidden_state.cpu()
            places = hidden.flatten(2).mT if hidden.ndim == 4 else hidden
            if projection := getattr(self._model, "visual_projection", None):  # CLIP's own embedding
                whole = self._run(projection, input=output.pooler_output).cpu()
            else:
                whole = places.mean(dim=1) if hidden.ndim == 4 else places[:, 0]
            outputs.append((whole, places))
        return outputs


class TextJudge(_Network):
    """CLIP, or a model like it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if not hasattr(self._model, "text_model"):
            raise ModelError(f"{self.name} reads no text; text alignment needs a model such as CLIP")
        self._tokenizer = self._load(transformers.AutoTokenizer)

    def alignment(self, pictures: Sequence[Image], caption: str) -> float:
        """100 times the cosine between picture and caption, and at least 0, averaged over the pictures."""
        length = self._model.config.text_config.max_position_embeddings
        text = self._tokenizer(caption, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        output = self._run(self._model, pixel_values=self._pixels(pictures), input_ids=text.input_ids.to(self._where))
        return float(100 * torch.cosine_similarity(output.image_embeds, output.text_embeds).clamp(min=0).mean())
