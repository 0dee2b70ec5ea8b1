"""Writing a world's files, and publishing them as they are made."""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import TracebackType
from typing import Self

from world360.engine.folder import RECORD, WORK, building_in
from world360.engine.frames import Frame
from world360.engine.journal import Journal
from world360.engine.media import Source, save_picture
from world360.engine.preview import contact_sheet
from world360.engine.publishing import published, publishing
from world360.engine.record import Pose, Record
from world360.engine.reels import Reels
from world360.engine.scene.survey import warn
from world360.engine.settings import Settings
from world360.engine.stills import MOST_SHOTS, StillPicker
from world360.engine.world import World
from world360.errors import OutputError, first_line
from world360.native.arrays import Image
from world360.native.splats import Splats
from world360.recon.viewpoint import Viewpoint
from world360.report import Progress, Report

Output = str | os.PathLike[str] | None
# From a shot's best frame, folder and report to what its 3D world is built from.
Survey = Callable[[Frame, Path, Report], Sequence[Viewpoint]]


class WorldWriter:
    """Within `with`, call `begin`, `write_frames` and `write_scenes`. If all succeed, `world` is there afterwards."""

    world: World

    def __init__(
        self, output: Output, source: Source | None, settings: Settings, report: Report, progress: Progress
    ) -> None:
        self._output, self._source, self._settings = output, source, settings
        self._report, self._progress = report, progress

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._temporary = None
            if self._output is None:
                temporary = self._temporary = TemporaryDirectory(prefix="world360-")
                stack.push(lambda failure, *_: temporary.cleanup() if failure else None)
            self._destination = Path(temporary.name if self._output is None else self._output)
            self._publisher = stack.enter_context(publishing(self._settings))  # its end comes when the files are there
            reading = self._settings.inputs(self._source.path if self._source else None)
            building = building_in(self._destination, overwrite=self._settings.overwrite, reading=reading)
            self.folder = stack.enter_context(building)  # where files are written until the world is whole
            self._exit = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._exit.__exit__(kind, error, trace)
        if error is None:
            self.world = World(self._destination, Record.load(self._destination / RECORD), self._temporary)

    def begin(self, job: str | None = None) -> Journal:
        """Take up what an interrupted run of the same job left. A world with no folder of its own is not resumed."""
        self._journal = Journal(self.folder / WORK, None if self._temporary else job)
        self._stills: StillPicker = self._journal.state.setdefault("stills", StillPicker())
        self._report.take(self._journal.state.get("report", Report()))
        self._journal.state["report"] = self._report
        return self._journal

    def write_frames(self, frames: Iterable[Frame], generator: str, fps: float, count: int | None) -> None:
        """`count` is an estimate, but 1 for a photo or a still, which is written as a picture."""
        is_still = count == 1 and (self._source is None or self._source.is_photo)
        with Reels(self._journal, fps) as reels:
            for frame in published(frames, self._publisher, self._settings, generator, fps):
                if not is_still:
                    reels.write(frame)
                self._stills.add(frame)
                self._progress("Panorama", frame.index + 1, count and max(count, frame.index + 1))
            self._report.take(Report(notes=self._source.notes if self._source else []))
            self._journal.commit()
        frame = self._stills.longest_first()[0].frame
        if is_still:
            save_picture(self.folder / "panorama.jpg", frame.image, panoramic=True)
            save_picture(self.folder / "observed.png", frame.observed, panoramic=True)
        else:
            reels.join(self.folder, frame.size, self._source)
        poses = reels.poses or [Pose.of(frame.time, frame.camera)]
        self._progress("Panorama", len(poses), len(poses))
        self._record = Record(
            generator=generator,
            fps=fps,
            size=frame.size,
            input=self._source.path.name if self._source and self._source.path else None,
            input_size=frame.camera.size,
            prompt=self._settings.prompt,
            seed=int(self._settings.seed),
            camera_height=self._settings.camera_height and float(self._settings.camera_height),
            shots=self._stills.shot_starts,
            frames=poses,
        )

    def write_scenes(self, survey: Survey) -> None:
        """The skybox and 3D world of each shot, the longest at the top; then the preview and the record."""
        main, *others = self._stills.longest_first()
        splats = self._write_scene(self.folder, main.frame, survey, self._report, self._publish_splats)
        for still in others:
            folder = self.folder / "shots" / f"{still.frame.shot:03}"
            folder.mkdir(parents=True)
            self._write_scene(folder, still.frame, survey, Report(notes=self._report.notes), None)
        if len(self._stills.shot_starts) > MOST_SHOTS:
            self._report.note(f"Only the {MOST_SHOTS} longest of {len(self._stills.shot_starts)} shots have a skybox.")

        path = [pose.camera(self._record.input_size) for pose in self._record.frames[main.first :][: main.length]]
        sheet = contact_sheet(self._input_picture(), main.frame.image, main.frame.observed, splats, path)
        save_picture(self.folder / "preview.jpg", sheet)
        self._record.set_report(self._report)
        self._record.save(self.folder / RECORD)

    def _write_scene(
        self, folder: Path, still: Frame, survey: Survey, report: Report, on_splats: Callable[[Splats], None] | None
    ) -> Splats | None:
        save_picture(folder / "skybox.png", still.image, panoramic=True)
        if not self._settings.splats:
            return None
        from world360.engine.scene.build import write_scene  # trimesh would delay the first frame

        try:
            surveyed = self._journal.folder / f"survey-{still.shot}"
            viewpoints = self._journal.once_reporting(surveyed.name, report, partial(_survey, survey, still, surveyed))
            _copy_into(folder, surveyed)
            kept = self._journal.part(f"splats-{still.shot}-{self._settings.max_splats}")  # the job leaves that out
            return write_scene(folder, viewpoints, self._settings, report, self._progress, on_splats, kept)
        except (OSError, OutputError):  # a full disk: the run can be carried on
            raise
        except Exception as error:  # torch, OpenCV and the rest share no base class, and none may cost the panorama
            warn(report, f"No 3D world was made: {first_line(error)}")
            report.findings.pop("splats", None)
            for path in (*folder.glob("splats.*"), *folder.glob("mesh.*")):
                path.unlink()
            return None

    def _publish_splats(self, splats: Splats) -> None:
        if self._publisher:
            self._publisher.send_splats(splats)

    def _input_picture(self) -> Image | None:
        return next(self._source.frames()).image if self._source and self._source.rereadable else None


def _survey(survey: Survey, still: Frame, folder: Path, report: Report) -> Sequence[Viewpoint]:
    shutil.rmtree(folder, ignore_errors=True)  # of a survey that was interrupted
    folder.mkdir()
    return survey(still, folder, report)


def _copy_into(folder: Path, origin: Path) -> None:
    """`shutil.copytree` would hide a full disk inside an error of its own."""
    for path in origin.iterdir():
        if path.is_dir():
            (folder / path.name).mkdir()
            _copy_into(folder / path.name, path)
        else:
            shutil.copyfile(path, folder / path.name)
