"""The order of the stages: read, track, remember, generate, composite."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from world360.engine.composite import Compositor, Exposure
from world360.engine.frames import Frame, View
from world360.engine.generators.base import WINDOW_FRAMES, Generator, window_length
from world360.engine.journal import Journal
from world360.engine.launch import process_count
from world360.engine.live import live_fills
from world360.engine.locating.shots import Placing, WithoutCameras, check_unplaced, located_fills
from world360.engine.media import Source
from world360.engine.memory import SphereMemory, WalkMemory, WorldMemory
from world360.engine.scene.stroll import Stroll
from world360.engine.settings import Settings
from world360.engine.shots import Shot, causal_shots, held, prompt_shots, tracked_shots, unplaced_shots
from world360.engine.surroundings import read_surroundings
from world360.engine.windows import CAUSAL_FIRST_WINDOW, Scheduler, WindowState
from world360.errors import InputError
from world360.report import Progress, Report

_HELD_FPS = 30.0  # of a photo that a still generator makes a video of
_QUICK_WINDOWS = 3  # between commits, where a window takes about a second: x264 starts afresh about this often anyway


@dataclass
class Position:
    """How far a run has come, and all that it carries from one window to the next."""

    frames: int = 0  # finished
    shot: int = -1
    is_last: bool = False
    memory: WorldMemory | None = None
    windows: WindowState = field(default_factory=WindowState)
    exposure: Exposure = field(default_factory=Exposure)
    strolls: dict[int, Stroll] = field(default_factory=dict)  # by shot, for those that travel
    placing: Placing = field(default_factory=lambda: Placing(last=None, frames=0, close=0))


class Pipeline:
    """With a `journal` the source is read twice, so early frames gain from what is seen later; without, once.

    With `live`, frames do not wait for the generator. `source` is None for a prompt alone.
    """

    def __init__(
        self,
        source: Source | None,
        generator: Generator,
        settings: Settings,
        report: Report,
        journal: Journal | None = None,
        live: bool = False,
    ) -> None:
        if live and process_count() > 1:
            raise InputError("a live source cannot be shared out under torchrun: each process would see other frames")
        if settings.cameras and not (source and journal):
            raise InputError(f"{settings.cameras}: cameras can be given only for a file that `generate` reads")
        self._locates = source is not None and not generator.needs_cameras
        if self._locates:
            check_unplaced(generator, settings, live)
            generator = WithoutCameras(generator)
        self.source, self.generator, self.settings, self.report = source, generator, settings, report
        self._journal, self._live = journal, live
        self._surroundings = read_surroundings(settings, report)
        self.position: Position = journal.state.setdefault("position", Position()) if journal else Position()

    def frames(self, progress: Progress) -> Iterator[Frame]:
        """Each frame's image is valid until the next is asked for. A run that was interrupted carries on."""
        at = self.position
        for number, shot in enumerate(() if at.is_last else self._shots(progress)):
            views = (view for view in shot.views if view.index >= at.frames)
            if number < at.shot or (first := next(views, None)) is None:
                continue
            if number > at.shot or at.memory is None:
                at.shot, at.windows, at.exposure = number, WindowState(), Exposure()
                at.memory, at.placing["last"] = self._remember(shot, first), None
            yield from self._draw(chain([first], views), at.memory)
        at.is_last, at.memory = True, None

    def _shots(self, progress: Progress) -> Iterable[Shot]:
        shots: Iterable[Shot]
        if self.source is None:
            shots = prompt_shots(self.settings)
        elif self._locates:
            shots = unplaced_shots(self.source, self.settings)
        elif self._journal:
            shots = tracked_shots(self.source, self.settings, self.report, progress, self._journal)
        else:
            shots = causal_shots(self.source, self.settings, self.report)
        return shots if self._video else held(shots, self.settings.frames or 1, self.fps)

    def _remember(self, shot: Shot, first: View) -> WorldMemory:
        memory = shot.remember()
        if self._surroundings is not None and first.shot == 0:  # later shots are other places
            memory.imagine(self._surroundings, first.camera.position)
        if self._journal and self.settings.splats and isinstance(memory, WalkMemory):
            self.position.strolls[first.shot] = Stroll(memory, self._journal.folder)
        return memory

    def _draw(self, views: Iterable[View], memory: WorldMemory) -> Iterator[Frame]:
        at, first_window = self.position, WINDOW_FRAMES if self._journal else CAUSAL_FIRST_WINDOW
        scheduler = Scheduler(self.generator, memory, first_window, at.windows, self._commit)
        compositor = Compositor(at.exposure)
        if self._locates:
            fills = located_fills(scheduler, views, at.placing, self.settings.fov, self.report)
        else:
            fills = live_fills(scheduler, views) if self._live else scheduler.fills(views)
        for view, fill in fills:
            frame = compositor.draw(view, memory.recall(view.camera.position), fill)
            if view.shot in at.strolls:
                at.strolls[view.shot].add(frame)
            at.frames = view.index + 1
            yield frame

    def _commit(self) -> None:
        is_quick = not self.generator.fps and isinstance(self.position.memory, SphereMemory)
        if is_quick:
            is_due = not self.position.frames // WINDOW_FRAMES % _QUICK_WINDOWS
        else:  # each commit costs the video a key frame, so short windows share one
            is_due = not self.position.windows.index % (WINDOW_FRAMES // window_length(self.generator))
        if self._journal and is_due:
            self._journal.commit()

    @property
    def fps(self) -> float:
        return float(self._video.fps) if self._video else self.generator.fps or _HELD_FPS

    @property
    def frame_count(self) -> int | None:
        """An estimate, where the source gives one."""
        if self._video:
            return self._video.frame_count_within(self.settings.frames)
        return self.settings.frames or 1

    @property
    def _video(self) -> Source | None:
        return None if self.source is None or self.source.is_photo else self.source
