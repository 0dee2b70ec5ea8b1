"""Pictures on the wire: JPEG, H.264 and PNG masks."""

import io
from fractions import Fraction

import av
import cv2
import numpy as np
import PIL.Image
import PIL.JpegImagePlugin
import PIL.PngImagePlugin
from av.video.frame import PictureType

from world360.errors import StreamError
from world360.native.arrays import Image, Mask, Size
from world360.stream.messages import MAX_SIDE, MalformedMessage

JPEG_QUALITY = 85
KEYFRAME_INTERVAL = 30
_MAX_PIXELS = MAX_SIDE * MAX_SIDE // 2
# Tried in order. Neither reorders or holds back frames, so each picture gives one packet at once.
_H264_ENCODERS = {
    "h264_nvenc": {"preset": "p3", "tune": "ull", "zerolatency": "1", "delay": "0", "rc": "vbr", "cq": "23"},
    "libx264": {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"},
}
# OpenCV's fast conversion is BT.601 in the limited range, and the stream says so.
_H264_COLOURS = {
    "colorspace": "smpte170m",
    "color_range": "tv",
    "color_primaries": "bt709",
    "color_trc": "iec61966-2-1",
}


def encode_jpeg(image: Image) -> bytes:
    return _encode_bgr(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))


def decode_jpeg(data: bytes) -> Image:
    return _decode(data, PIL.JpegImagePlugin.JpegImageFile, cv2.IMREAD_COLOR_RGB)


def shrink_jpeg(data: bytes, factor: float, size: Size) -> bytes:
    """To `size`, which is `factor` times smaller. The decoder can halve a picture as it goes, which is quicker."""
    flags = cv2.IMREAD_REDUCED_COLOR_2 if factor >= 2 else cv2.IMREAD_COLOR_BGR
    bgr = _decode(data, PIL.JpegImagePlugin.JpegImageFile, flags)
    return _encode_bgr(cv2.resize(bgr, size, interpolation=cv2.INTER_AREA))


def _encode_bgr(bgr: Image) -> bytes:
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def encode_mask(mask: Mask) -> bytes:
    return cv2.imencode(".png", np.asarray(mask, bool).view(np.uint8), [cv2.IMWRITE_PNG_BILEVEL, 1])[1].tobytes()


def decode_mask(data: bytes) -> Mask:
    return _decode(data, PIL.PngImagePlugin.PngImageFile, cv2.IMREAD_GRAYSCALE) > 0


def _decode(data: bytes, header_reader: type, flags: int) -> Image:
    """Read the size first: a few bytes can claim gigabytes."""
    try:
        width, height = header_reader(io.BytesIO(data)).size
    except (SyntaxError, OSError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise MalformedMessage(f"not a picture: {error}") from error
    if width * height > _MAX_PIXELS:
        raise MalformedMessage(f"a picture of {width}×{height}")
    if (image := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
        raise MalformedMessage("a damaged picture")
    return image


class H264Encoder:
    """Annex B, one packet a picture, with parameter sets before each keyframe. An odd last row or column is cut."""

    def __init__(self, size: Size, fps: float) -> None:
        self.size = size
        self._count = 0
        for name, options in _H264_ENCODERS.items():
            try:
                self._codec = _open_encoder(name, options, size, fps)
                return
            except (av.FFmpegError, ValueError):
                continue
        raise StreamError(f"no H.264 encoder here takes {size[0]}×{size[1]}")

    def encode(self, image: Image, *, key: bool = False) -> tuple[bytes, bool]:
        """The packet, and whether it is a keyframe."""
        planes = cv2.cvtColor(image[: self._codec.height, : self._codec.width], cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")
        frame.pts, self._count = self._count, self._count + 1
        frame.pict_type = PictureType.I if key else PictureType.NONE
        (packet,) = self._codec.encode(frame)
        return bytes(packet), packet.is_keyframe


def _open_encoder(name: str, options: dict[str, str], size: Size, fps: float) -> av.VideoCodecContext:
    codec = av.CodecContext.create(av.Codec(name, "w"))
    assert isinstance(codec, av.VideoCodecContext)
    codec.width, codec.height, codec.pix_fmt = size[0] & ~1, size[1] & ~1, "yuv420p"
    codec.framerate = Fraction(fps).limit_denominator(1001)
    codec.time_base = 1 / codec.framerate
    codec.gop_size, codec.max_b_frames, codec.bit_rate = KEYFRAME_INTERVAL, 0, 0
    codec.qmin = 22  # most of a panorama is still, which would otherwise earn its keyframes 48 dB and thrice the bytes
    codec.options = {**options, **_H264_COLOURS, "forced-idr": "1"}
    codec.open()
    return codec


class H264Decoder:
    def __init__(self) -> None:
        self._codec = av.CodecContext.create("h264", "r")
        self._codec.thread_type = "SLICE"  # frame threads would hold pictures back
        self._codec.options = {"max_pixels": str(_MAX_PIXELS), "err_detect": "explode"}

    def decode(self, data: bytes) -> Image:
        if not data:  # an empty packet would end the decoder for good
            raise MalformedMessage("an empty H.264 packet")
        try:
            (frame,) = self._codec.decode(av.Packet(data))
            if frame.width % 2 or frame.height % 2:
                raise ValueError(f"an odd size, {frame.width}×{frame.height}")
            return cv2.cvtColor(frame.to_ndarray(format="yuv420p"), cv2.COLOR_YUV2RGB_I420)
        except (av.FFmpegError, ValueError) as error:
            raise MalformedMessage(f"damaged H.264: {error}") from error
