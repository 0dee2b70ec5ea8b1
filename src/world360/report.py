"""How stages tell the user what they are doing, and what they measured or had to assume."""

from collections.abc import Callable
from dataclasses import dataclass, field

Progress = Callable[[str, int, int | None], None]
"""Called as `progress(stage, done, total)`; `total` is None where it is not known."""


def no_progress(stage: str, done: int, total: int | None) -> None:
    """The default `Progress`."""


@dataclass(frozen=True)
class Finding:
    """Where one quantity came from."""

    source: str  # a short fixed word for programs, such as "exif" or "layout_prior"
    measured: bool
    detail: str  # a phrase for people, such as "62.1° from 14 keyframes"


@dataclass
class Report:
    """Collects findings and notes for world.json and the closing summary."""

    findings: dict[str, Finding] = field(default_factory=dict)  # by quantity: "lens", "gravity", "depth", ...
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def take(self, other: "Report") -> None:
        self.findings.update(other.findings)
        for text in other.notes:
            self.note(text)
