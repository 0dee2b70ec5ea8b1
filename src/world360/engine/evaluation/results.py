"""What an evaluation finds, and the files that show it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path

import jinja2

from world360.engine.evaluation.scoring import MEANINGS, Scores
from world360.engine.evaluation.trials import Trial
from world360.engine.media import VideoWriter, save_picture
from world360.native.arrays import Image
from world360.native.camera import rotation_from_angles
from world360.native.remap import erp_to_perspective, resize_erp

_VBENCH_YAWS = {"front": 0, "right": 90, "back": 180, "left": 270}
_SHOWN_WIDTH = 1024


@dataclass
class Case:
    number: str  # names its pictures and crops
    file: str
    caption: str | None
    frames: int
    scores: Scores


@dataclass
class Group:
    """All the photos, or all the videos."""

    count: int
    scores: Scores
    truth: Scores  # what the true panoramas get


@dataclass
class Results:
    generator: str
    size: tuple[int, int]
    cameras: str  # "estimated" or "true"
    seed: int
    features: str
    text_model: str | None = None
    groups: dict[str, Group] = field(default_factory=dict)
    cases: list[Case] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        (folder / "results.json").write_text(json.dumps(asdict(self), indent=2) + "\n", "ascii")
        template = files(__package__).joinpath("report.html").read_text("utf-8")
        page = jinja2.Template(template, autoescape=True).render(vars(self), meanings=MEANINGS)
        (folder / "report.html").write_text(page, "utf-8", errors="replace")


def save_pictures(folder: Path, number: str, trial: Trial, made: Sequence[Image]) -> None:
    """The middle frame's input, result and truth."""
    (folder := folder / "pictures").mkdir(exist_ok=True)
    middle, width = len(made) // 2, min(made[0].shape[1], _SHOWN_WIDTH)
    save_picture(folder / f"{number}-input.jpg", trial.pictures[middle])
    for name, panoramas in (("made", made), ("truth", trial.truth)):
        save_picture(folder / f"{number}-{name}.jpg", resize_erp(panoramas[middle], (width, width // 2)))


def save_vbench_crops(folder: Path, number: str, made: Sequence[Image], fps: float) -> None:
    """Four level 90° views, a folder for each."""
    size = (made[0].shape[1] // 8 * 2,) * 2
    for name, yaw in _VBENCH_YAWS.items():
        (side := folder / "vbench" / name).mkdir(parents=True, exist_ok=True)
        with VideoWriter(side / f"{number}.mp4", size, fps) as writer:
            for index, panorama in enumerate(made):
                writer.write(erp_to_perspective(panorama, rotation_from_angles(yaw), 90, size), index / fps)
