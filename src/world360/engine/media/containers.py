"""The way to FFmpeg: file names that are never taken for a protocol or a pattern, and planes as arrays."""

from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.plane import VideoPlane

from world360.engine.media.source import MAX_PIXELS

DECODER_LIMITS = {"max_pixels": str(MAX_PIXELS)}


def file_url(path: Path) -> str:
    return f"file:{path.absolute()}"


def open_container(path: Path) -> InputContainer:
    options = {"protocol_whitelist": "file", "pattern_type": "none", **DECODER_LIMITS}
    return av.open(file_url(path), options=options)


def lines_of(plane: VideoPlane, dtype: type) -> np.ndarray:
    """A view of a plane, with the padding at the end of each line."""
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)  # type: ignore[call-overload]
