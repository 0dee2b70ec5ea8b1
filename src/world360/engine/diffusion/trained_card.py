"""What the world360.json of a model from `world360 train` adds to the usual card."""

import math
from typing import Annotated, Literal

import msgspec

from world360.engine.diffusion.models import CARD, Card, Checkpoint
from world360.errors import ModelError
from world360.native.arrays import Size

Conditioning = Literal["sequence", "projected"]
Positive = Annotated[float, msgspec.Meta(gt=0)]


class TrainedCard(Card, frozen=True, kw_only=True):
    generator: str
    conditioning: Conditioning
    frames: Annotated[int, msgspec.Meta(gt=0)]  # of a training clip; 1 for an image model
    circular_latents: bool
    source_share: Positive  # the input's pixels over the panorama's
    shift: Positive
    image_guidance: float

    def source_size(self, aspect: float, token: int) -> Size:
        """The size, in whole tokens of `token` pixels, at which an input of this width over height is read."""
        height = math.sqrt(self.source_share * self.width * self.height / aspect)
        return token * max(1, round(height * aspect / token)), token * max(1, round(height / token))


def read_trained_card(checkpoint: Checkpoint) -> TrainedCard:
    try:
        return msgspec.json.decode((checkpoint.folder / CARD).read_text("utf-8-sig"), type=TrainedCard)
    except (OSError, msgspec.DecodeError) as error:
        cause = f"it has no {CARD}" if isinstance(error, OSError) else f"{CARD}: {error}"
        raise ModelError(f"{checkpoint.name} was not made by `world360 train` ({cause})") from error
