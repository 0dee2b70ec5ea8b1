"""Sliding windows: what a generator is asked for, and when."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import cv2
import numpy as np

from world360.engine.frames import View
from world360.engine.generators.base import WINDOW_FRAMES, Generator, Label, Window, window_length
from world360.engine.memory import Recall, WorldMemory
from world360.engine.memory.exposure import gain_between, sparse_grid, with_gain
from world360.engine.memory.projection import Projection
from world360.engine.motion import Transition, enlarged
from world360.native.arrays import Image
from world360.recon.viewpoint import Viewpoint

CAUSAL_FIRST_WINDOW = 17  # frames; short, so that a stream starts soon

Filled = tuple[View, Image | None]  # a view and its fill, at the output's size; None where the memory's serves


@dataclass(frozen=True)
class Sample:
    """One of the generator's frames, and the input frame that it is made from."""

    time: float
    view: View
    panorama: Image | None = None  # once generated


@dataclass
class WindowState:
    """With the memory, all that a shot carries from one window to the next."""

    index: int = 0  # of the next window
    tail: tuple[Sample, ...] = ()  # the latest results: the overlap, and at least one
    last_tick: float = -np.inf  # the time of the latest sample
    last_time: float = -np.inf  # and of the latest view


class Scheduler:
    """Takes one shot through one generator, window by window."""

    def __init__(
        self,
        generator: Generator,
        memory: WorldMemory,
        first_window: int = WINDOW_FRAMES,
        state: WindowState | None = None,
        between_windows: Callable[[], None] = lambda: None,
    ) -> None:
        self.generator = generator
        self.memory = memory
        self.state = state or WindowState()
        self._between_windows = between_windows
        self._first_window = first_window
        self._resized: tuple[Recall, Recall] | None = None

    def fills(self, views: Iterable[View]) -> Iterator[Filled]:
        """Every view in order, each as soon as its fill is ready."""
        return self._moving_fills(views) if self.generator.fps else self._still_fills(iter(views))

    def _still_fills(self, views: Iterator[View]) -> Iterator[Filled]:
        """One panorama stands for a window. It is remembered, so another is made only for holes that open later."""
        first = next(views)
        opening = [first, *islice(views, self._first_window - 1)] if first.is_new else [first]
        opening = [self.observe(view) for view in opening]
        for view in chain(opening, map(self.observe, views)):
            for position in self.memory.unfilled(view.camera.position):
                there = view
                if not np.array_equal(position, view.camera.position):  # the live picture was not taken there
                    there = replace(view, image=None, camera=replace(view.camera, position=position))
                (result,) = self.generate([Sample(view.time, there)], [self.recall(there)])
                self.keep(result)
            yield view, None
            if (view.index + 1) % WINDOW_FRAMES == 0:
                self._between_windows()

    def _moving_fills(self, views: Iterable[View]) -> Iterator[Filled]:
        waiting: deque[View] = deque()
        samples: list[Sample] = []
        for view in map(self.observe, views):
            waiting.append(view)
            if sample := self.sample(view):
                samples.append(sample)
            if len(samples) == self.room:
                yield from self._run_window(samples, waiting)
                samples = []
                self._between_windows()
        if waiting:
            if waiting[-1].time > self.state.last_tick:  # the last frames need a sample after them
                samples.append(Sample(waiting[-1].time, waiting[-1]))
            yield from self._run_window(samples, waiting)

    def _run_window(self, samples: list[Sample], waiting: deque[View]) -> Iterator[Filled]:
        before = self.state.tail[-1] if self.state.tail else None
        for after in self.generate(samples, [self.recall(sample.view) for sample in samples]):
            assert after.panorama is not None
            transition = Transition(
                after.panorama if before is None or before.panorama is None else before.panorama, after.panorama
            )
            while waiting and waiting[0].time <= after.time + 1e-6:
                view = waiting.popleft()
                share = 1.0 if before is None else (view.time - before.time) / (after.time - before.time)
                yield view, enlarged(transition.at(share), self.memory.size)
            before = after
        self.keep(after)

    @property
    def room(self) -> int:
        """How many new frames the next window takes."""
        length = min(window_length(self.generator), WINDOW_FRAMES if self.state.index else self._first_window)
        return length - min(len(self.state.tail), self.generator.overlap)

    def observe(self, view: View) -> View:
        if view.is_new and view.image is not None:
            self.memory.remember(Viewpoint(view.camera, view.image))
        return replace(view, is_new=False)

    def sample(self, view: View) -> Sample | None:
        """Samples tick evenly at the generator's rate. Input that is no faster is taken frame for frame."""
        period = 1 / (self.generator.fps or np.inf)
        slow, self.state.last_time = view.time - self.state.last_time > 0.99 * period, view.time
        tick = view.time if slow else self.state.last_tick + period
        if view.time < tick - 1e-6:
            return None
        self.state.last_tick = tick
        return Sample(tick, view)

    def recall(self, view: View) -> Recall:
        """The memory round a view, at the generator's size."""
        recall = self.memory.recall(view.camera.position)
        if self._resized is None or self._resized[0] is not recall:
            self._resized = recall, recall.resized(self.generator.size)
        return self._resized[1]

    def generate(self, samples: Sequence[Sample], recalls: Sequence[Recall]) -> Iterator[Sample]:
        """Run one window, and yield its new frames. The memory is not touched, so any thread may do this."""
        overlap = self.state.tail[: self.generator.overlap]
        window = _window(
            self.state.index, overlap, samples, [recalls[0]] * len(overlap) + list(recalls), not self.generator.fps
        )
        panoramas = islice(self.generator.generate(window), len(overlap), None)
        for sample, panorama in zip(samples, panoramas, strict=True):
            self.state.tail = (*self.state.tail, replace(sample, panorama=panorama))[-max(self.generator.overlap, 1) :]
            yield self.state.tail[-1]
        self.state.index += 1

    def keep(self, result: Sample) -> None:
        """Write a result back to the memory."""
        assert result.panorama is not None
        panorama = enlarged(result.panorama, self.memory.size)
        self.memory.imagine(panorama, result.view.camera.position, is_still=not self.generator.fps)


