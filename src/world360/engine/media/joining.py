"""Joining pieces of a panorama video into one, without encoding them again."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av

from world360.engine.media.containers import open_container
from world360.engine.media.mp4 import Mp4Writer
from world360.engine.media.source import Source
from world360.native.arrays import Size


def join_panoramas(
    path: Path, pieces: Sequence[tuple[float, Path]], size: Size, fps: float, sound_from: Source | None = None
) -> None:
    """`pieces` are the time of each piece's first frame, and its file. One kind of writer made them all."""
    with _Joiner(path, size, fps, pieces[0][1], sound_from) as joiner:
        for start, piece in pieces:
            joiner.append(piece, start)


class _Joiner(Mp4Writer):
    _SPHERICAL = True

    def __init__(self, path: Path, size: Size, fps: float | Fraction, like: Path, sound_from: Source | None) -> None:
        super().__init__(path, size, fps, sound_from=sound_from)
        self._like = like
        self._last_dts = -(2**62)

    def _add_track(self) -> av.VideoStream:
        with open_container(self._like) as like:
            track = self._container.add_stream_from_template(like.streams.video[0])
        track.time_base = self._tick
        return track

    def append(self, piece: Path, start: float) -> None:
        offset = max(round(start / self._tick), self._last_stamp + 1)
        with self._reporting(), open_container(piece) as source:
            for packet in source.demux(video=0):
                if packet.pts is None or packet.dts is None:
                    continue
                scale = packet.time_base / self._tick
                # At a varying rate, a piece's first decoding times can fall among those of the piece before.
                self._last_dts = max(round(packet.dts * scale) + offset, self._last_dts + 1)
                packet.pts, packet.dts = round(packet.pts * scale) + offset, self._last_dts
                packet.stream, packet.time_base = self._track, self._tick
                self._last_stamp = max(self._last_stamp, packet.pts)
                self._mux(packet)

    def _flush(self) -> None:
        """There is no encoder."""
