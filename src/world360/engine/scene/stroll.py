"""What a walk's 3D world is built from: its finished panoramas with the memory's depth, and its own keyframes."""

from pathlib import Path

import numpy as np

from world360.engine.frames import Frame
from world360.engine.memory.shelf import Shelf
from world360.engine.memory.walk import WalkMemory, station_spacing
from world360.engine.scene.survey import add_colmap, survey_still, weight_of
from world360.engine.settings import Settings
from world360.native.camera import Camera
from world360.native.remap import resize_erp
from world360.recon.spacing import spaced
from world360.recon.viewpoint import Viewpoint
from world360.report import Finding, Report

_MOST_PANORAMAS, _MOST_KEYFRAMES, _WIDEST = 32, 24, 2048


class Stroll:
    """Watches one shot's frames go by, and shelves one at each step; the steps lengthen on a long path."""

    def __init__(self, memory: WalkMemory, folder: Path) -> None:
        self._shelf, self._pictures = Shelf(folder, 0), Shelf(folder, 0)
        self._keyframe_count, self._cameras = memory.keyframe_count, []
        for index, picture in enumerate(map(memory.picture, spaced(memory.keyframe_count, _MOST_KEYFRAMES))):
            self._pictures[index] = {"image": picture.image}
            self._cameras.append(picture.camera)
        self._positions: list[np.ndarray] = []
        self._spacing = 0.0

    def add(self, frame: Frame) -> None:
        assert frame.nearness is not None
        position = frame.camera.position
        if self._positions and np.linalg.norm(position - self._positions[-1]) < self._spacing:
            return
        width = min(frame.image.shape[1], _WIDEST)
        image = resize_erp(frame.image, (width, width // 2))
        self._shelf[len(self._positions)] = {
            "image": image,
            "nearness": frame.nearness,
            "weight": weight_of(frame.observed),
        }
        self._positions.append(position)
        self._spacing = station_spacing(frame.nearness) * 2 ** (len(self._positions) // (2 * _MOST_PANORAMAS))

    def survey(self, folder: Path, report: Report) -> list[Viewpoint]:
        viewpoints = []
        steps = np.linalg.norm(np.diff(self._positions, axis=0, prepend=self._positions[:1]), axis=1)
        along = np.cumsum(steps)
        nearest = np.abs(along - np.linspace(0, along[-1], _MOST_PANORAMAS)[:, None]).argmin(axis=1)
        for index in np.unique(nearest).tolist():
            kept = self._shelf[index]
            height, width = kept["image"].shape[:2]
            camera = Camera(width, height, position=self._positions[index])
            with np.errstate(divide="ignore"):
                viewpoints.append(Viewpoint(camera, kept["image"], 1 / kept["nearness"], kept["weight"]))
        add_colmap(folder, viewpoints, report)
        detail = f"from the parallax of {self._keyframe_count} keyframes where seen, and guessed elsewhere"
        report.findings["depth"] = Finding("stereo", True, detail)
        return viewpoints + [Viewpoint(camera, self._pictures[i]["image"]) for i, camera in enumerate(self._cameras)]


def survey_shot(
    still: Frame, folder: Path, report: Report, strolls: dict[int, Stroll], settings: Settings
) -> list[Viewpoint]:
    """What the 3D world of this frame's shot is built from: the whole walk, or else the frame alone."""
    if still.shot in strolls:
        return strolls[still.shot].survey(folder, report)
    return survey_still(still, folder, report, settings)
