"""Reading a live source without falling behind it."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Self

from world360.engine.generators.base import WINDOW_FRAMES
from world360.engine.media import Source, SourceFrame

# In seconds.
_MOST_DELAY = 0.45  # a frame that has waited longer is skipped, if there is a newer one
_PROBE = 1.0  # a pipe that gives a whole window in this time holds a recording
_MOST_LEAD = 5.0  # over the clock, so that a fast download is not read at its own speed
_CLOCK_ERROR = 1.01  # a camera's clock may run this much faster than ours


class LiveFeed(Source):
    """A source that is read all the time, in a thread. Frames that the pipeline has no time for are skipped.

    A pipe may hold a recording instead, as with `cat`; then `is_recorded` is set, and every frame is kept.
    """

    def __init__(self, source: Source, may_be_recorded: bool) -> None:
        vars(self).update(vars(source), rereadable=False)
        self.is_recorded = may_be_recorded
        self._waiting: deque[SourceFrame] = deque()
        self._changed = threading.Condition()
        self._ended = self._closed = False
        self._failure: Exception | None = None
        threading.Thread(target=self._read, args=[source], name="live source", daemon=True).start()
        if may_be_recorded:
            with self._changed:
                self.is_recorded = self._changed.wait_for(lambda: self._ended or self._is_full, _PROBE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    @property
    def _is_full(self) -> bool:
        return len(self._waiting) >= WINDOW_FRAMES

    def frames(self) -> Iterator[SourceFrame]:
        index = 0
        while frame := self._take():
            frame.index, index = index, index + 1
            yield frame
        if self._failure:
            raise self._failure

    def _take(self) -> SourceFrame | None:
        with self._changed:
            while not (self._waiting or self._ended):
                self._changed.wait(0.2)  # Windows cannot interrupt an endless wait
            self._changed.notify_all()
            return self._waiting.popleft() if self._waiting else None

    def _read(self, source: Source) -> None:
        started = time.monotonic()
        try:
            for frame in source.frames():
                if not self.is_recorded:
                    time.sleep(max(frame.time - _MOST_LEAD - (time.monotonic() - started) * _CLOCK_ERROR, 0))
                with self._changed:
                    self._waiting.append(frame)
                    while not self.is_recorded and frame.time - self._waiting[0].time > _MOST_DELAY:
                        self._waiting.popleft()
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._closed or not self._is_full)
                    if self._closed:
                        return
        except Exception as error:
            self._failure = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()
