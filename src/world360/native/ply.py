"""The PLY form of splats: the standard 3DGS layout both ways, and SuperSplat's compressed one for reading."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from world360.errors import InputError
from world360.native.arrays import Floats, Ints
from world360.native.splats import (
    MAX_DEGREE,
    SH_DC,
    Splats,
    check_count,
    in_blocks,
    logits_from_opacities,
    quaternions_from_smallest_three,
)

MAX_HEADER_BYTES = 65_536
_AS_GOOD_AS_INFINITE = 20.0  # in a logit or a logarithm
_CHUNK = 256  # splats that share one range in a compressed file
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    name: code
    for code, names in {
        "i1": ("char", "int8"),
        "u1": ("uchar", "uint8"),
        "i2": ("short", "int16"),
        "u2": ("ushort", "uint16"),
        "i4": ("int", "int32"),
        "u4": ("uint", "uint32"),
        "f4": ("float", "float32"),
        "f8": ("double", "float64"),
    }.items()
    for name in names
}

Table = NDArray[Any]  # a structured array: one PLY element


def encode(splats: Splats, degree: int = MAX_DEGREE) -> Iterator[bytes]:
    """The file, in pieces."""
    higher = (degree + 1) ** 2 - 1
    names = ["x", "y", "z", "nx", "ny", "nz", *_numbered("f_dc", 3), *_numbered("f_rest", 3 * higher)]
    names += ["opacity", *_numbered("scale", 3), *_numbered("rot", 4)]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(splats)}"]
    yield "\n".join([*header, *(f"property float {name}" for name in names), "end_header\n"]).encode()

    def rows(block: slice) -> bytes:
        some = splats[block].with_degree(degree)
        columns = [some.means, np.zeros_like(some.means), some.sh[:, 0], *np.moveaxis(some.sh[:, 1:], 2, 0)]
        columns += [some.opacity_logits[:, None], some.log_scales, some.rotations]
        return np.concatenate(columns, axis=1, dtype="<f4").tobytes()

    yield from in_blocks(rows, len(splats))


def decode(file: BinaryIO) -> Splats:
    """Splats that hold a NaN are left out."""
    tables = _read_tables(file)
    if "vertex" not in tables:
        raise InputError("the PLY file has no vertices")
    convert = np.errstate(all="ignore")(_from_compressed if "chunk" in tables else _from_standard)
    return Splats.by_blocks(partial(convert, tables), len(tables["vertex"])).finite()


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def _read_tables(file: BinaryIO) -> dict[str, Table]:
    start = file.read(MAX_HEADER_BYTES)
    if not start.startswith(b"ply"):
        raise InputError("not a PLY file")
    end = start.find(b"\nend_header")
    offset = start.find(b"\n", end + 1) + 1
    if end < 0 or not offset:
        raise InputError(f"the PLY header does not end within {MAX_HEADER_BYTES:,} bytes")
    elements = _read_elements(start[:end].decode("ascii", "replace"))
    if offset + sum(rows * row.itemsize for _, rows, row in elements) > file.seek(0, io.SEEK_END):
        raise InputError("the PLY file is cut short")
    file.seek(offset)
    tables = {name: np.empty(rows, row) for name, rows, row in elements}
    for table in tables.values():
        file.readinto(table.view(np.uint8))  # type: ignore[attr-defined]
    return tables


def _read_elements(header: str) -> list[tuple[str, int, np.dtype]]:
    """The name, length and row type of each."""
    order = ""
    elements: list[tuple[str, int, dict[str, str]]] = []
    for line in header.splitlines()[1:]:
        match line.split():
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["format", "ascii", _]:
                raise InputError("the PLY file is text; splats are read from binary PLY")
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, count] if order and count.isdigit() and len(count) < 20:
                check_count(int(count))
                elements.append((name, int(count), {}))
            case ["property", "list", *_]:
                if not elements or elements[-1][1]:  # mesh editors write an element of no faces
                    raise InputError("the PLY file holds a mesh, not splats")
            case ["property", kind, name] if elements and kind in _TYPES and name not in elements[-1][2]:
                elements[-1][2][name] = order + _TYPES[kind]
            case _:
                raise InputError(f"the PLY header has a line that cannot be read: {line[:60]!r}")
    return [(name, rows, np.dtype(list(properties.items()))) for name, rows, properties in elements if properties]


def _columns(table: Table, names: Iterable[str], dtype: type = np.float32) -> NDArray[Any]:  # [N, len(names)]
    names = list(names)
    columns: NDArray[Any] = np.empty((len(table), len(names)), dtype)
    for index, name in enumerate(names):
        if name not in (table.dtype.names or ()):
            raise InputError(f"the PLY file does not hold Gaussian splats: it has no property {name}")
        columns[:, index] = table[name]
    return columns


def _higher_harmonics(table: Table) -> Floats:  # [N, K - 1, 3]
    count = sum(name.startswith("f_rest_") for name in table.dtype.names or ())
    if count not in [3 * ((degree + 1) ** 2 - 1) for degree in range(MAX_DEGREE + 1)]:
        raise InputError(f"the PLY file has {count} f_rest properties, where 0, 9, 24 or 45 are expected")
    return _columns(table, _numbered("f_rest", count)).reshape(len(table), 3, count // 3).transpose(0, 2, 1)


def _from_standard(tables: dict[str, Table], block: slice) -> Splats:
    """Editors write the logit of a wholly opaque splat, and the logarithm of a flat one's depth, as infinite."""
    vertices = tables["vertex"][block]
    scales, opacities = _columns(vertices, _numbered("scale", 3)), _columns(vertices, ["opacity"])[:, 0]
    return Splats(
        _columns(vertices, "xyz"),
        np.where(scales == -np.inf, np.float32(-_AS_GOOD_AS_INFINITE), scales),
        _columns(vertices, _numbered("rot", 4)),
        np.where(np.isinf(opacities), np.sign(opacities) * _AS_GOOD_AS_INFINITE, opacities),
        np.concatenate([_columns(vertices, _numbered("f_dc", 3))[:, None], _higher_harmonics(vertices)], axis=1),
    )


