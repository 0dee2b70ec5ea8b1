"""Tracking against known truth, beside OpenCV's Stitcher and COLMAP."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import av
import numpy as np

from world360 import native
from world360.engine.media import open_source
from world360.engine.tracking import Tracker
from world360.report import Report


@dataclass(frozen=True)
class Pan:
    name: str
    size: tuple[int, int]
    fov_x: float
    sweep: float
    frames: int


PANS = (
    Pan("45° sweep, 65° lens", (640, 360), 65, 45, 81),
    Pan("120° sweep, 90° lens", (640, 360), 90, -120, 81),
    Pan("90° sweep, 45° portrait", (360, 640), 45, 90, 81),
    Pan("full circle, 72° lens", (640, 360), 72, 375, 200),
)


def handheld(pan, seed):
    """Cameras of an uneven pan, held off level, with a slow wander and a tremor."""
    random = np.random.default_rng(seed)
    time = np.linspace(0, 1, pan.frames)
    angles = np.tile([random.uniform(0, 360), random.uniform(-12, 12), random.normal(0, 2.5)], (pan.frames, 1))
    angles[:, 0] += pan.sweep * (time - 0.08 * np.sin(math.tau * time))
    for degrees, slowest, fastest in ((1.0, 0.02, 0.08), (0.15, 0.3, 1.2)):  # radians a frame
        rates, phases = random.uniform(slowest, fastest, (3, 3)), random.uniform(0, math.tau, (3, 3))
        angles += degrees * np.sin(np.arange(pan.frames)[:, None, None] * rates + phases).sum(axis=1)
    fov_x = pan.fov_x + random.uniform(-3, 3)
    return [native.Camera(*pan.size, fov_x, native.rotation_from_angles(*triple)) for triple in angles]


def compress(path, images, size, seed):
    """Write H.264 at CRF 23, with sensor noise and an exposure that drifts."""
    random = np.random.default_rng(seed)
    noise = random.normal(0, 2, (size[1] + 64, size[0], 1)).astype(np.float32)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "23", "preset": "veryfast"}, width=size[0], height=size[1])
        for index, image in enumerate(images):
            exposed = image * np.float32(1 + 0.2 * math.sin(index / 15)) + noise[random.integers(64) :][: size[1]]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(exposed.clip(0, 255).astype(np.uint8))))
        container.mux(stream.encode())
    return list(open_source(path).frames())


def errors(cameras, truth):
    """Degrees: of the lens; of rotation, on average after one best turn of the whole; and of gravity, on average."""
    found, true = (np.array([camera.rotation for camera in side]) for side in (cameras, truth))
    left, _, right = np.linalg.svd((true @ found.swapaxes(1, 2)).sum(axis=0))
    cosines = (np.einsum("nij,nij->n", left @ right @ found, true) - 1) / 2
    rotation, gravity = (np.degrees(np.arccos(c.clip(-1, 1))).mean() for c in (cosines, (found * true)[:, 1].sum(1)))
    return np.mean([abs(a.fov_x - b.fov_x) for a, b in zip(cameras, truth, strict=True)]), rotation, gravity


def path_error(cameras, truth):
    """The root mean square miss over the path's length, after the best similarity; and the scale, over the true one."""
    found, true = (np.array([camera.position for camera in side]) for side in (cameras, truth))
    length = np.linalg.norm(np.diff(true, axis=0), axis=1).sum()
    found, true = found - found.mean(axis=0), true - true.mean(axis=0)
    left, strengths, right = np.linalg.svd(true.T @ found)
    factor = strengths.sum() / (np.square(found).sum() + 1e-12)
    misses = factor * found @ (left @ right).T - true
    return np.sqrt(np.square(misses).sum(axis=1).mean()) / length, 1 / (factor + 1e-12)


def track(footage, **options):
    """Track a file or a list of pictures."""
    source = open_source(footage)
    tracker, report = Tracker(source.size, **options), Report()
    keyframes = [frame.index for frame in source.frames() if tracker.add(frame)]
    return SimpleNamespace(cameras=tracker.solve(report), keyframes=keyframes, report=report, tracker=tracker)
