"""Marking a finished MP4 as an equirectangular sphere, by Google's Spherical Video V2 and V1.

FFmpeg's muxer is given a comment as padding. The marks take its place in the header, so that no sample moves.
"""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_HEADER = struct.Struct(">I4s")
# V2 goes right after the codec's set-up: it must come before the sample entry's optional boxes.
_BEFORE_V2 = (b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1", b"avcC")
_BEFORE_V1 = (b"trak", b"mdia")
_FIELDS_BEFORE_CHILDREN = {b"stsd": 8, b"avc1": 78}  # bytes


def _box(kind: bytes, *contents: bytes) -> bytes:
    body = b"".join(contents)
    return _HEADER.pack(_HEADER.size + len(body), kind) + body


_VERSION = bytes(4)
_V2 = _box(b"st3d", _VERSION, b"\0") + _box(  # mono; no yaw, pitch or roll; nothing cropped from any side
    b"sv3d",
    _box(b"svhd", _VERSION, b"world360\0"),
    _box(b"proj", _box(b"prhd", _VERSION, bytes(12)), _box(b"equi", _VERSION, bytes(16))),
)
_V1 = _box(
    b"uuid",
    bytes.fromhex("ffcc8263f8554a938814587a02521fdd"),
    b'<?xml version="1.0"?><rdf:SphericalVideo xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
    b' xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/">'
    b"<GSpherical:Spherical>true</GSpherical:Spherical><GSpherical:Stitched>true</GSpherical:Stitched>"
    b"<GSpherical:StitchingSoftware>world360</GSpherical:StitchingSoftware>"
    b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType></rdf:SphericalVideo>",
)
PADDING = {"comment": "-" * len(_V2 + _V1)}


def mark_spherical(path: Path) -> None:
    """Mark the first track, which must be H.264, of an MP4 that was muxed with `PADDING` as its metadata."""
    with path.open("r+b") as file:
        end = path.stat().st_size
        start, size = next(((at, size) for kind, at, size in _boxes(file, 0, end) if kind == b"moov"), (0, 0))
        file.seek(start)
        header = _marked(file.read(size)[_HEADER.size :])
        file.seek(start)
        file.write(header)


def _marked(movie: bytes) -> bytes:
    """From the contents of a `moov` box, a marked `moov` and a `free` box that together are as long as it was."""
    children = [child for child in _children(movie) if child[0] != b"udta"]
    kept = _insert(_insert(_joined(children), _BEFORE_V2, _V2), _BEFORE_V1, _V1)
    spare = len(movie) - len(kept) - _HEADER.size
    if spare < 0:
        raise ValueError("the MP4 header has no room for the spherical boxes")
    return _box(b"moov", kept) + _box(b"free", bytes(spare))


def _insert(siblings: bytes, path: tuple[bytes, ...], extra: bytes) -> bytes:
    """A run of boxes, with `extra` added after the first box that `path` leads to."""
    children = _children(siblings)
    index = [kind for kind, _ in children].index(path[0])
    if len(path) == 1:
        return _joined(children[: index + 1]) + extra + _joined(children[index + 1 :])
    body, fields = children[index][1], _FIELDS_BEFORE_CHILDREN.get(path[0], 0)
    children[index] = path[0], body[:fields] + _insert(body[fields:], path[1:], extra)
    return _joined(children)


def _joined(children: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join(_box(*child) for child in children)


def _children(run: bytes) -> list[tuple[bytes, bytes]]:
    return [(kind, run[at + _HEADER.size : at + size]) for kind, at, size in _boxes(io.BytesIO(run), 0, len(run))]


def _boxes(file: BinaryIO, at: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The kind, offset and size of each box. None before the samples is large enough to need a 64-bit size."""
    while at < end:
        file.seek(at)
        size, kind = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        if not _HEADER.size <= size <= end - at:
            raise ValueError(f"the MP4 box at byte {at} has an impossible size")
        yield kind, at, size
        at += size
