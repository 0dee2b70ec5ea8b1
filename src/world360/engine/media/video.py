"""Video, decoded by PyAV."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.reformatter import VideoReformatter

from world360.engine.media import framing, timing
from world360.engine.media.containers import DECODER_LIMITS, open_container
from world360.engine.media.decoded import DecodedFrame
from world360.engine.media.framing import View
from world360.engine.media.source import LINEAR_LIGHT, Source, SourceFrame, Span, Stereo, check_size
from world360.engine.media.timing import Timed
from world360.engine.media.tones import BT2020, UNTAGGED
from world360.native.arrays import Size
from world360.native.planes import Box

_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw these as a terminal does
_PICTURE_FORMATS = ("image2", "_pipe")  # how their names end
_NOT_FOOTAGE = Disposition.attached_pic | Disposition.timed_thumbnails
_FLOATING_POINT = ("f16le", "f32le", "f16be", "f32be")  # how their names end
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_SAMPLE_EFFORT = 30  # frames decoded, at most, to reach a sample
_REORDERING = 0.5  # seconds; frames shown just before a key frame may need the one before it
_DAMAGED = "is damaged; frames that cannot be decoded are left out"

# By AVStereo3DType and AVSphericalProjection.
_STEREO: dict[int, Stereo] = {1: "side-by-side", 2: "top-bottom"}
_EQUIRECTANGULAR, _RECTILINEAR = 0, 4
_OTHER_PROJECTIONS = {1: "a cube map", 2: "part of a sphere", 3: "half a sphere", 5: "fisheye"}


class Video(Source):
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
        track = max(tracks, key=_prominence)
        width, height = track.codec_context.width, track.codec_context.height
        check_size(self.path or self.name, (width, height))
        if len(tracks) > 1:
            self._note(f"has {len(tracks)} video tracks; using track {track.index}, {width}×{height}")
        for other in container.streams:
            if other.index != track.index:
                other.discard = Discard.all
        track.codec_context.options.update(DECODER_LIMITS)
        return track

    def _decode(self, container: InputContainer, track: av.VideoStream) -> Iterator[av.VideoFrame]:
        """Every frame that can be had. Damage is noted with the next good frame: with none, the error says it all."""
        decoder, damaged = _decoder_of(track), False
        try:
            for packet in container.demux(track):
                if packet.is_corrupt and not timing.is_broadcast(container):
                    continue  # cut off by the end of the file; its error would lose the frames still in the decoder
                try:
                    frames = decoder.decode(packet)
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
                yield from decoder.decode(None)

    def _timed(self, container: InputContainer, track: av.VideoStream) -> Iterator[Timed]:
        return timing.timed(self._decode(container, track), container, track, self.fps)

    def _read_tags(self, track: av.VideoStream, frame: av.VideoFrame) -> None:
        """Set the view and the size from the display matrix, the crop, the pixel shape and the 3D and 360° tags."""
        if frame.format.name.endswith(_FLOATING_POINT):
            raise self._error(LINEAR_LIGHT)
        stated = track.codec_context.coded_side_data  # which reaches the frames, but not through a decoder of our own
        if matrix := frame.side_data.get("DISPLAYMATRIX", stated.get("display_matrix")):
            a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # x' = ax + cy, y' = bx + dy
            transposed = abs(b) > abs(a)
            self._view = View(
                transposed=transposed, flip_x=(c if transposed else a) < 0, flip_y=(b if transposed else d) < 0
            )
        if packing := frame.side_data.get("STEREO3D", stated.get("stereo_3d")):
            self.stereo = _STEREO.get(struct.unpack_from("i", bytes(packing))[0], "mono")
        if sphere := frame.side_data.get("SPHERICAL", stated.get("spherical")):
            (projection,) = struct.unpack_from("i", bytes(sphere))
            if projection not in (_EQUIRECTANGULAR, _RECTILINEAR):
                kind = _OTHER_PROJECTIONS.get(projection, "an unknown projection")
                raise self._error(f"is tagged as {kind}; export it as a flat video or a whole equirectangular one")
            self.is_panorama = projection == _EQUIRECTANGULAR
        if frame.colorspace == BT2020 and frame.color_trc == UNTAGGED:
            self._note("does not say whether it is HDR, and is read as SDR; if it looks flat, tag it as PQ or HLG")
        self._stored = frame.width, frame.height
        self._pixel_shape = float(track.sample_aspect_ratio or 1)
        self._aperture = _aperture(track, self._stored)
        self._cut(framing.FIRST_EYE[self.stereo])

    def _cut(self, part: Box) -> None:
        """Show only this part of the aperture."""
        box = framing.within(self._aperture, part)
        left, top, right, bottom = framing.in_pixels(box, *self._stored)
        self._view = replace(self._view, box=box)
        self.size = self._view.turned((max(1, round((right - left) * self._pixel_shape)), round(bottom - top)))
        if self.is_panorama:
            height = max(self._view.turned((round(right - left), round(bottom - top)))[0], self.size[0], 2) // 2
            self.size = 2 * height, height
        check_size(self.path or self.name, self.size)

    def _find_sphere(self, samples: Iterable[av.VideoFrame]) -> None:
        """Recognise a panorama that has no tags."""
        frames = (DecodedFrame(0, 0.0, self.size, frame, self._view, VideoReformatter()) for frame in samples)
        if not self.is_panorama and (layout := framing.sphere_layout(self.size, frames)):
            self.is_panorama = True
            self.stereo = layout if self.stereo == "mono" else self.stereo
            self._cut(framing.FIRST_EYE[self.stereo])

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


class VideoFile(Video):
    def __init__(self, path: Path, span: Span) -> None:
        super().__init__(path.name, path)
        self._file, self.span = path, span
        with self._open() as container:
            track = self._choose_track(container)
            self._duration = timing.duration(container, track)
            self.fps = timing.mean_rate(container, track)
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
                self.sound_start = time + timing.start_of(track)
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
                track.codec_context.thread_type = "AUTO"
            yield from self._present(self.span.cut(self._to_the_end(container, track)))

    def _open(self) -> InputContainer:
        try:
            return open_container(self._file)
        except av.FFmpegError as error:
            raise self._error("is not a video or a picture, or is too damaged to open") from error

    def _timed_from(self, container: InputContainer, track: av.VideoStream, start: float) -> Iterator[Timed]:
        """Frames from a key frame before `start`."""
        start -= timing.LONGEST_GAP if timing.is_broadcast(container) else _REORDERING  # those seek to any frame
        if start > 0 and track.time_base and track.start_time is not None:
            with suppress(av.FFmpegError, OverflowError):  # what cannot seek is read from its beginning
                container.seek(track.start_time + int(start / track.time_base), stream=track)
        return self._timed(container, track)

    def _to_the_end(self, container: InputContainer, track: av.VideoStream) -> Iterator[Timed]:
        """Frames from the span's start, and a note if they run out before the header said they would."""
        end = 0.0
        for time, frame in self._timed_from(container, track, self.span.start):
            end = time + max(float(1 / self.fps), frame.duration * timing.tick_of(track))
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
                time = self.span.start + share * self.span.seconds_of(self._duration)
                following = islice(self._timed_from(container, track, time), _SAMPLE_EFFORT)
                yield from deque((frame for shown, frame in following if shown <= time), 1)

    def _remove_bars(self, samples: Iterable[av.VideoFrame]) -> None:
        left, top, right, bottom = framing.in_pixels(self._aperture, *self._stored)
        size, view = (round(right - left), round(bottom - top)), View(self._aperture)
        frames = (DecodedFrame(0, 0.0, size, frame, view, VideoReformatter()) for frame in samples)
        if (box := framing.inside_bars(frame.grey(size) for frame in frames)) != framing.WHOLE:
            self._cut(box)
            self._note_bars()


