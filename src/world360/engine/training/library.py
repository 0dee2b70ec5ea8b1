"""The prepared training data: clips, their captions' embeddings, and tracked trajectories."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from safetensors.torch import load_file

from world360.engine.diffusion.backbones import Text
from world360.engine.media import open_source
from world360.errors import InputError
from world360.native.arrays import Floats, Image

_KEPT_BYTES = 2**28  # of decoded clips, in each loader process


class Clip(msgspec.Struct, frozen=True):
    file: str  # in the library's folder
    frames: int  # 1 for a photo
    caption: str = ""


@dataclass
class Library:
    folder: Path
    clips: Sequence[Clip]
    trajectories: Sequence[Floats] = ()  # [N, 3, 3] each
    texts: Path | None = None  # the folder of embeddings, if the model reads captions
    _kept: dict[str, list[Image]] = field(default_factory=dict)
    _kept_bytes: int = 0

    def frames(self, clip: Clip) -> list[Image]:
        if clip.file in self._kept:
            return self._kept[clip.file]
        frames = [frame.image for frame in open_source(self.folder / clip.file).frames()]
        if len(frames) != clip.frames:
            raise InputError(f"{self.folder / clip.file}: has {len(frames)} of its {clip.frames} frames")
        if self._kept_bytes + (size := len(frames) * frames[0].nbytes) <= _KEPT_BYTES:
            self._kept[clip.file], self._kept_bytes = frames, self._kept_bytes + size
        return frames

    def text(self, caption: str) -> Text:
        return load_file(self.texts / f"{digest(caption)}.safetensors") if self.texts else {}


def digest(*values: object) -> str:
    """A file name that stands for these values."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:20]
