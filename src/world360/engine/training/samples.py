"""Pictures of how far a model has come."""

from dataclasses import replace
from functools import partial

import cv2
import msgspec
import numpy as np
import torch

from world360.engine.diffusion.trained import TrainedModel
from world360.engine.diffusion.trained_text import batch_of
from world360.engine.diffusion.vae import pixels_from_video
from world360.engine.training.examples import Batch, Examples
from world360.engine.training.learner import condition_of
from world360.engine.training.recipe import Augment
from world360.native.arrays import Image

_PIXELS = 2**20  # of the panoramas on one sheet, unless a single one has more
_MOST_ROWS = 8
_LEAST_HEIGHT = 128


@torch.no_grad()
def sample_sheet(model: TrainedModel, examples: Examples, step: int) -> Image:
    """Rows of input, result and truth, at the middle frame, for the first examples of the step's stage."""
    recipe, card, where = examples.recipe, model.card, model.device.where
    first = next(each for each in np.cumsum([0, *(s.steps for s in recipe.stages)])[::-1] if each <= step)
    count = int(np.clip(_PIXELS // (card.width * card.height * card.frames), 1, _MOST_ROWS))
    captioned = replace(examples, recipe=msgspec.structs.replace(recipe, augment=Augment(drop_text=0)))
    no_text, rows = batch_of([examples.library.text("")], where), []
    for slot in range(count):
        batch = captioned[int(first), range(slot, slot + 1)]
        denoise = model.guided(
            partial(condition_of, model, batch), batch_of(list(batch.texts), where) or no_text, no_text
        )
        noise = torch.randn(model.latent_shape(card.frames), generator=torch.Generator().manual_seed(slot))
        video = torch.cat([piece.cpu() for piece in model.coder.panoramas.decode(model.sample(denoise, noise))], 2)
        rows.append(_row(batch, pixels_from_video(video), card.frames // 2))
    zoom = -(-_LEAST_HEIGHT // card.height)
    return cv2.resize(np.vstack(rows), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)


def _row(batch: Batch, result: Image, frame: int) -> Image:
    truth = batch.panoramas[0, frame].numpy()
    if batch.sources is not None:
        source = batch.sources[0, frame].numpy()
        given = cv2.resize(source, (len(truth) * source.shape[1] // len(source), len(truth)))
    else:
        assert batch.seen is not None
        given = np.where(batch.seen[0, frame].numpy()[..., None], truth, np.uint8(128))
    return np.hstack([given, result[frame], truth])
