"""The scores of one trial, and those of all the photos or all the videos together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from world360.engine.evaluation import metrics
from world360.engine.evaluation.networks import Features, TextJudge
from world360.engine.evaluation.seams import discontinuity
from world360.engine.evaluation.trials import Trial
from world360.native.arrays import Image
from world360.native.camera import Camera, rotation_from_angles
from world360.native.remap import erp_to_perspective
from world360.recon.spacing import spaced

_CROPS, _CROP_FOV = 10, 90.0
_VIDEO_FRAMES = 8  # that the networks see of each video

# By name: what each score is, and which way is better.
MEANINGS = {
    "psnr_seen": "PSNR where the camera looked, in dB ↑",
    "feature_distance_seen": "Cosine distance of features where the camera looked ↓",
    "frechet_crops": "Fréchet distance of features, on crops that face away ↓",
    "kernel_crops": "Kernel distance of features, on those crops ↓",
    "frechet_panoramas": "Fréchet distance of features, on whole panoramas ↓",
    "kernel_panoramas": "Kernel distance of features, on whole panoramas ↓",
    "frechet_videos": "Fréchet distance of each video's mean features and their change ↓",
    "kernel_videos": "Kernel distance of the same ↓",
    "text_alignment": "Text alignment: 100 × cosine of panorama and caption ↑",
    "motion_smoothness": "Motion smoothness, by optical flow ↑",
    "discontinuity": "Discontinuity score at the wrap ↓",
    "fov_error": "Median error of field of view, in degrees ↓",
    "yaw_error": "Median error of yaw, in degrees ↓",
    "pitch_error": "Median error of pitch, in degrees ↓",
    "roll_error": "Median error of roll, in degrees ↓",
}
Scores = dict[str, float]


@dataclass(frozen=True)
class Scored:
    scores: Scores
    truth: Scores  # what the true panorama gets, for the scores that need no reference
    features: dict[str, tuple[Tensor, Tensor]]  # of what was made and of the truth, by what was looked at


def score(
    trial: Trial,
    made: Sequence[Image],
    found: Sequence[Camera] | None,
    caption: str | None,
    features: Features,
    judge: TextJudge | None,
    random: np.random.Generator,
) -> Scored:
    """`found` is None where the cameras were given."""
    sides, times = (made, trial.truth), spaced(len(made), _VIDEO_FRAMES)

    def alone(panoramas: Sequence[Image]) -> Scores:
        scores = {"discontinuity": float(np.mean([discontinuity(panorama) for panorama in panoramas]))}
        if len(panoramas) > 2:
            scores["motion_smoothness"] = metrics.motion_smoothness(panoramas)
        if judge and caption:
            scores["text_alignment"] = judge.alignment([panoramas[time] for time in times], caption)
        return scores

    def views(panoramas: Sequence[Image], looks: Sequence[tuple[int, Camera]]) -> list[Image]:
        return [erp_to_perspective(panoramas[time], c.rotation, c.fov_x, c.size) for time, c in looks]

    ends = spaced(len(made), 2)
    seen = [(time, trial.cameras[other]) for time in ends for other in ends]  # what is seen, and what was or will be
    scores = alone(made) | {
        "psnr_seen": metrics.psnr(made, trial.truth, trial.seen),
        "feature_distance_seen": features.distance(*(views(side, seen) for side in sides)),
    }
    if found:
        errors = metrics.camera_errors(found, trial.cameras).tolist()
        scores |= dict(zip(("fov_error", "yaw_error", "pitch_error", "roll_error"), errors, strict=True))

    away = [
        (time, Camera(features.side, features.side, _CROP_FOV, rotation_from_angles(yaw)))
        for time, yaw in zip(random.choice(times, _CROPS), random.uniform(90, 270, _CROPS), strict=True)
    ]
    crops = [features.whole(views(side, away)) for side in sides]
    wholes = [features.whole([side[time] for time in times]) for side in sides]
    looked_at = {"crops": (crops[0], crops[1]), "panoramas": (wholes[0], wholes[1])}
    if trial.is_video:
        looked_at["videos"] = _over_time(wholes[0]), _over_time(wholes[1])
    return Scored(scores, alone(trial.truth), looked_at)


def summarise(trials: Sequence[Scored]) -> tuple[Scores, Scores]:
    """The scores of what was made, and of the truth. A distance between sets needs two of each at least."""
    scores = _averaged([trial.scores for trial in trials])
    for name in trials[0].features:
        made, truth = (torch.cat(side) for side in zip(*(trial.features[name] for trial in trials), strict=True))
        if len(made) > 1:
            scores[f"frechet_{name}"] = metrics.frechet_distance(made, truth)
            scores[f"kernel_{name}"] = metrics.kernel_distance(made, truth)
    return {name: scores[name] for name in MEANINGS if name in scores}, _averaged([trial.truth for trial in trials])


def _over_time(features: Tensor) -> Tensor:  # [T, C] -> [1, 2C]
    return torch.cat([features.mean(dim=0), features.diff(dim=0).abs().mean(dim=0)])[None]


def _averaged(each: Sequence[Scores]) -> Scores:
    values = defaultdict(list)
    for scores in each:
        for name, value in scores.items():
            values[name].append(value)
    return {name: float((np.median if name.endswith("_error") else np.mean)(all_)) for name, all_ in values.items()}