def _window(
    index: int, overlap: Sequence[Sample], samples: Sequence[Sample], recalls: Sequence[Recall], is_still: bool
) -> Window:
    samples = [*overlap, *samples]
    pixels, labels = np.stack([r.colour for r in recalls]), np.stack([r.label for r in recalls])
    for sample, picture, label in zip(samples, pixels, labels, strict=True):
        _add_live(sample.view, picture, label, is_still)
        if sample.panorama is not None:
            picture[:], label[:] = sample.panorama, np.maximum(label, np.uint8(Label.INVENTED))
    cameras = [sample.view.camera for sample in samples if sample.view.image is not None]
    sources = [sample.view.image for sample in samples if sample.view.image is not None]
    return Window(index, pixels, labels, len(overlap), cameras, sources)


def _add_live(view: View, pixels: Image, labels: np.ndarray, is_still: bool) -> None:
    """Paste the live picture, at the memory's exposure, which is the one that fills are made at.

    A still fill outlasts whatever moves, so it keeps the memory's pixels, from which that has been removed.
    """
    if view.image is None:
        return
    live = Projection.of(view.image, view.camera, labels.shape[::-1])
    block, block_labels, inside = live.take(pixels), live.take(labels), live.inset > 0
    grid = sparse_grid(inside.shape)
    gain = gain_between(live.colour[grid], block[grid], (inside & (block_labels == Label.REMEMBERED))[grid])
    if is_still:
        inside &= block_labels != Label.REMEMBERED
    cv2.copyTo(live.colour if gain is None else with_gain(live.colour, gain), inside.view(np.uint8), block)
    block_labels[inside] = Label.LIVE
    live.put(pixels, block)
    live.put(labels, block_labels)
