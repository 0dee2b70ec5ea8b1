"""Choosing a few of many frames."""

import numpy as np


def spaced(count: int, most: int) -> list[int]:
    """At most `most` of `range(count)`, evenly spread, with both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()
