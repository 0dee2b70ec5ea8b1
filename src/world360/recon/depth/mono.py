"""Depth of one panorama from a monocular model, fused over overlapping cube faces."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from world360.native.arrays import Floats, Image
from world360.native.camera import CUBE_ROTATIONS, Camera
from world360.native.remap import erp_to_perspective, perspective_to_erp

MODEL = "depth-anything/Depth-Anything-V2-Small-hf"
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")

_FACE_FOV, _FACE_SIDE = 110.0, 518
_SIZE = (1024, 512)
_FARTHEST = 100.0  # times the median distance; anything beyond is sky

Predictor = Callable[[Image], Floats]
"""A square picture to its inverse depth along the axis, [h, w], up to an unknown gain and offset."""


def cached_model() -> Path | None:
    """The model's folder, if it has been downloaded. Loads neither torch nor transformers, and asks no server."""
    from huggingface_hub import try_to_load_from_cache

    found = [try_to_load_from_cache(MODEL, name) for name in _FILES]
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None


def download_model() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=list(_FILES)))


@cache
def load_predictor(folder: Path) -> Predictor:
    import torch
    from transformers import AutoModelForDepthEstimation, DPTImageProcessorPil

    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"
    processor = DPTImageProcessorPil.from_pretrained(folder)
    model = AutoModelForDepthEstimation.from_pretrained(folder).eval()

    def predict(picture: Image) -> Floats:
        pixels = processor(images=picture, return_tensors="pt").pixel_values
        try:
            with torch.no_grad():
                return model.to(device)(pixels.to(device)).predicted_depth[0].float().cpu().numpy()
        finally:
            model.cpu()  # the generator and the trainer need the GPU's memory

    return predict


def fused_depth(panorama: Image, predict: Predictor) -> Floats:
    """Distance along each ray, [512, 1024], in units of its median; inf for sky."""
    rays = Camera(*_SIZE).rays().astype(np.float32)
    terms, insets = [], []
    for rotation in CUBE_ROTATIONS.values():
        guess = predict(erp_to_perspective(panorama, rotation, _FACE_FOV, (_FACE_SIDE, _FACE_SIDE)))
        laid, inset = perspective_to_erp(guess.astype(np.float32), rotation, _FACE_FOV, _SIZE)
        along_axis = rays @ rotation[:, 2].astype(np.float32)
        terms.append(np.stack([laid / (guess.max() + 1e-9) * along_axis, along_axis], axis=-1))
        insets.append(inset.clip(0))
    faces, weights = np.array(terms), np.array(insets)  # [6, H, W, 2], [6, H, W]

    gains = _gains_and_offsets(faces[:, ::4, ::4], weights[:, ::4, ::4]).astype(np.float32)
    weights **= 2
    nearness = (np.einsum("fhwk,fk->fhw", faces, gains) * weights).sum(axis=0) / weights.sum(axis=0)
    nearness /= np.median(nearness[_SIZE[1] // 2 :])  # the lower half holds no sky
    return np.where(nearness > 1 / _FARTHEST, 1 / np.maximum(nearness, 1e-9), np.inf).astype(np.float32)


def _gains_and_offsets(faces: Floats, insets: Floats) -> Floats:  # [6, H, W, 2], [6, H, W] -> [6, 2]
    """The mix of each face's two terms at which neighbours agree where they overlap, with a mean gain of 1."""
    area = np.sin((np.arange(faces.shape[1]) + 0.5) * math.pi / faces.shape[1])[:, None]
    blocks = []
    for a, b in itertools.combinations(range(6), 2):
        weight = np.sqrt(np.minimum(insets[a], insets[b]) * area)
        block = np.zeros(((weight > 0).sum(), 6, 2))
        block[:, a], block[:, b] = faces[a][weight > 0], -faces[b][weight > 0]
        blocks.append(block.reshape(-1, 12) * weight[weight > 0, None])
    rows, trust = np.concatenate(blocks), np.ones(1)
    # The model puts the farthest thing in a picture near 0, so offsets are held gently towards 0, and gains towards 1.
    for _ in range(5):
        normal = (rows.T * trust) @ rows
        gains = np.linalg.solve(normal + 1e-4 * np.trace(normal) / 12 * np.eye(12), np.tile([1.0, 0.0], 6))
        misses = np.abs(rows @ gains)
        trust = 1 / (1 + (misses / (3 * np.median(misses) + 1e-12)) ** 2)
    return gains.reshape(6, 2) / gains[::2].mean()


def drop_to_ground(depths: Sequence[Floats]) -> float:
    """How far the ground lies under level panoramas with these depths [H, W]: most of what is 40° to 70° down."""
    drops = []
    for depth in depths:
        depression = (np.arange(len(depth)) + 0.5) * math.pi / len(depth) - math.pi / 2
        rows = np.abs(np.degrees(depression) - 55) < 15
        drops.append((depth[rows] * np.sin(depression[rows, None])).ravel())
    return float(np.nanpercentile(np.minimum(np.concatenate(drops), 1e9), 60))
