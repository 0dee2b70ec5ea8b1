"""What `reconstruct` reads: a 360° video or photo, or a finished world with its masks and cameras."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat
from pathlib import Path

import numpy as np

from world360.engine.folder import RECORD
from world360.engine.media import PanoramaWriter, Source, SourceFrame, open_source
from world360.engine.settings import Settings
from world360.engine.world import World
from world360.native.arrays import Mask, Size
from world360.native.camera import Camera


@dataclass(frozen=True)
class Footage:
    source: Source
    limit: int | None = None  # frames
    world: World | None = None  # if the footage is a finished world's, which fills in the rest
    masks: Source | None = None
    cameras: list[Camera] = field(default_factory=list)  # of the world's own input, one for each frame
    cuts: list[int] = field(default_factory=list)  # the first frame of each shot but the first

    @classmethod
    def of_world(cls, world: World, settings: Settings) -> "Footage":
        paths = world.panorama_path, world.observed_path
        source, masks = (open_source(path, start=settings.start, end=settings.end) for path in paths)
        first, stop = (bisect_left(world.times, time - 1e-4) for time in (settings.start, settings.end or math.inf))
        cameras = world.cameras if source.is_photo else world.cameras[first:stop][: settings.frames]
        cuts = [start - first for start in world.record.shots if 0 < start - first < len(cameras)]
        return cls(source, len(cameras), world, masks, cameras, cuts)

    @property
    def count(self) -> int | None:
        """An estimate."""
        return self.source.frame_count_within(self.limit)

    def frames(self) -> Iterator[tuple[SourceFrame, SourceFrame | None]]:
        """Each panorama, and its mask if there is one."""
        masks = self.masks.frames() if self.masks else repeat(None)
        return islice(zip(self.source.frames(), masks, strict=False), self.limit)


def has_path(cameras: Sequence[Camera]) -> bool:
    """Whether they stand in more than one place."""
    return bool(np.ptp([camera.position for camera in cameras], axis=0).any())


def is_world(source: object) -> bool:
    return isinstance(source, str | Path) and (Path(source) / RECORD).is_file()


def observed_in(mask: SourceFrame, size: Size) -> Mask:
    return mask.grey(size) > 127


def spooled(source: Source, limit: int | None, path: Path) -> Source:
    """A copy on disk of frames that can be read only once."""
    size = source.size[0] // 4 * 4, source.size[0] // 4 * 2
    with PanoramaWriter(path, size, source.fps) as writer:
        for frame in islice(source.frames(), limit):
            writer.write(frame.scaled(size), frame.time)
    return open_source(path)
