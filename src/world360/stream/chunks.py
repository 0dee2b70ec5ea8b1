"""Splats as a row of whole PLY files, the most important first."""

import math

from world360.errors import InputError, StreamError
from world360.native.splats import Splats
from world360.stream.messages import MAX_CHUNKS, MAX_PAYLOAD, MalformedMessage

_SMALLEST_CHUNK = 16384  # splats


def split_splats(splats: Splats) -> list[bytes]:
    """At least one file, even for no splats. They should be finite, or the files will hold fewer."""
    degree = splats.degree
    while degree and not splats.sh[:, degree**2 :].any():  # files pad the harmonics with zeros
        degree -= 1
    splats = splats if degree == splats.degree else splats.with_degree(degree)
    step = max(_SMALLEST_CHUNK, math.ceil(len(splats) / MAX_CHUNKS))
    floats_each = 14 + 3 * splats.sh.shape[1]
    if 4 * floats_each * step > MAX_PAYLOAD - 4096:
        raise StreamError(f"{len(splats):,} splats of degree {splats.degree} are too many to stream")
    order = splats.importance_order()
    return [splats[order[start : start + step]].to_ply(degree) for start in range(0, len(order) or 1, step)]


def read_chunk(data: bytes) -> Splats:
    try:
        return Splats.from_ply(data)
    except InputError as error:
        raise MalformedMessage(str(error)) from error