def _aperture(track: av.VideoStream, stored: Size) -> Box:
    """What the container's own crop leaves: an MP4's clean aperture, or Matroska's. The decoder applies the codec's."""
    margins = track.codec_context.coded_side_data.get("frame_cropping", bytes(16))
    top, bottom, left, right = struct.unpack("<4I", margins)
    width, height = stored
    if left + right >= width or top + bottom >= height:
        return framing.WHOLE
    return left / width, top / height, 1 - right / width, 1 - bottom / height


def _decoder_of(track: av.VideoStream) -> av.VideoCodecContext:
    """FFmpeg's own decoders ignore the alpha of a WebM, and would show the colours that it hides."""
    tags = {name.lower(): value for name, value in track.metadata.items()}
    if tags.get("alpha_mode") != "1" or track.codec_context.name not in _ALPHA_DECODERS:
        return track.codec_context
    decoder = av.CodecContext.create(_ALPHA_DECODERS[track.codec_context.name], "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.options.update(DECODER_LIMITS)
    for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
        setattr(decoder, tag, getattr(track.codec_context, tag))
    return decoder


def _prominence(track: av.VideoStream) -> tuple[bool, bool, int]:
    area = track.codec_context.width * track.codec_context.height
    return track.frames != 1, bool(track.disposition & Disposition.default), area
