"""Drawing training examples from the prepared clips: augmentation, the input's camera, and condition dropout."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from world360.engine.diffusion.backbones import Text
from world360.engine.diffusion.cards import TrainedCard
from world360.engine.training.library import Clip, Library
from world360.engine.training.recipe import Recipe
from world360.engine.training.trajectories import draw_trajectory
from world360.errors import InputError
from world360.native.arrays import Floats, Image, Mask, Size
from world360.native.camera import Camera, focal_from_fov, rotation_from_angles
from world360.native.remap import erp_to_perspective, resize_erp

log = logging.getLogger(__name__)

_REMEMBERED_VIEWS = 8
_ORDER, _ASPECT, _EXAMPLE = range(3)  # separate streams of random numbers
_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class Batch:
    panoramas: Tensor  # uint8 [B, T, H, W, 3]
    sources: Tensor | None  # uint8 [B, T, h, w, 3], for sequence conditioning
    seen: Tensor | None  # bool [B, T, H, W], where the input looks; only if the conditioning or the loss needs it
    shown: Tensor  # bool [B], false where the picture is dropped
    texts: Sequence[Text]
    sigmas: Tensor  # [B]
    noise_seeds: Sequence[int]


@dataclass(frozen=True)
class Examples:
    """`examples[step, slots]` is those places of that step's batch, whichever process asks, and whenever."""

    library: Library
    recipe: Recipe
    token: int  # pixels along the side of one
    any_yaw: bool = False  # projected input lies wherever the camera looks, unless the generator turns to face it

    def __getitem__(self, key: tuple[int, range]) -> Batch:
        step, slots = key
        stage, before = self.recipe.stage_at(step)
        card, seed = card_for(self.recipe, stage.width), self.recipe.run.seed
        aspect = np.random.default_rng([seed, _ASPECT, step]).choice(self.recipe.cameras.aspects)
        drawn = (self._draw(before + slot, card, aspect) for slot in slots)
        panoramas, sources, seen, shown, texts, sigmas, seeds = zip(*drawn, strict=True)

        def stacked(arrays: Sequence[np.ndarray | None]) -> Tensor | None:
            return None if arrays[0] is None else torch.from_numpy(np.array(arrays))

        pixels = torch.from_numpy(np.array(panoramas))
        return Batch(pixels, stacked(sources), stacked(seen), torch.tensor(shown), texts, torch.tensor(sigmas), seeds)

    def _draw(self, number: int, card: TrainedCard, aspect: float) -> tuple:
        recipe, augment, size = self.recipe, self.recipe.augment, (card.width, card.height)
        random = np.random.default_rng([recipe.run.seed, _EXAMPLE, number])
        clip, frames = self._scene(number, random)
        frames = [np.roll(frame, turn, 1) for turn in [random.integers(frames[0].shape[1])] for frame in frames]
        count, projected = recipe.data.frames, card.conditioning == "projected"
        remembers = projected and random.random() < augment.remembered
        views = max(count, _REMEMBERED_VIEWS) if remembers else count
        rotations = draw_trajectory(recipe.cameras, self.library.trajectories, views, random)
        if projected and self.any_yaw:
            rotations = rotation_from_angles(random.uniform(0, 360)) @ rotations
        fov, recolour = random.uniform(*recipe.cameras.fov), _Recolouring.draw(augment.colour, random)

        panoramas = np.broadcast_to([recolour(_at_size(frame, size)) for frame in frames], (count, *size[::-1], 3))
        sources = seen = None
        if not projected:
            view = card.source_size(aspect, self.token)
            aspect, filmed = view[0] / view[1], zip(frames * (count // len(frames)), rotations, strict=True)
            sources = np.array([recolour(erp_to_perspective(frame, turn, fov, view)) for frame, turn in filmed])
        if projected or recipe.objective.seen_weight != 1:
            seen = np.array([seen_by(rotation, fov, aspect, size) for rotation in rotations])
            if remembers:
                seen = np.repeat(seen.any(axis=0, keepdims=True), count, axis=0)
            if projected and count > 1 and random.random() < augment.overlap:
                seen[: card.overlap] = True
        text = self.library.text(clip.caption if random.random() >= augment.drop_text else "")
        odds = recipe.objective.shift * np.exp(random.normal())  # of noise against signal
        shown, sigma = random.random() >= augment.drop_picture, float(odds / (1 + odds))
        return panoramas, sources, seen, shown, text, sigma, int(random.integers(2**62))

    def _scene(self, number: int, random: np.random.Generator) -> tuple[Clip, Sequence[Image]]:
        augment = self.recipe.augment
        clip, frames = self._read(number)
        if random.random() < augment.swap_ground:
            _, others = self._read(int(random.integers(len(self.library.clips))))
            height, width = frames[0].shape[:2]
            ground = np.roll(_at_size(others[0], (width, height))[height // 2 :], random.integers(width), 1)
            frames = [np.vstack([frame[: height // 2], ground]) for frame in frames]
        if random.random() < augment.mirror:
            frames = [cv2.flip(frame, 1) for frame in frames]
        if augment.light:
            contrast, exposure, tilt = augment.light * random.normal([0.3, 0, 0], [0.25, 0.6, 0.5])
            frames = [_relit(frame, np.exp(contrast), exposure, tilt) for frame in frames]
        return clip, frames

    def _read(self, number: int) -> tuple[Clip, Sequence[Image]]:
        """Each clip comes once an epoch. One that has become unreadable gives way to the next."""
        clips = self.library.clips
        epoch, place = divmod(number, len(clips))
        order = _shuffled(len(clips), self.recipe.run.seed, epoch)
        for attempt in range(len(clips)):
            clip = clips[order[(place + attempt) % len(clips)]]
            try:
                return clip, self.library.frames(clip)
            except InputError as error:
                _warn_once(f"Skipped {error}")
        raise InputError(f"{self.library.folder}: no prepared clip can be read; delete this folder and run again")


def card_for(recipe: Recipe, width: int, generator: str = "lift") -> TrainedCard:
    sampling = recipe.sampling
    return TrainedCard(
        generator=generator,
        width=width,
        height=width // 2,
        fps=recipe.data.fps,
        frames=recipe.data.frames,
        conditioning=recipe.model.conditioning,
        circular_latents=recipe.model.circular_latents,
        source_share=recipe.cameras.source_share,
        steps=sampling.steps,
        shift=sampling.shift,
        guidance=sampling.text_guidance,
        image_guidance=sampling.image_guidance,
    )


def seen_by(world_from_camera: Floats, fov_x: float, aspect: float, size: Size) -> Mask:
    """The pixels of a panorama that a pinhole sees."""
    x, y, z = world_from_camera.T.astype(np.float32) @ _rays(size)
    reach = z / np.float32(focal_from_fov(fov_x, 2))
    return ((np.abs(x) <= reach) & (np.abs(y) * np.float32(aspect) <= reach)).reshape(size[::-1])


@dataclass(frozen=True)
class _Recolouring:
    matrix: Floats | None = None  # [3, 3]
    curve: Image | None = None  # [256]

    @staticmethod
    def draw(strength: float, random: np.random.Generator) -> "_Recolouring":
        if not strength:
            return _Recolouring()
        exposure, saturation, gamma, *balance = np.exp(strength * random.normal(0, [0.25, 0.35, 0.25, 0.1, 0.05, 0.1]))
        matrix = exposure * np.diag(balance) @ (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        return _Recolouring(matrix, np.round(255 * (np.arange(256) / 255) ** gamma).astype(np.uint8))

    def __call__(self, image: Image) -> Image:
        return image if self.matrix is None else cv2.LUT(cv2.transform(image, self.matrix), self.curve)


@lru_cache(maxsize=2)
def _rays(size: Size) -> Floats:  # [3, H * W]
    return np.ascontiguousarray(Camera(*size).rays().reshape(-1, 3).T, np.float32)


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(count)


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _relit(panorama: Image, contrast: float, exposure: float, tilt: float) -> Image:
    """An S-curve on the tones, shifted by `exposure`, and by `tilt` more below the horizon than above it."""
    tones = (panorama + np.float32(0.5)) / 256
    shifts = exposure + tilt * np.tanh(np.linspace(-8, 8, len(panorama)))
    odds = (tones / (1 - tones)) ** np.float32(contrast) * np.exp(shifts, dtype=np.float32)[:, None, None]
    return (255 * odds / (1 + odds) + 0.5).astype(np.uint8)


def _at_size(panorama: Image, size: Size) -> Image:
    return panorama if panorama.shape[1::-1] == size else resize_erp(panorama, size)
