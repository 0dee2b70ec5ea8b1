"""Gaussian splats as plain arrays, in the units of a standard 3DGS PLY."""

import io
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from world360.errors import InputError, OutputError
from world360.files import replacing
from world360.native.arrays import Floats, Ints, Mask

SH_DC = 0.28209479177387814  # colour = 0.5 + SH_DC · sh[:, 0]
MAX_DEGREE = 3
MAX_SPLATS = 30_000_000  # the most that a file may hold
_BLOCK = 8192  # splats that are converted together, and stay in the cache meanwhile
_MOST_THREADS = 8  # more would only wait for memory

T = TypeVar("T")


def sh_basis(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """The 15 harmonics of degrees 1 to 3 at a unit direction, as 3DGS orders and signs them. Any array type works."""
    xx, yy, zz = x * x, y * y, z * z
    return (
        -0.4886025119029199 * y,
        0.4886025119029199 * z,
        -0.4886025119029199 * x,
        1.0925484305920792 * x * y,
        -1.0925484305920792 * y * z,
        0.31539156525252005 * (2 * zz - xx - yy),
        -1.0925484305920792 * x * z,
        0.5462742152960396 * (xx - yy),
        -0.5900435899266435 * y * (3 * xx - yy),
        2.890611442640554 * x * y * z,
        -0.4570457994644658 * y * (4 * zz - xx - yy),
        0.3731763325901154 * z * (2 * zz - 3 * xx - 3 * yy),
        -0.4570457994644658 * x * (4 * zz - xx - yy),
        1.445305721320277 * z * (xx - yy),
        -0.5900435899266435 * x * (xx - 3 * yy),
    )


def quaternions_from_matrices(matrices: Floats) -> Floats:  # [..., 3, 3] -> [..., 4] wxyz
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(matrices, (-2, -1), (0, 1))
    # Row k is the quaternion times four times its own kth part; the largest of those parts loses least precision.
    rows = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    best = np.take_along_axis(rows, np.einsum("kk...->k...", rows).argmax(0)[None, None], 0)[0]
    return np.moveaxis(best / np.linalg.norm(best, axis=0), 0, -1)


@dataclass(frozen=True, eq=False)
class Splats:
    """All arrays are float32, in world axes."""

    means: Floats  # [N, 3]
    log_scales: Floats  # [N, 3]
    rotations: Floats  # [N, 4] quaternions, wxyz
    opacity_logits: Floats  # [N]
    sh: Floats  # [N, (degree + 1)², 3]

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, np.ascontiguousarray(getattr(self, field.name), np.float32))

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, index: slice | Ints | Mask) -> "Splats":
        return Splats(*(array[index] for array in self.arrays))

    @property
    def arrays(self) -> tuple[Floats, ...]:
        return self.means, self.log_scales, self.rotations, self.opacity_logits, self.sh

    @property
    def degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1

    @property
    def opacities(self) -> Floats:  # [N], 0 to 1
        return 0.5 + 0.5 * np.tanh(self.opacity_logits / 2)

    @property
    def colours(self) -> Floats:  # [N, 3] sRGB, nominally 0 to 1
        return 0.5 + SH_DC * self.sh[:, 0]

    @staticmethod
    def concatenate(parts: Sequence["Splats"]) -> "Splats":
        degree = max(part.degree for part in parts)
        return Splats(*map(np.concatenate, zip(*(part.with_degree(degree).arrays for part in parts), strict=True)))

    @staticmethod
    def by_blocks(make: Callable[[slice], "Splats"], count: int) -> "Splats":
        """The splats that `make` gives for each block of `range(count)`."""
        whole = Splats(*(np.empty((count, *array.shape[1:]), np.float32) for array in make(slice(0)).arrays))

        def fill(block: slice) -> None:
            for target, array in zip(whole.arrays, make(block).arrays, strict=True):
                target[block] = array

        list(in_blocks(fill, count))
        return whole

    def with_degree(self, degree: int) -> "Splats":
        """Drop harmonics above `degree`, or pad with zeros up to it."""
        count = (degree + 1) ** 2
        missing = count - self.sh.shape[1]
        return replace(self, sh=np.pad(self.sh, ((0, 0), (0, missing), (0, 0))) if missing > 0 else self.sh[:, :count])

    def finite(self) -> "Splats":
        """Without the splats that hold a NaN or an infinity, or whose quaternion is zero."""
        good: Mask = np.asarray(self.rotations.any(axis=1))
        for array in self.arrays:
            if not np.isfinite(array).all():
                good &= np.isfinite(array).reshape(len(self), -1).all(axis=1)
        return self if good.all() else self[good]

    def importance_order(self, viewpoint: Floats | None = None) -> Ints:
        """Indices by falling opacity times solid angle from `viewpoint` (the origin): any prefix is a coarse world."""
        offsets = self.means if viewpoint is None else self.means - viewpoint
        log_area = self.log_scales.sum(axis=1) - self.log_scales.min(axis=1)
        log_distance = np.log(np.linalg.norm(offsets.astype(np.float64), axis=1) + 1e-6)
        return np.argsort(2 * log_distance - log_area + np.logaddexp(0, -self.opacity_logits), kind="stable")

    def transformed(self, rotation: Floats, translation: Floats | float = 0.0, scale: float = 1.0) -> "Splats":
        """Every point p moved to `scale · rotation · p + translation`; view-dependent colour turns with it."""
        w, x, y, z = quaternions_from_matrices(rotation)
        turn = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]], np.float32)
        sh = self.sh
        if self.degree and not np.array_equal(rotation, np.eye(3)):
            probes = np.random.default_rng(0).normal(size=(3, 32))
            probes /= np.linalg.norm(probes, axis=0)
            before, after = (np.stack(sh_basis(*p)[: sh.shape[1] - 1], axis=1) for p in (probes, rotation @ probes))
            mixing = np.eye(sh.shape[1])
            mixing[1:, 1:] = np.linalg.lstsq(after, before)[0].round(12)
            sh = (sh.reshape(-1, 3 * len(mixing)) @ np.kron(mixing.T, np.eye(3)).astype(np.float32)).reshape(sh.shape)
        means = self.means @ (scale * rotation.T).astype(np.float32) + translation
        return Splats(means, self.log_scales + math.log(scale), self.rotations @ turn, self.opacity_logits, sh)

    def to_ply(self, degree: int = MAX_DEGREE) -> bytes:
        """A standard 3DGS PLY. Degree 3 gives all 62 properties, which some importers need."""
        from world360.native import ply

        return b"".join(ply.encode(self.finite(), degree))

    def to_spz(self) -> bytes:
        """An SPZ file of version 2, which every reader knows. Its axes are SPZ's own: y up, z backward."""
        from world360.native import spz

        return b"".join(spz.encode(self.finite()))

    @staticmethod
    def from_ply(data: bytes) -> "Splats":
        """Read a standard or a SuperSplat-compressed PLY. Splats that hold a NaN are left out."""
        from world360.native import ply

        return ply.decode(io.BytesIO(data))

    @staticmethod
    def from_spz(data: bytes) -> "Splats":
        """Read SPZ version 2, 3 or 4."""
        from world360.native import spz

        return spz.decode(io.BytesIO(data))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a .ply or .spz file, whole or not at all."""
        from world360.native import ply, spz

        path = Path(path)
        encode = {".ply": ply.encode, ".spz": spz.encode}.get(path.suffix.lower())
        if encode is None:
            raise OutputError(f"{path}: splats are saved as .ply or .spz")
        try:
            with replacing(path) as partial, partial.open("wb") as file:
                file.writelines(encode(self.finite()))
        except OSError as error:
            raise OutputError(f"{path}: {error.strerror}") from error

    @staticmethod
    def load(path: str | PathLike[str]) -> "Splats":
        """Read a .ply or .spz file."""
        from world360.native import ply, spz

        path = Path(path)
        decode = {".ply": ply.decode, ".spz": spz.decode}.get(path.suffix.lower())
        if decode is None:
            raise InputError(f"{path}: splats are read from .ply or .spz")
        try:
            with path.open("rb") as file:
                return decode(file)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


def in_blocks(work: Callable[[slice], T], count: int) -> Iterator[T]:
    """What `work` returns for each block of `range(count)`, in order, on threads. There is always one block."""
    blocks = [slice(start, start + _BLOCK) for start in range(0, count or 1, _BLOCK)]
    is_shared = len(blocks) > 2 and threading.main_thread().is_alive()  # once that has ended, pools take no work
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        yield from (pool.map if is_shared else map)(work, blocks)


def check_count(count: int) -> None:
    """Refuse a file by its header, before anything is unpacked."""
    if count > MAX_SPLATS:
        raise InputError(f"holds {count:,} splats, and the limit is {MAX_SPLATS:,}")


def logits_from_opacities(opacities: Floats) -> Floats:
    """The inverse of the sigmoid, kept finite at 0 and 1."""
    clipped = np.clip(opacities, 1e-6, 1 - 1e-6)
    return np.log(clipped / (1 - clipped))


def quaternions_from_smallest_three(smallest: Floats, largest_index: Ints) -> Floats:  # [N, 3], [N] -> [N, 4]
    """Restore unit quaternions whose largest part was left out."""
    is_largest = np.arange(4) == largest_index[:, None]
    quaternions = np.empty(is_largest.shape, np.float32)
    quaternions[~is_largest] = smallest.ravel()
    quaternions[is_largest] = np.sqrt(np.maximum(0, 1 - np.square(smallest).sum(axis=1)))
    return quaternions
