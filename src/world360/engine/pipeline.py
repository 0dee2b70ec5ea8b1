"""The order of the stages: read, track, remember, generate, composite."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from world360.engine.composite import Compositor
from world360.engine.frames import Frame
from world360.engine.generators.base import WINDOW_FRAMES, Generator
from world360.engine.launch import process_count
from world360.engine.live import live_fills
from world360.engine.media import Source
from world360.engine.memory import WalkMemory
from world360.engine.scene.stroll import Stroll
from world360.engine.scene.survey import survey_still
from world360.engine.settings import Settings
from world360.engine.shots import Shot, causal_shots, held, prompt_shots, tracked_shots
from world360.engine.surroundings import read_surroundings, seeded
from world360.engine.windows import CAUSAL_FIRST_WINDOW, Scheduler
from world360.errors import InputError
from world360.recon.viewpoint import Viewpoint
from world360.report import Progress, Report

_HELD_FPS = 30.0  # of a photo that a still generator makes a video of


@dataclass(frozen=True)
class Pipeline:
    source: Source | None  # None for a prompt alone
    generator: Generator
    settings: Settings
    report: Report
    scratch: Path | None = None  # with one, the source is read twice, so early frames gain from what is seen later
    live: bool = False  # frames do not wait for the generator
    _strolls: dict[int, Stroll] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.live and process_count() > 1:
            raise InputError(
                "a live source cannot be shared out under torchrun, as each process would see other frames"
            )

    def frames(self, progress: Progress) -> Iterator[Frame]:
        """Each frame's image is valid until the next is asked for."""
        for number, shot in enumerate(self._shots(progress)):
            if self.scratch and self.settings.splats and isinstance(shot.memory, WalkMemory):
                self._strolls[number] = Stroll(shot.memory, self.scratch)
            scheduler = Scheduler(self.generator, shot.memory, WINDOW_FRAMES if self.scratch else CAUSAL_FIRST_WINDOW)
            compositor = Compositor()
            for view, fill in live_fills(scheduler, shot.views) if self.live else scheduler.fills(shot.views):
                frame = compositor.draw(view, shot.memory.recall(view.camera.position), fill)
                if number in self._strolls:
                    self._strolls[number].add(frame)
                yield frame

    def survey(self, still: Frame, folder: Path, report: Report) -> list[Viewpoint]:
        """After `frames`: what the 3D world of this frame's shot is built from."""
        if still.shot in self._strolls:
            return self._strolls[still.shot].survey(folder, report)
        return survey_still(still, folder, report, self.settings)

    def _shots(self, progress: Progress) -> Iterable[Shot]:
        surroundings = read_surroundings(self.settings, self.report)
        shots: Iterable[Shot]
        if self.source is None:
            shots = prompt_shots(self.settings)
        elif self.scratch:
            shots = tracked_shots(self.source, self.settings, self.report, progress, self.scratch)
        else:
            shots = causal_shots(self.source, self.settings, self.report)
        return seeded(shots if self._video else held(shots, self.settings.frames or 1, self.fps), surroundings)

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
