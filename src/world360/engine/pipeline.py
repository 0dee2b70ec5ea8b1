"""The order of the stages: read, track, remember, generate, composite."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from world360.engine.composite import Compositor
from world360.engine.frames import Frame
from world360.engine.generators.base import WINDOW_FRAMES, Generator
from world360.engine.live import live_fills
from world360.engine.media import Source
from world360.engine.memory import WorldMemory
from world360.engine.settings import Settings
from world360.engine.shots import Shot, causal_shots, held, prompt_shots, tracked_shots
from world360.engine.windows import CAUSAL_FIRST_WINDOW, Scheduler
from world360.report import Progress, Report

# "offline" reads the source twice, so early frames gain from what is seen later. "causal" reads it once.
# "live" is causal, and does not wait for the generator.
Mode = Literal["offline", "causal", "live"]

_HELD_FPS = 30.0  # of a photo that a still generator makes a video of


@dataclass(frozen=True)
class Pipeline:
    source: Source | None  # None for a prompt alone
    generator: Generator
    settings: Settings
    report: Report
    mode: Mode

    @property
    def fps(self) -> float:
        return float(self._video.fps) if self._video else self.generator.fps or _HELD_FPS

    @property
    def frame_count(self) -> int | None:
        """An estimate, where the source gives one."""
        if self._video:
            return min(filter(None, (self._video.frame_count, self.settings.frames)), default=None)
        return self.settings.frames or 1

    @property
    def _video(self) -> Source | None:
        return None if self.source is None or self.source.is_photo else self.source

    def frames(self, progress: Progress) -> Iterator[Frame]:
        """Each frame's image is valid until the next is asked for."""
        first_window = WINDOW_FRAMES if self.mode == "offline" else CAUSAL_FIRST_WINDOW
        for shot in self._shots(progress):
            memory = WorldMemory(self.settings.size)
            for image, camera in shot.keyframes:
                memory.remember(image, camera)
            scheduler, compositor = Scheduler(self.generator, memory, first_window), Compositor()
            fills = live_fills(scheduler, shot.views) if self.mode == "live" else scheduler.fills(shot.views)
            for view, fill in fills:
                yield compositor.draw(view, memory.recall(view.camera.position), fill)

    def _shots(self, progress: Progress) -> Iterable[Shot]:
        shots: Iterable[Shot]
        if self.source is None:
            shots = prompt_shots(self.settings)
        elif self.mode == "offline":
            shots = tracked_shots(self.source, self.settings, self.report, progress)
        else:
            shots = causal_shots(self.source, self.settings, self.report)
        return shots if self._video else held(shots, self.settings.frames or 1, self.fps)
