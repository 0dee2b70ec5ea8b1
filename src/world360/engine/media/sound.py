"""Carrying an input's sound into an MP4, in step with the frames."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
from av.container import OutputContainer
from av.filter import Graph
from av.stream import Discard, Disposition

from world360.engine.media.containers import open_container

log = logging.getLogger(__name__)

_LOWEST_MP3_RATE = 16000  # that MP4 allows
_AAC_RATES = (44100, 48000)
_AAC_BITS = 96_000  # a second, for each channel. At twice this, FFmpeg's slower coders can loop for ever on a click
_LEAD_IN = 0.1  # seconds before the first frame that a decoder needs; the edit list hides them


class SoundTrack:
    """The sound of `path` from `start`, in seconds on the file's own clock. It is copied, or else made AAC."""

    def __init__(self, path: Path, start: float, output: OutputContainer) -> None:
        self._output, self._start = output, start
        self._input = open_container(path)
        self._packets: Iterator[av.Packet] = iter(())
        tracks = [track for track in self._input.streams.audio if track.codec_context and track.codec_context.rate]
        if tracks:
            self._track = max(tracks, key=lambda track: bool(track.disposition & Disposition.default))
            self._packets = self._connect()
        else:
            log.warning("%s: its sound is in a format that FFmpeg cannot decode, and is left out", path.name)
        self._next = next(self._packets, None)

    def write_until(self, seconds: float, *, last: bool = False) -> None:
        """Mux the packets that end by this time. At the last, also the part of the next that fits."""
        while (packet := self._next) is not None:
            room = round(seconds / packet.time_base) - (packet.pts or 0)
            if room <= 0 or (room < (packet.duration or 0) and not last):
                return
            packet.duration = min(packet.duration or 0, room)
            self._output.mux(packet)
            self._next = next(self._packets, None)

    def close(self) -> None:
        self._input.close()

    def _connect(self) -> Iterator[av.Packet]:
        codec = self._track.codec_context
        name = codec.codec.canonical_name
        # MP4 players take AAC and MP3, but not the AAC of a broadcast stream, which has its set-up in every packet.
        if (name == "aac" and codec.extradata) or (name == "mp3" and codec.rate >= _LOWEST_MP3_RATE):
            return self._copied(self._output.add_stream_from_template(self._track))
        rate = codec.rate if codec.rate in _AAC_RATES else _AAC_RATES[-1]
        layout, bits = ("mono", _AAC_BITS) if codec.channels == 1 else ("stereo", 2 * _AAC_BITS)
        return self._encoded(self._output.add_stream("aac", rate, {"aac_coder": "fast"}, layout=layout, bit_rate=bits))

    def _read(self) -> Iterator[av.Packet]:
        """Packets from just before the first frame, with their stamps counted from it."""
        track = self._track
        assert track.time_base is not None
        origin, previous = round(self._start / track.time_base), -_LEAD_IN / track.time_base
        if self._start > 1:
            with suppress(av.FFmpegError):
                self._input.seek(int((self._start - 1) * av.time_base))
        for other in self._input.streams:
            if other.index != track.index:
                other.discard = Discard.all
        with suppress(av.FFmpegError):  # the video's reader has already told of any damage
            for packet in self._input.demux(track):
                if packet.size and packet.pts is not None and packet.pts - origin > previous:
                    packet.pts = packet.dts = previous = packet.pts - origin
                    yield packet

    def _copied(self, target: av.AudioStream) -> Iterator[av.Packet]:
        for packet in self._read():
            packet.stream = target
            yield packet

    def _encoded(self, target: av.AudioStream) -> Iterator[av.Packet]:
        encoder = target.codec_context
        encoder.time_base = Fraction(1, encoder.rate)
        graph = None
        for frame in chain(self._decoded(), [None]):
            if graph is None:
                if frame is None:
                    return
                graph = _steady_sound(frame, encoder)
            with suppress(av.FFmpegError):  # a frame of another layout is dropped, and silence fills the gap
                graph.push(frame)
            while True:
                try:
                    steady = graph.pull()
                except (av.BlockingIOError, av.EOFError):
                    break
                yield from target.encode(steady)  # type: ignore[arg-type]
        yield from target.encode(None)

    def _decoded(self) -> Iterator[av.AudioFrame]:
        for packet in self._read():
            with suppress(av.FFmpegError):
                yield from packet.decode()


def _steady_sound(first: av.AudioFrame, target: av.AudioCodecContext) -> Graph:
    """A filter to the encoder's format that starts at time 0, and pads or trims the sound to follow its stamps."""
    assert target.format is not None
    graph = Graph()
    entry = graph.add_abuffer(
        sample_rate=first.sample_rate, format=first.format.name, layout=first.layout.name, time_base=first.time_base
    )
    follow = graph.add("aresample", f"{target.rate}:async=1:first_pts=0:min_hard_comp=0.02")
    convert = graph.add("aformat", sample_fmts=target.format.name, channel_layouts=target.layout.name)
    graph.link_nodes(entry, follow, convert, graph.add("abuffersink")).configure()
    return graph
