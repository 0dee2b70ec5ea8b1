"""An H.264 MP4 that is encoded on a thread of its own, and gets its name only when complete."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from fractions import Fraction
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar, Self

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc

from world360.engine.media import spherical
from world360.engine.media.containers import file_url, lines_of
from world360.engine.media.sound import SoundTrack
from world360.engine.media.source import Source
from world360.errors import OutputError
from world360.files import replacing
from world360.native.arrays import Size

_QUEUE = 4  # frames
_BT709_MATRIX = 1
_TICKS_PER_SECOND = 60_000  # at least; 24 hours of them overflow 32 bits, for which MP4 has longer fields


class Mp4Writer:
    """The base of the writers. Use it in a `with` block: a failure inside leaves no file."""

    _SPHERICAL: ClassVar[bool]
    _X264: ClassVar[dict[str, str]]

    def __init__(
        self, path: str | PathLike[str], size: Size, fps: float | Fraction, *, sound_from: Source | None = None
    ) -> None:
        self.path, self.size = Path(path), size
        width, height = size
        if width % 2 or height % 2:
            raise OutputError(f"{path}: H.264 needs an even width and height, not {width}×{height}")
        self._fps = Fraction(fps).limit_denominator(1001)
        # A whole number of ticks a frame keeps a constant rate exactly constant.
        self._tick = Fraction(1, self._fps.numerator * -(-_TICKS_PER_SECOND // self._fps.numerator))
        self._sound_from = sound_from
        self._sound: SoundTrack | None = None
        self._last_stamp = -1
        self._jobs: deque[Future[None]] = deque()

        # x264 copies what it is given, so one picture serves for every frame. Only the encoding thread touches it.
        self._picture = av.VideoFrame(width, height, "yuv420p")
        self._picture.time_base = self._tick
        self._planes = [lines_of(plane, np.uint8)[:, : plane.width] for plane in self._picture.planes]

    def __enter__(self) -> Self:
        self._session = self._writing()
        self._session.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._session.__exit__(kind, error, traceback)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with ExitStack() as stack:
            with self._reporting():
                partial = stack.enter_context(replacing(self.path))
                self._open(partial, stack)
            self._thread = ThreadPoolExecutor(1, thread_name_prefix="encoder")
            stack.callback(self._thread.shutdown, cancel_futures=True)
            yield
            if self._last_stamp < 0:
                raise OutputError(f"{self.path}: there are no frames to write")
            self._wait(0)
            with self._reporting():
                self._finish()
                if self._SPHERICAL:
                    spherical.mark_spherical(partial)
                stack.close()

    def _open(self, partial: Path, stack: ExitStack) -> None:
        self._container = av.open(file_url(partial), "w", "mp4", container_options={"movflags": "+faststart"})
        stack.push(lambda failure, *_: self._abandon(partial) if failure else None)
        if self._SPHERICAL:
            self._container.metadata.update(spherical.PADDING)
        self._track = self._add_track()
        source = self._sound_from
        if source and source.path and source.sound_start is not None:
            self._sound = stack.enter_context(closing(SoundTrack(source.path, source.sound_start, self._container)))
        self._container.start_encoding()

    def _add_track(self) -> av.VideoStream:
        track = self._container.add_stream("libx264", self._fps, self._X264, time_base=self._tick)
        codec = track.codec_context
        codec.width, codec.height = self.size
        codec.thread_type = "FRAME"  # PyAV's default, slices, is slower and makes larger files
        for tagged in (codec, self._picture):
            tagged.colorspace, tagged.color_range = _BT709_MATRIX, ColorRange.MPEG
            tagged.color_primaries, tagged.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        return track

    def _abandon(self, partial: Path) -> None:
        with suppress(OSError):  # closing would first copy the whole file, to put its index in front
            partial.unlink()
        with suppress(av.FFmpegError):  # the failure that led here is the one to report
            self._container.close()

    def _flush(self) -> None:
        for packet in self._track.encode(None):
            self._mux(packet)

    def _finish(self) -> None:
        self._flush()
        if self._sound:
            self._sound.write_until(float(self._last_stamp * self._tick + 1 / self._fps), last=True)
        self._container.close()

    def _submit(self, job: Callable[..., None], time: float, *arguments: Any) -> None:
        """Queue `job(stamp, *arguments)` for the encoding thread, waiting while the queue is full."""
        self._last_stamp = max(round(time / self._tick), self._last_stamp + 1)
        self._jobs.append(self._thread.submit(job, self._last_stamp, *arguments))
        self._wait(_QUEUE)

    def _wait(self, left: int) -> None:
        with self._reporting():
            while len(self._jobs) > left:
                self._jobs.popleft().result()

    def _encode(self, stamp: int) -> list[av.Packet]:
        self._picture.pts = stamp
        return self._track.encode(self._picture)

    def _mux(self, packet: av.Packet) -> None:
        if self._sound:
            self._sound.write_until(float((packet.dts or 0) * self._tick))
        packet.duration = round(1 / self._fps / self._tick)  # only the last frame's is kept
        self._container.mux(packet)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            raise OutputError(f"{self.path}: cannot be written ({error.strerror})") from error

    def _check_shape(self, array: np.ndarray, dtype: type, *channels: int) -> None:
        shape = (self.size[1], self.size[0], *channels)
        if array.shape != shape or array.dtype != dtype:
            raise ValueError(f"{self.path} takes {shape} {np.dtype(dtype)} frames, not {array.shape} {array.dtype}")
