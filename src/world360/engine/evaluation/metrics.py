"""The scores that need no network of their own."""

import warnings
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from world360.engine.motion import Transition
from world360.native.arrays import Floats, Image, Mask
from world360.native.camera import Camera, angles_from_rotation

_KERNEL_SUBSET, _KERNEL_SUBSETS = 1000, 100
_BEST_PSNR = 100.0


def psnr(made: Sequence[Image], truth: Sequence[Image], seen: Mask) -> float:
    """In dB, over the pixels of all frames that `seen` marks."""
    pairs = zip(made, truth, strict=True)
    squares = np.mean([cv2.norm(a, b, cv2.NORM_L2SQR, seen.view(np.uint8)) for a, b in pairs]) / (3 * seen.sum())
    return min(float(10 * np.log10(255**2 / (squares + 1e-20))), _BEST_PSNR)


def motion_smoothness(panoramas: Sequence[Image]) -> float:
    """1 less the mean error, of 255, with which optical flow puts back every second frame."""
    triples = zip(panoramas[::2], panoramas[1::2], panoramas[2::2], strict=False)
    errors = [cv2.absdiff(Transition(before, after).at(0.5), middle).mean() for before, middle, after in triples]
    return 1 - float(np.mean(errors)) / 255


def camera_errors(found: Sequence[Camera], truth: Sequence[Camera]) -> Floats:  # [4]
    """The median miss, in degrees, of the field of view, yaw, pitch and roll."""
    a, b = (np.array([(c.fov_x, *angles_from_rotation(c.rotation)) for c in cameras]) for cameras in (found, truth))
    return np.median(np.abs((a - b + 180) % 360 - 180), axis=0)


class _Ready(torch.nn.Module):
    """torchmetrics asks for a network, and is given features that have been through one."""

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.num_features = features.shape[1]

    def forward(self, features: Tensor) -> Tensor:
        return features.double()


def frechet_distance(made: Tensor, truth: Tensor) -> float:  # [N, C] twice
    """Between Gaussians fitted to two sets of features."""
    metric = FrechetInceptionDistance(_Ready(made))
    metric.update(made, real=False)
    metric.update(truth, real=True)
    return float(metric.compute())


def kernel_distance(made: Tensor, truth: Tensor) -> float:  # [N, C] twice
    """The unbiased squared MMD with a cubic kernel. Like sets can score below 0."""
    size = min(len(made), _KERNEL_SUBSET)
    subsets = _KERNEL_SUBSETS if len(made) > size else 2
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that it keeps the features in memory
        metric = KernelInceptionDistance(_Ready(made), subsets=subsets, subset_size=size)
    metric.update(made, real=False)
    metric.update(truth, real=True)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return float(metric.compute()[0])
