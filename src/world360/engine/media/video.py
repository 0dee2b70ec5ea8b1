"""Video files and live streams, decoded by PyAV."""

import math
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain, groupby, islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.reformatter import VideoReformatter

from world360.engine.media import framing
from world360.engine.media.containers import DECODER_LIMITS, open_container
from world360.engine.media.decoded import DecodedFrame, View
from world360.engine.media.source import DEFAULT_FPS, Source, SourceFrame, Span, Stereo, check_size
from world360.engine.media.tones import BT2020, UNTAGGED
from world360.native.arrays import Image, Size
from world360.native.planes import Box

Timed = tuple[float, av.VideoFrame]

_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw these as a terminal does
_PICTURE_FORMATS = ("image2", "_pipe")  # how their names end
_NOT_FOOTAGE = Disposition.attached_pic | Disposition.timed_thumbnails
_FLOATING_POINT = ("f16le", "f32le", "f16be", "f32be")  # how their names end
_DAMAGED = "is damaged; frames that cannot be decoded are left out"
_LONGEST_GAP = 10.0  # seconds; in a broadcast stream a longer one is a jump of the clock, and key frames come sooner

# By AVStereo3DType and AVSphericalProjection.
_STEREO: dict[int, Stereo] = {1: "side-by-side", 2: "top-bottom"}
_FIRST_EYE: dict[Stereo, Box] = {"mono": framing.WHOLE, "side-by-side": (0, 0, 0.5, 1), "top-bottom": (0, 0, 1, 0.5)}
_EQUIRECTANGULAR, _RECTILINEAR = 0, 4
_OTHER_PROJECTIONS = {1: "a cube map", 2: "part of a sphere", 3: "half a sphere", 5: "fisheye"}


