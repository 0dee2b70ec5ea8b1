"""world.json: its layout, and its form on disk."""

import json
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from world360.errors import InputError
from world360.native.arrays import Size
from world360.native.camera import Camera
from world360.report import Finding, Report

FORMAT = 1

Number = Annotated[float, msgspec.Meta(gt=-1e15, lt=1e15)]  # so neither NaN nor infinite
Vector = tuple[Number, Number, Number]
Side = Annotated[int, msgspec.Meta(gt=0)]


class Pose(msgspec.Struct):
    """The input camera at one frame."""

    time: Number
    fov_x: Annotated[float, msgspec.Meta(gt=0, le=360)]
    rotation: tuple[Vector, Vector, Vector]  # world_from_camera, by rows
    position: Vector

    @classmethod
    def of(cls, time: float, camera: Camera) -> "Pose":
        rotation, position = (np.round(array, 8).tolist() for array in (camera.rotation, camera.position))
        return cls(round(float(time), 6), round(float(camera.fov_x), 4), rotation, position)

    def camera(self, size: Size) -> Camera:
        return Camera(*size, self.fov_x, np.array(self.rotation), np.array(self.position))


class Origin(msgspec.Struct):
    source: str
    detail: str


class Record(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    generator: str
    fps: Annotated[float, msgspec.Meta(gt=0, lt=1e15)]
    size: tuple[Side, Side]
    input: str | None = None  # the file's name, without its folder
    input_size: tuple[Side, Side]
    prompt: str | None = None
    seed: int = 0
    camera_height: Annotated[float, msgspec.Meta(gt=0, lt=1e15)] | None = None  # metres, if it was given
    measured: dict[str, Origin] = {}
    assumed: dict[str, Origin] = {}
    notes: list[str] = []
    shots: list[int] = msgspec.field(default_factory=lambda: [0])  # the first frame of each
    frames: Annotated[list[Pose], msgspec.Meta(min_length=1)]

    @property
    def report(self) -> Report:
        findings = {
            quantity: Finding(origin.source, measured, origin.detail)
            for measured, origins in ((True, self.measured), (False, self.assumed))
            for quantity, origin in origins.items()
        }
        return Report(findings, list(self.notes))

    def set_report(self, report: Report) -> None:
        self.measured, self.assumed, self.notes = {}, {}, list(report.notes)
        for quantity, finding in report.findings.items():
            (self.measured if finding.measured else self.assumed)[quantity] = Origin(finding.source, finding.detail)

    def save(self, path: Path) -> None:
        """Indented for reading, with one line for each frame. ASCII only, so that any encoding reads it."""
        fields = msgspec.to_builtins(self)
        frames = ",\n    ".join(map(json.dumps, fields.pop("frames")))
        head = json.dumps(fields, indent=2).removesuffix("\n}")
        path.write_text(f'{head},\n  "frames": [\n    {frames}\n  ]\n}}\n', encoding="ascii")

    @classmethod
    def load(cls, path: Path) -> "Record":
        try:
            fields = json.loads(path.read_bytes())
            if msgspec.convert(fields, _Versioned, strict=False).format != FORMAT:
                raise ValueError(f"it is format {fields['format']}, and this world360 reads format {FORMAT}")
            record = msgspec.convert(fields, cls, strict=False)  # other tools write 1 as 1.0
            bounds = [*record.shots, len(record.frames)]
            if bounds[0] != 0 or bounds != sorted(set(bounds)):
                raise ValueError(f"`shots` must rise from 0, within the {len(record.frames)} frames")
            return record
        except NotADirectoryError as error:
            raise InputError(f"{path.parent}: is a file; give the folder that `world360 generate` made") from error
        except OSError as error:
            raise InputError(f"{path.parent}: not a finished world ({path.name}: {error.strerror})") from error
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise InputError(f"{path}: cannot be read: {error}") from error


class _Versioned(msgspec.Struct):
    format: int
