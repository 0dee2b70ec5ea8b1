"""Every option of a run, with its default."""

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING

from world360.errors import InputError

if TYPE_CHECKING:
    from world360.engine.generators.base import Generator

GENERATORS = {  # each class is made from the Settings
    "patch": "world360.engine.generators.patch:PatchGenerator",
    "mini": "world360.engine.generators.mini:MiniGenerator",
    "wan": "world360.engine.generators.wan:WanGenerator",
    "sphere": "world360.engine.generators.sphere:SphereGenerator",
    "lift": "world360.engine.generators.lift:LiftGenerator",
}
GENERATOR_CHOICES = ("auto", *GENERATORS)
PRESETS = ("quality", "default", "draft", "realtime")

_RANGES = {  # inclusive
    "steps": (Integral, 1, 1000),
    "guidance": (Real, 0, 100),
    "image_guidance": (Real, 0, 100),
    "frames": (Integral, 1, math.inf),
    "width": (Integral, 64, 8192),
    "fov": (Real, 1, 170),
    "seed": (Integral, 0, 2**32 - 1),
    "start": (Real, 0, 10**9),
    "end": (Real, 0, math.inf),
    "max_splats": (Integral, 1000, math.inf),
    "camera_height": (Real, 0.01, 10_000),
}


@dataclass(frozen=True)
class Settings:
    """The keywords of `generate_world`, which are also the flags of the command line."""

    generator: "str | Generator" = "auto"
    model: str | None = None  # a folder or a hub id
    prompt: str | None = None
    preset: str = "default"
    steps: int | None = None
    guidance: float | None = None
    image_guidance: float | None = None
    attention: str | None = None  # a diffusers attention back end
    frames: int | None = None
    width: int = 2048
    fov: float | None = None
    cameras: str | None = None  # a COLMAP model of the input's frames
    surroundings: str | None = None  # a panorama to start the memory with
    seed: int = 0
    start: float = 0.0
    end: float | None = None
    splats: bool = True
    max_splats: int | None = None
    camera_height: float | None = None  # metres above the ground
    publish: str | None = None
    keys: str | None = None  # a folder of CURVE keys, for publishing beyond loopback
    insecure: bool = False  # publish beyond loopback without keys
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name, (kind, low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is None and getattr(Settings, name) is None:
                continue
            if not isinstance(value, kind) or not low <= float(value) <= high:
                noun = "a whole number" if kind is Integral else "a number"
                span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
                raise InputError(f"{name} must be {noun} {span}, not {value!r}")
        if self.width % 4:
            raise InputError(f"width must be a multiple of 4, as H.264 needs even sides, not {self.width}")
        if self.end is not None and self.end <= self.start:
            raise InputError(f"end ({self.end} s) must come after start ({self.start} s)")
        for name, choices in (("generator", GENERATOR_CHOICES), ("preset", PRESETS)):
            value = getattr(self, name)
            if isinstance(value, str) and value not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        for name in ("model", "cameras", "surroundings", "keys"):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, os.fspath(path))

    def inputs(self, source: Path | None) -> list[Path]:
        """The source, and every file or folder that a setting names for reading."""
        return [Path(path) for path in (source, self.model, self.cameras, self.surroundings) if path]

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.width // 2
