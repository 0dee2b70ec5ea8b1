"""A finished world on disk."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from world360.engine.folder import RECORD, WORLD_FILES
from world360.engine.frames import Frame
from world360.engine.media import SourceFrame, open_source, read_picture
from world360.engine.record import Record
from world360.errors import InputError
from world360.native.arrays import Image
from world360.native.camera import Camera
from world360.native.splats import Splats

_SLACK = 1e-6  # seconds, to which the record rounds


class World:
    """The files of one world. Pictures and splats are read when they are asked for."""

    def __init__(self, folder: Path, record: Record, temporary: TemporaryDirectory[str] | None = None) -> None:
        self.folder = folder
        self.record = record
        self.generator = record.generator
        self.fps = record.fps
        self.size = record.size
        self.report = record.report
        self._temporary = temporary  # deleted with the World

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "World":
        return cls(Path(folder), Record.load(Path(folder) / RECORD))

    def __repr__(self) -> str:
        return f"<World of {len(self.times)} frames by {self.generator} in {self.folder}>"

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in WORLD_FILES if (self.folder / name).exists()]

    @property
    def panorama_path(self) -> Path:
        return self._video_or("panorama.jpg")

    @property
    def observed_path(self) -> Path:
        return self._video_or("observed.png")

    def _video_or(self, still: str) -> Path:
        path = self.folder / still
        return path if path.exists() else path.with_suffix(".mp4")

    @cached_property
    def times(self) -> list[float]:
        return [pose.time for pose in self.record.frames]

    @cached_property
    def cameras(self) -> list[Camera]:
        """The input's camera at each frame."""
        return [pose.camera(self.record.input_size) for pose in self.record.frames]

    @cached_property
    def splats(self) -> Splats:
        path = self.folder / "splats.ply"
        if not path.exists():
            raise InputError(f"{self.folder}: has no splats; `world360 reconstruct` makes them")
        return Splats.load(path)

    @property
    def skybox(self) -> Image:
        return read_picture(self.folder / "skybox.png")

    def frames(self, start: float = 0.0) -> Iterator[Frame]:
        """From the first frame at or after `start` seconds."""
        first = bisect_left(self.times, start - _SLACK)
        if first == len(self.times):
            return
        panoramas, masks = self._read(self.panorama_path, first), self._read(self.observed_path, first)
        observed = np.zeros(0, bool)
        for index, panorama, mask in zip(range(first, len(self.times)), panoramas, masks, strict=False):
            latest = mask.grey(self.size) > 127
            if not np.array_equal(latest, observed):  # an unchanged mask stays one object, and is sent once
                observed = latest
            shot = bisect_right(self.record.shots, index) - 1
            yield Frame(index, self.times[index], panorama.image, self.cameras[index], observed, shot)

    def index_at(self, seconds: float) -> int:
        """Of the frame that shows at this time."""
        if not 0 <= seconds <= self.times[-1] + 1 / self.fps:
            raise InputError(f"{self.folder}: has no frame at {seconds} s; it runs from 0 to {self.times[-1]:.2f} s")
        return bisect_right(self.times, seconds + _SLACK) - 1

    def panorama_at(self, seconds: float) -> Image:
        return next(self._read(self.panorama_path, self.index_at(seconds))).image

    def _read(self, path: Path, first: int) -> Iterator[SourceFrame]:
        return open_source(path, start=(self.times[first - 1] + self.times[first]) / 2 if first else 0.0).frames()
