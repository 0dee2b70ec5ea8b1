"""When each frame of a track is shown, whatever its container says or leaves out."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby, islice

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.format import Flags

from world360.engine.media.source import DEFAULT_FPS

Timed = tuple[float, av.VideoFrame]

LONGEST_GAP = 10.0  # seconds; in a broadcast stream a longer one is a jump of the clock, and key frames come sooner
_SMALLEST_INTERLACED = 16  # pixels; the filter refuses a plane of under 3 columns or 4 lines


def is_broadcast(container: InputContainer) -> bool:
    """Whether the format is one, like MPEG-TS, that can be cut and joined anywhere."""
    return Flags.ts_discont in Flags(container.format.flags)


def duration(container: InputContainer, track: av.VideoStream) -> float | None:
    """What the header promises. FFmpeg shortens the duration of a truncated AVI, but not its count of ticks."""
    ticks = track.frames if container.format.name == "avi" else track.duration
    if ticks and track.time_base:
        return float(ticks * track.time_base)
    if not container.duration:
        return None
    whole = container.duration / av.time_base
    # Matroska's header gives the end of its longest track, which may be the sound. Each track's own is in a tag.
    if tag := re.fullmatch(r"(\d+):(\d\d):(\d\d\.\d+)", track.metadata.get("DURATION", "")):
        hours, minutes, seconds = map(float, tag.groups())
        own = min(3600 * hours + 60 * minutes + seconds, whole) - start_of(track)
        return own if own > 0 else whole
    return whole


def tick_of(track: av.VideoStream) -> float:
    """The seconds in one unit of the track's stamps; 0 if it has no clock."""
    return float(track.time_base or 0)


def start_of(track: av.VideoStream) -> float:
    """In seconds, on the clock that the file's tracks share."""
    return (track.start_time or 0) * tick_of(track)


def _plausible(rate: Fraction | av.AVRational) -> Fraction | None:
    return Fraction(rate.numerator, rate.denominator) if rate and 0 < rate < 1000 else None


def _is_bare(container: InputContainer) -> bool:
    """Whether the file is one codec's stream, with no clock: only the codec knows its rate."""
    return Flags.no_timestamps in Flags(container.format.flags)


def declared_rate(container: InputContainer, track: av.VideoStream) -> Fraction:
    """FFmpeg's guess comes last: from a few frames of H.264, it is the rate of fields."""
    stated, coded = track.average_rate, track.codec_context.framerate
    rates = (coded, stated, track.guessed_rate) if _is_bare(container) else (stated, coded, track.guessed_rate)
    return next(filter(None, map(_plausible, rates)), DEFAULT_FPS)


def mean_rate(container: InputContainer, track: av.VideoStream) -> Fraction:
    """The header's rate, unless the first packets belie it. Only MP4 and its kin count their frames to get it."""
    declared = declared_rate(container, track)
    if _is_bare(container):
        return declared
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


def timed(
    frames: Iterable[av.VideoFrame], container: InputContainer, track: av.VideoStream, fps: Fraction
) -> Iterator[Timed]:
    """Progressive frames, with strictly rising seconds from the start of the track."""
    tick, origin, step = tick_of(track), track.start_time or 0, float(1 / fps)
    longest_gap = LONGEST_GAP if is_broadcast(container) else math.inf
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


def _stamped_in_order(frames: Iterable[av.VideoFrame], delay: int) -> Iterator[av.VideoFrame]:
    """AVI stores only when each packet is decoded. A frame leaves the decoder `delay` ticks after it is due."""
    for frame in frames:
        frame.pts = None if frame.dts is None else frame.dts - delay
        yield frame


def _deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One progressive frame for each frame, at the time of its first field."""
    kinds = groupby(frames, lambda frame: (frame.interlaced_frame, frame.width, frame.height, frame.format.name))
    for (interlaced, width, height, _), run in kinds:
        if not interlaced or min(width, height) < _SMALLEST_INTERLACED:
            yield from run
            continue
        first = next(run)
        graph = Graph()
        entry = graph.add_buffer(width=width, height=height, format=first.format, time_base=first.time_base)
        graph.link_nodes(entry, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
        for frame in chain([first], run, [None]):
            graph.vpush(frame)
            with suppress(av.BlockingIOError, av.EOFError):
                while whole := graph.vpull():
                    whole.pts = None if whole.pts is None else whole.pts // 2  # the filter counts in fields
                    whole.duration //= 2
                    yield whole