class _Video(Source):
    """What files and live streams share: choosing a track, keeping time and framing the picture."""

    _view = View()

    def _choose_track(self, container: InputContainer) -> av.VideoStream:
        """The default track, or else the largest. Cover art and thumbnails do not count."""
        if container.format.name in _TEXT_FORMATS:
            raise self._error("is text, not a video or a picture")
        tracks = [track for track in container.streams.video if not track.disposition & _NOT_FOOTAGE]
        if not tracks:
            raise self._error("has sound but no video" if container.streams.audio else "has no video")
        tracks = [track for track in tracks if track.codec_context is not None]
        if not tracks:
            raise self._error("its video is in a format that FFmpeg cannot decode")
        track = max(
            tracks, key=lambda t: (t.frames != 1, bool(t.disposition & Disposition.default), t.width * t.height)
        )
        check_size(self.path or self.name, (track.width, track.height))
        if len(tracks) > 1:
            self._note(f"has {len(tracks)} video tracks; using track {track.index}, {track.width}×{track.height}")
        for other in container.streams:
            if other.index != track.index:
                other.discard = Discard.all
        track.codec_context.options.update(DECODER_LIMITS)
        return track

    def _decode(self, container: InputContainer, track: av.VideoStream) -> Iterator[av.VideoFrame]:
        """Every frame that can be had. Damage is noted with the next good frame: with none, the error says it all."""
        damaged = False
        try:
            for packet in container.demux(track):
                if packet.is_corrupt and not _is_broadcast(container):
                    continue  # cut off by the end of the file; its error would lose the frames still in the decoder
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    damaged = True
                    continue
                if damaged and frames:
                    self._note(_DAMAGED)
                yield from frames
        except av.FFmpegError as error:
            cause = "no answer" if isinstance(error, av.ExitError) else error.strerror
            self._note(f"could not be read to its end ({cause})")
            with suppress(av.FFmpegError):
                yield from track.decode(None)

    def _timed(self, container: InputContainer, track: av.VideoStream) -> Iterator[Timed]:
        """Progressive frames, with strictly rising seconds from the start of the track."""
        tick, origin, step = float(track.time_base or 0), track.start_time or 0, float(1 / self.fps)
        longest_gap = _LONGEST_GAP if _is_broadcast(container) else math.inf
        frames = self._decode(container, track)
        if container.format.name == "avi":
            frames = _stamped_in_order(frames, round(track.codec_context.reorder_depth * step / tick))
        previous, shift = None, 0.0
        for frame in _deinterlaced(frames):
            if frame.pts is None:
                time = 0.0 if previous is None else previous + step
            else:
                time = (frame.pts - origin) * tick + shift
            if previous is not None:
                if not -step <= time - previous <= longest_gap:  # the clock has jumped
                    shift += previous + step - time
                    time = previous + step
                elif time <= previous:
                    time = previous + step / 8
            previous = time
            yield time, frame

    def _read_tags(self, track: av.VideoStream, frame: av.VideoFrame) -> None:
        """Set the view and the size from the display matrix, the pixel shape and the 3D and 360° tags."""
        if frame.format.name.endswith(_FLOATING_POINT):
            raise self._error("holds linear light, not a finished picture; export it as sRGB")
        tags = frame.side_data
        if (matrix := tags.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # x' = ax + cy, y' = bx + dy
            transposed = abs(b) > abs(a)
            self._view = View(
                transposed=transposed, flip_x=(c if transposed else a) < 0, flip_y=(b if transposed else d) < 0
            )
        if (packing := tags.get("STEREO3D")) is not None:
            self.stereo = _STEREO.get(struct.unpack_from("i", bytes(packing))[0], "mono")
        if (sphere := tags.get("SPHERICAL")) is not None:
            (projection,) = struct.unpack_from("i", bytes(sphere))
            if projection not in (_EQUIRECTANGULAR, _RECTILINEAR):
                kind = _OTHER_PROJECTIONS.get(projection, "an unknown projection")
                raise self._error(f"is tagged as {kind}; export it as a flat video or a whole equirectangular one")
            self.is_panorama = projection == _EQUIRECTANGULAR
        if frame.colorspace == BT2020 and frame.color_trc == UNTAGGED:
            self._note("does not say whether it is HDR, and is read as SDR; if it looks flat, tag it as PQ or HLG")
        self._stored = frame.width, frame.height
        self._pixel_shape = float(track.sample_aspect_ratio or 1)
        self._cut(_FIRST_EYE[self.stereo])

    def _cut(self, box: Box) -> None:
        """Show only this part of the stored frames."""
        left, top, right, bottom = framing.in_pixels(box, *self._stored)
        self._view = replace(self._view, box=box)
        self.size = self._view.turned((max(1, round((right - left) * self._pixel_shape)), round(bottom - top)))
        if self.is_panorama:
            height = max(self._view.turned((round(right - left), round(bottom - top)))[0], self.size[0], 2) // 2
            self.size = 2 * height, height
        check_size(self.path or self.name, self.size)

    def _grey(self, frame: av.VideoFrame, size: Size, view: View) -> Image:
        return DecodedFrame(0, 0.0, size, frame, view, VideoReformatter()).grey(size)

    def _find_sphere(self, samples: Iterable[av.VideoFrame]) -> None:
        """Recognise an untagged panorama by the first of the frames that is not blank."""
        if not self.is_panorama and framing.is_two_to_one(self.size):
            verdicts = (framing.looks_spherical(self._grey(f, framing.SPHERE_PROBE, self._view)) for f in samples)
            self.is_panorama = next((verdict for verdict in verdicts if verdict is not None), False)
            self._cut(self._view.box)

    def _present(self, timed: Iterable[Timed]) -> Iterator[SourceFrame]:
        reformatter, first = VideoReformatter(), 0.0
        for index, (time, frame) in enumerate(timed):
            first = first if index else time
            view = self._view
            if (frame.width, frame.height) != self._stored:
                self._note("changes size part of the way through; all frames are fitted to the first")
                if not self.is_panorama:
                    shapes = frame.width / frame.height, self._stored[0] / self._stored[1]
                    view = replace(view, box=framing.covering(view.box, *shapes))
            yield DecodedFrame(index, time - first, self.size, frame, view, reformatter)


class VideoFile(_Video):
    def __init__(self, path: Path, span: Span) -> None:
        super().__init__(path.name, path)
        self._file, self._span = path, span
        with self._open() as container:
            track = self._choose_track(container)
            self._duration = _duration(container, track)
            self.fps = _mean_rate(container, track)
        if self._duration:
            self._set_length(span, self._duration)
        with self._open() as container:
            track = self._choose_track(container)
            timed = span.cut(self._timed_from(container, track, span.start))
            time, first = next(timed, (0.0, None))
            if first is None:
                raise self._no_frames(span, self._duration)
            self.is_photo = container.format.name.endswith(_PICTURE_FORMATS) and next(timed, None) is None
            self._starts_damaged = _DAMAGED in " ".join(self.notes)
            if container.streams.audio:
                self.sound_start = time + float((track.start_time or 0) * (track.time_base or 0))
            self._read_tags(track, first)
        if self.is_photo:
            self.frame_count = 1
        self._find_sphere(chain([first], self._samples()))
        if not self.is_panorama and self.stereo == "mono":
            self._remove_bars(chain([first], self._samples()))

    def frames(self) -> Iterator[SourceFrame]:
        with self._open() as container:
            track = self._choose_track(container)
            if not self._starts_damaged:  # with threads, one bad frame can take its neighbours with it
                track.thread_type = "AUTO"  # type: ignore[assignment]
            yield from self._present(self._span.cut(self._to_the_end(container, track)))

    def _open(self) -> InputContainer:
        try:
            return open_container(self._file)
        except av.FFmpegError as error:
            raise self._error("is not a video or a picture, or is too damaged to open") from error

    def _timed_from(self, container: InputContainer, track: av.VideoStream, start: float) -> Iterator[Timed]:
        """Frames from the last key frame before `start`."""
        if _is_broadcast(container):
            start -= _LONGEST_GAP  # these formats seek to any frame, key or not
        if start > 0 and track.time_base and track.start_time is not None:
            with suppress(av.FFmpegError, OverflowError):  # what cannot seek is read from its beginning
                container.seek(track.start_time + int(start / track.time_base), stream=track)
        return self._timed(container, track)

    def _to_the_end(self, container: InputContainer, track: av.VideoStream) -> Iterator[Timed]:
        """Frames from the span's start, and a note if they run out before the header said they would."""
        end = 0.0
        for time, frame in self._timed_from(container, track, self._span.start):
            end = time + max(float(1 / self.fps), float(frame.duration * (track.time_base or 0)))
            yield time, frame
        if self._duration and end < self._duration - max(0.25, float(2 / self.fps)):
            self._note(f"its video stops at {end:.2f} s of {self._duration:.2f} s; using the part that is there")

    def _samples(self) -> Iterator[av.VideoFrame]:
        """A few frames from along the span, for what a dark or fading first frame cannot tell."""
        if not self._duration:
            return
        with self._open() as container:
            track = self._choose_track(container)
            for share in (0.3, 0.6, 0.9):
                time = self._span.start + share * self._span.seconds_of(self._duration)
                if shown := list(islice(Span(time).cut(self._timed_from(container, track, time)), 1)):
                    yield shown[0][1]

    def _remove_bars(self, samples: Iterable[av.VideoFrame]) -> None:
        width, height = self._stored
        side, above = framing.find_bars(self._grey(frame, self._stored, View()) for frame in samples)
        if side or above:
            self._cut((side / width, above / height, 1 - side / width, 1 - above / height))
            self._note(f"black bars removed, leaving {self.size[0]}×{self.size[1]}")


class LiveVideo(_Video):
    """A camera, pipe or network stream. It is read once, and no frame is held back for the sake of throughput."""

    rereadable = False

    def __init__(self, name: str, container: InputContainer) -> None:
        super().__init__(name)
        self._container = container
        try:
            track = self._choose_track(container)
            self.fps = _plausible(track.average_rate) or _plausible(track.guessed_rate) or DEFAULT_FPS
            timed = self._timed(container, track)
            first = next(timed, None)
            if first is None:
                raise self._no_frames(Span())
            self._read_tags(track, first[1])
            self._find_sphere([first[1]])
        except BaseException:
            container.close()
            raise
        self._unread: Iterator[Timed] | None = chain([first], timed)

    def frames(self) -> Iterator[SourceFrame]:
        timed, self._unread = self._unread, None
        if timed is None:
            raise self._error("can be read only once")
        with self._container:
            yield from self._present(timed)


def _is_broadcast(container: InputContainer) -> bool:
    """Whether the format is one, like MPEG-TS, that can be cut and joined anywhere."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def _duration(container: InputContainer, track: av.VideoStream) -> float | None:
    """What the header promises. FFmpeg shortens the duration of a truncated AVI, but not its count of ticks."""
    ticks = track.frames if container.format.name == "avi" else track.duration
    if ticks and track.time_base:
        return float(ticks * track.time_base)
    return container.duration / av.time_base if container.duration else None


def _plausible(rate: Fraction | None) -> Fraction | None:
    return rate if rate and 0 < rate < 1000 else None


def _mean_rate(container: InputContainer, track: av.VideoStream) -> Fraction:
    """The header's rate, unless the first packets belie it. Only MP4 and its kin count their frames to get it."""
    declared = _plausible(track.average_rate) or _plausible(track.guessed_rate) or DEFAULT_FPS
    if container.format.flags & av.format.Flags.no_timestamps.value:  # a bare stream: only the codec knows
        return _plausible(track.codec_context.framerate) or declared
    stamps: set[int] = set()
    if "mp4" not in container.format.name:
        with suppress(av.FFmpegError):
            stamps.update(p.pts for p in islice(container.demux(track), 120) if p.pts is not None and p.size)
    if len(stamps) > 1 and track.time_base:
        ticks = np.diff(sorted(stamps))[:100]  # the last few may lack the frames between them
        measured = _plausible(len(ticks) / (int(ticks.sum()) * track.time_base))
        if measured and not 0.9 < measured / declared < 1.1:
            declared = measured
    return declared.limit_denominator(1001) or Fraction(1, 1001)


def _stamped_in_order(frames: Iterable[av.VideoFrame], delay: int) -> Iterator[av.VideoFrame]:
    """AVI stores only when each packet is decoded. A frame leaves the decoder `delay` ticks after it is due."""
    for frame in frames:
        frame.pts = None if frame.dts is None else frame.dts - delay
        yield frame


def _deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One progressive frame for each frame, at the time of its first field."""
    for (interlaced, *_), run in groupby(frames, lambda f: (f.interlaced_frame, f.width, f.height, f.format.name)):
        if not interlaced:
            yield from run
            continue
        first = next(run)
        graph = av.filter.Graph()
        entry = graph.add_buffer(width=first.width, height=first.height, format=first.format, time_base=first.time_base)
        graph.link_nodes(entry, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
        for frame in chain([first], run, [None]):
            graph.vpush(frame)
            with suppress(av.BlockingIOError, av.EOFError):
                while whole := graph.vpull():
                    whole.pts = None if whole.pts is None else whole.pts // 2  # the filter counts in fields
                    whole.duration //= 2
                    yield whole