def _fractions(words: Ints, widths: Sequence[int]) -> Floats:  # [N] -> [N, len(widths)]
    """Bit fields, highest first, each scaled to between 0 and 1."""
    shifts = sum(widths) - np.cumsum(widths)
    largest = 2 ** np.array(widths) - 1
    return ((words[:, None] >> shifts) & largest) / largest


def _from_compressed(tables: dict[str, Table], block: slice) -> Splats:
    vertices, chunks = tables["vertex"], tables["chunk"]
    names = (f"packed_{part}" for part in ("position", "rotation", "scale", "color"))
    position, rotation, scale, colour = _columns(vertices[block], names, np.uint32).T
    if len(chunks) * _CHUNK < len(vertices) or len(tables.get("sh", vertices)) != len(vertices):
        raise InputError("the compressed PLY file's elements differ in length")

    def within_chunk_range(fractions: Floats, names: Sequence[str]) -> Floats:
        own = chunks[np.arange(*block.indices(len(vertices))) // _CHUNK]
        low, high = (_columns(own, (f"{end}_{name}" for name in names)) for end in ("min", "max"))
        return low + fractions * (high - low)

    rgba = _fractions(colour, (8, 8, 8, 8))
    rgb = within_chunk_range(rgba[:, :3], "rgb") if "min_r" in (chunks.dtype.names or ()) else rgba[:, :3]
    sh = [(rgb[:, None] - 0.5) / SH_DC]
    if "sh" in tables:
        sh.append(((_higher_harmonics(tables["sh"][block]) + 0.5) / 256 - 0.5) * 8)
    return Splats(
        within_chunk_range(_fractions(position, (11, 10, 11)), "xyz"),
        within_chunk_range(_fractions(scale, (11, 10, 11)), ("scale_x", "scale_y", "scale_z")),
        quaternions_from_smallest_three((_fractions(rotation, (10, 10, 10)) - 0.5) * math.sqrt(2), rotation >> 30),
        logits_from_opacities(rgba[:, 3]),
        np.concatenate(sh, axis=1),
    )
