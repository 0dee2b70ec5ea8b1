"""The contents of a model's world360.json."""

import math
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from world360.engine.diffusion import hub
from world360.engine.generators.base import WINDOW_FRAMES
from world360.errors import ModelError
from world360.native.arrays import Size

CARD = "world360.json"

Conditioning = Literal["sequence", "projected"]
_Side = Annotated[int, msgspec.Meta(gt=0, le=8192, multiple_of=16)]
_Count = Annotated[int, msgspec.Meta(gt=0)]
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]  # the bounds keep out NaN and Infinity
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class File(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Extra weights, in a hub repository or else relative to the model's folder."""

    file: str
    repository: str | None = None
    revision: str | None = None

    def fetch(self, folder: Path) -> Path:
        try:
            path = (hub.fetch(self.repository, (self.file,), self.revision) if self.repository else folder) / self.file
        except ModelError as error:
            raise ModelError(
                f"{self.file} could not be had from {self.repository}; check the connection and the disk, "
                f"or put it in the model's folder and list it in {CARD}"
            ) from error
        if not path.is_file():
            raise ModelError(f"{path} is missing; restore it, or take it out of the model's {CARD}")
        return path


class Adapter(File, frozen=True):
    """A LoRA. A `panorama` one gets latitude-warped noise; a `few-step` one gets fresh noise between its steps."""

    role: Literal["panorama", "few-step", "other"] = "other"
    scale: Annotated[float, msgspec.Meta(ge=-100, le=100)] = 1.0


class Card(msgspec.Struct, frozen=True):
    """How a model wants to be run."""

    width: _Side = 1024
    height: _Side = 512
    fps: _Positive = 16.0
    frames: _Count = WINDOW_FRAMES  # of the clips that it knows; 1 for an image model
    adapters: tuple[str | Adapter, ...] = ()  # a string is a key of ADAPTERS, or else a file
    steps: _Count | None = None  # of the default preset
    guidance: _Amount | None = None
    shift: _Positive | None = None  # of the noise levels, if not its scheduler's
    circular: Literal["exact", "padded"] = "exact"  # how the VAE joins the sides
    view: _Side | None = None  # the side of `sphere`'s views, in pixels
    generator: str | None = None  # what `--model` alone runs, if not the usual one for its class
    small_decoder: File | None = None  # TAEHV weights, for the real-time preset

    @property
    def window(self) -> int:
        """The most frames that it is asked for at once."""
        return min(self.frames, WINDOW_FRAMES) if self.frames > 1 else WINDOW_FRAMES

    @property
    def overlap(self) -> int:
        """Of each window with the one before: 9 frames, or fewer whole latents where that would be over half."""
        return min(9, 1 + (self.window // 2 - 1) // 4 * 4)


class TrainedCard(Card, frozen=True, kw_only=True):
    """What `world360 train` adds."""

    generator: str
    conditioning: Conditioning
    circular_latents: bool
    source_share: _Positive  # the input's pixels over the panorama's
    shift: _Positive
    image_guidance: _Amount

    def source_size(self, aspect: float, token: int) -> Size:
        """The size, in whole tokens of `token` pixels, at which an input of this width over height is read."""
        height = math.sqrt(self.source_share * self.width * self.height / aspect)
        return token * max(1, round(height * aspect / token)), token * max(1, round(height / token))
