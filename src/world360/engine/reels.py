"""panorama.mp4 and observed.mp4, written in pieces that outlast an interruption."""

from contextlib import ExitStack
from pathlib import Path

from world360.engine.frames import Frame
from world360.engine.journal import Journal
from world360.engine.media import MaskWriter, PanoramaWriter, Source
from world360.engine.media.joining import join_panoramas
from world360.engine.record import Pose
from world360.native.arrays import Size

_NAMES = "panorama", "observed"


class Reels(ExitStack):
    """Use it in a `with` block. Each commit of the journal finishes a piece, and the next frame starts another."""

    def __init__(self, journal: Journal, fps: float) -> None:
        super().__init__()
        self._journal, self._fps = journal, fps
        self._firsts: list[int] = journal.state.setdefault("pieces", [])  # the first frame of each
        self.poses: list[Pose] = [pose for first in self._firsts for pose in journal.load(f"poses-{first}")]
        self._writers: tuple[PanoramaWriter, MaskWriter] | None = None
        journal.before_commit.append(self._finish_piece)

    def write(self, frame: Frame) -> None:
        if self._writers is None:
            self._firsts.append(len(self.poses))
            panoramas, masks = (self._piece(name, self._firsts[-1]) for name in _NAMES)
            self._writers = (
                self.enter_context(PanoramaWriter(panoramas, frame.size, self._fps)),
                self.enter_context(MaskWriter(masks, frame.size, self._fps)),
            )
        self.poses.append(Pose.of(frame.time, frame.camera))
        time = frame.time - self.poses[self._firsts[-1]].time
        self._writers[0].write(frame.image, time, frame.changed)
        self._writers[1].write(frame.observed, time)

    def _finish_piece(self) -> None:
        if self._writers:
            self.close()
            self._writers = None
            self._journal.save(f"poses-{self._firsts[-1]}", self.poses[self._firsts[-1] :])

    def join(self, folder: Path, size: Size, sound_from: Source | None) -> None:
        for name, sound in zip(_NAMES, (sound_from, None), strict=True):
            pieces = [(self.poses[first].time, self._piece(name, first)) for first in self._firsts]
            join_panoramas(folder / f"{name}.mp4", pieces, size, self._fps, sound)

    def _piece(self, name: str, first: int) -> Path:
        return self._journal.folder / f"{name}-{first}.mp4"
