"""Niantic's SPZ form of splats: version 2 for writing; versions 2, 3 and 4 for reading."""

import io
import math
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import zstandard
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from world360.errors import InputError
from world360.native.arrays import Floats
from world360.native.splats import (
    MAX_DEGREE,
    Splats,
    check_count,
    in_blocks,
    logits_from_opacities,
    quaternions_from_smallest_three,
)

_MAGIC = b"NGSP"
_HEADER = struct.Struct("<4sIIBBBB")  # magic, version, splats, degree, fractional bits, flags, streams
_SPZ_FROM_WORLD = np.diag([1.0, -1.0, -1.0])  # its own inverse
_AXES_EXTENSION, _USUAL_AXES = 0xADBE0003, (0, 4)  # unspecified; right, up, back
_GZIP = 31  # zlib's code for that wrapping
_COLOUR_SCALE = 0.15
_FRACTIONAL_BITS = 12  # a quarter of a millimetre, out to 2 km; a larger world gets fewer
_LARGEST_FIXED = 2**23 - 1

Bytes = NDArray[np.uint8]


def encode(splats: Splats) -> Iterator[bytes]:
    """The file, in pieces."""
    reach = float(np.abs(splats.means).max(initial=1.0))
    bits = min(_FRACTIONAL_BITS, max(0, math.floor(math.log2(_LARGEST_FIXED / reach))))
    blocks = list(in_blocks(lambda block: _pack(splats[block], bits), len(splats)))
    packer = isal_zlib.compressobj(wbits=_GZIP)
    yield packer.compress(_HEADER.pack(_MAGIC, 2, len(splats), splats.degree, bits, 0, 0))
    yield from (packer.compress(part.tobytes()) for section in zip(*blocks, strict=True) for part in section)
    yield packer.flush()


def _pack(splats: Splats, bits: int) -> list[Bytes]:
    splats = splats.transformed(_SPZ_FROM_WORLD)
    fixed = np.rint(splats.means * 2.0**bits).clip(-_LARGEST_FIXED, _LARGEST_FIXED).astype("<i4")
    return [
        fixed.view(np.uint8).reshape(-1, 4)[:, :3],
        _quantise(splats.opacities * 255),
        _quantise((splats.sh[:, 0] * _COLOUR_SCALE + 0.5) * 255),
        _quantise((splats.log_scales + 10) * 16),
        _quantise((_with_largest_w(splats.rotations)[:, 1:] + 1) * 127.5),
        _quantise(np.rint(splats.sh[:, 1:] * 32) * 4 + 128),  # six bits compress far better than eight
    ]


def decode(file: BinaryIO) -> Splats:
    try:
        # Up to version 3 the whole file is one gzip stream. Version 4 has a plain header, then Zstandard frames.
        is_plain = file.read(len(_MAGIC)) == _MAGIC
        file.seek(0)
        body: Any = file if is_plain else igzip.IGzipFile(fileobj=file, mode="rb")
        magic, version, count, degree, bits, _, streams = _HEADER.unpack(body.read(_HEADER.size))
        if magic != _MAGIC:
            raise InputError("not an SPZ file")
        if version not in (2, 3, 4):
            raise InputError(f"SPZ version {version} cannot be read; versions 2, 3 and 4 can")
        if degree > 4 or bits > 24:
            raise InputError("the SPZ header is damaged")
        check_count(count)
        if version == 4:
            (contents,) = struct.unpack("<I12x", body.read(16))  # where the table of contents starts
            _check_axes(file, contents)
            file.seek(contents + 16 * streams)
            body = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        sections = []
        for width in (9, 1, 3, 3, 3 if version == 2 else 4, 3 * ((degree + 1) ** 2 - 1)):
            section = body.read(count * width)
            if len(section) < count * width:
                raise InputError("the SPZ file is cut short")
            sections.append(np.frombuffer(section, np.uint8).reshape(count, width))
        body.read(1)  # reaching the end verifies the checksum
    except (OSError, EOFError, isal_zlib.error, struct.error, zstandard.ZstdError) as error:  # type: ignore[misc]
        raise InputError("not an SPZ file, or a damaged one") from error
    return Splats.by_blocks(lambda block: _unpack([section[block] for section in sections], bits), count)


def _unpack(sections: list[Bytes], bits: int) -> Splats:
    positions, alphas, colours, scales, rotations, rest = sections
    count = len(positions)
    fixed = np.pad(positions.reshape(-1, 3), ((0, 0), (1, 0))).view("<i4").reshape(count, 3) >> 8
    base = (colours[:, None] / np.float32(255) - 0.5) / _COLOUR_SCALE
    higher = rest.reshape(count, rest.shape[1] // 3, 3)[:, : (MAX_DEGREE + 1) ** 2 - 1] / np.float32(128) - 1
    return Splats(
        fixed / 2.0**bits,
        scales / np.float32(16) - 10,
        _unpack_rotations(rotations),
        logits_from_opacities(alphas[:, 0] / 255),
        np.concatenate([base, higher], axis=1),
    ).transformed(_SPZ_FROM_WORLD)


def _check_axes(file: BinaryIO, end: int) -> None:
    """Go through the extension records, one of which may declare other axes."""
    while file.tell() < end:
        kind, length = struct.unpack("<II", file.read(8))
        if kind != _AXES_EXTENSION:
            file.seek(length, io.SEEK_CUR)
        elif struct.unpack("<I", file.read(4))[0] not in _USUAL_AXES:
            raise InputError("the SPZ file declares axes of its own; save it with the default ones (RUB), or as PLY")


def _quantise(values: Floats) -> Bytes:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _with_largest_w(rotations: Floats) -> Floats:  # [N, 4] wxyz
    """Version 2 derives w from the other parts, which is up to 10° out where w is small.

    A Gaussian is unchanged by half a turn about one of its own axes, and such a turn moves the largest part to w.
    """
    largest = np.abs(rotations).argmax(axis=1)
    signs = np.array([[1, 1, 1, 1], [-1, 1, 1, -1], [-1, -1, 1, 1], [-1, 1, -1, 1]], np.float64)[largest]
    turned = np.take_along_axis(rotations, np.arange(4) ^ largest[:, None], axis=1) * signs
    return turned / np.copysign(np.linalg.norm(turned, axis=1), turned[:, 0])[:, None]


def _unpack_rotations(packed: Bytes) -> Floats:  # [N, 3 or 4] -> [N, 4] wxyz
    if packed.shape[1] == 3:
        return quaternions_from_smallest_three(packed / 127.5 - 1, np.zeros(len(packed), int))
    words = packed.view("<u4")  # [N, 1]: which of xyzw is largest, then a sign and nine bits for each other
    parts = words >> np.array([20, 10, 0])
    smallest = (parts & 511) * (math.sqrt(0.5) / 511) * np.where(parts & 512, -1, 1)
    return np.roll(quaternions_from_smallest_three(smallest, words[:, 0] >> 30), 1, axis=1)
