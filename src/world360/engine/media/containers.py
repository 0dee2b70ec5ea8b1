"""Opening files with FFmpeg, so that a name is never taken for a protocol or a pattern."""

from pathlib import Path

import av
from av.container import InputContainer

from world360.engine.media.source import MAX_PIXELS

DECODER_LIMITS = {"max_pixels": str(MAX_PIXELS)}


def file_url(path: Path) -> str:
    return f"file:{path.absolute()}"


def open_container(path: Path) -> InputContainer:
    options = {"protocol_whitelist": "file", "pattern_type": "none", **DECODER_LIMITS}
    return av.open(file_url(path), options=options, metadata_errors="replace")
