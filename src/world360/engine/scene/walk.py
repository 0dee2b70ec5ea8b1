"""The survey of 360° footage: where its camera went, its frames made level, and the viewpoints to train on."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, islice, pairwise
from pathlib import Path

import numpy as np

from world360.engine.frames import Frame
from world360.engine.journal import Entries
from world360.engine.media import SourceFrame
from world360.engine.prefetch import ahead
from world360.engine.scene.footage import Footage, has_path, observed_in
from world360.engine.scene.survey import add_colmap, scale_finding, survey_still, warn, weight_of
from world360.engine.settings import Settings
from world360.engine.stills import MOST_SHOTS
from world360.native.arrays import Size
from world360.native.camera import Camera
from world360.native.remap import resize_erp, rotate_erp
from world360.recon.depth.stereo import measure_depths
from world360.recon.rig.keyframes import sight
from world360.recon.rig.path import Shot, split_at_cuts, trace_shot
from world360.recon.rig.structure import Sighting, Structure
from world360.recon.spacing import spaced
from world360.recon.viewpoint import CAMERA_HEIGHT, Viewpoint
from world360.report import Finding, Progress, Report

MOST_VIEWPOINTS = 48
_TRACKING_WIDTH, _VIEWPOINT_WIDTH, _STEREO_WIDTH = 2048, 2048, 1024
_DEPTH_SPACING = 0.15  # of the distance to the nearest quarter of the scene


class Walk:
    """Reads the footage once to find its path, and again for each of `frames` and `survey`."""

    def __init__(
        self,
        footage: Footage,
        settings: Settings,
        progress: Progress,
        download: bool = False,
        kept: Entries | None = None,
    ) -> None:
        """The path is taken from `kept`, if an interrupted run found it."""
        self._footage, self._settings, self._progress = footage, settings, progress
        self._tracked, self._download = 0, download
        # Only this reading goes on to the very end, where a damaged file's note is made.
        self.shots, footage.source.notes = (kept or Entries()).once(
            "path", lambda: (self._find_shots(), footage.source.notes)
        )
        self._starts = [0, *accumulate(len(shot.cameras) for shot in self.shots)]
        self.count = self._starts[-1]
        progress("Tracking", self.count, self.count)

    def _find_shots(self) -> list[Shot]:
        """Only those that will have a 3D world keep their points."""
        shots: list[Shot] = []
        for shot in self._trace():
            shots.append(shot)
            with_pieces = sorted((shot for shot in shots if shot.piece), key=lambda shot: -len(shot.cameras))
            for lesser in with_pieces[MOST_SHOTS:]:
                lesser.piece = lesser.rider = None
        return shots

    def _trace(self) -> Iterator[Shot]:
        footage, height = self._footage, self._settings.camera_height or CAMERA_HEIGHT
        if not footage.world:
            yield from (trace_shot(shot, height) for shot in split_at_cuts(self._sightings(footage.frames())))
            return
        frames = footage.frames()
        for start, stop in pairwise([0, *footage.cuts, len(footage.cameras)]):
            known = [Camera(*footage.source.size, position=camera.position) for camera in footage.cameras[start:stop]]
            if has_path(known):
                yield trace_shot(self._sightings(islice(frames, stop - start)), height, known)
            else:
                yield Shot([camera for camera, _ in zip(known, frames, strict=False)])

    def _sightings(self, frames: Iterable[tuple[SourceFrame, SourceFrame | None]]) -> Iterator[Sighting]:
        size = _capped(self._footage.source.size, _TRACKING_WIDTH)
        small = _capped(size, 512)
        greys = ((frame.grey(size), observed_in(mask, small) if mask else None) for frame, mask in frames)
        for sighting in sight(ahead(greys)):
            self._tracked += 1
            self._progress("Tracking", self._tracked, max(self._footage.count or 0, self._tracked + 1))
            yield sighting

    def describe(self, report: Report) -> None:
        main = max(self.shots, key=lambda shot: len(shot.cameras))
        for trouble, count in sum((shot.troubles for shot in self.shots), Counter[str]()).items():
            warn(report, f"{count} of {self.count} frames did not register: {trouble}")
        if len(self.shots) > 1:
            report.note(f"Cuts or lost tracks divide the video into {len(self.shots)} shots; the longest is the world.")

        if main.piece:
            structure = main.piece.structure
            miss = np.median(structure.errors) * structure.cameras[0].focal
            detail = f"{main.registered} of {len(main.cameras)} frames, to {miss:.2f} px"
            report.findings["path"] = Finding("colmap_rig", True, detail)
        elif not self._footage.world and self.count > 1:
            detail = (
                "not found, so taken as one place" if main.troubles else "no parallax: the camera stays in one place"
            )
            report.findings["path"] = Finding("none" if main.troubles else "stationary", not main.troubles, detail)
        if not main.gravity:  # a finished world keeps its level and scale
            return
        report.findings["gravity"] = main.gravity
        if main.piece:
            guess = Finding("scene_size", False, "a guess, as no ground is in sight")
            report.findings["scale"] = scale_finding(self._settings) if main.is_ground_measured else guess

    def frames(self, size: Size, wanted: Collection[int] | None = None) -> Iterator[Frame]:
        """Level and steady."""
        footage, observed = self._footage, np.ones(size[::-1], bool)
        poses = ((number, camera) for number, shot in enumerate(self.shots) for camera in shot.cameras)
        stop = None if wanted is None else max(wanted, default=-1) + 1
        for (shot, pose), (frame, mask) in zip(islice(poses, stop), footage.frames(), strict=False):
            if wanted is not None and frame.index not in wanted:
                continue
            image = frame.scaled(size)
            if np.abs(pose.rotation - np.eye(3)).max() * size[0] > 0.5:  # a twelfth of a pixel
                image = rotate_erp(image, pose.rotation.T)
            if mask and not np.array_equal(latest := observed_in(mask, size), observed):
                observed = latest
            own = footage.cameras[frame.index] if footage.world else Camera(*footage.source.size)
            camera = replace(own, rotation=pose.rotation @ own.rotation, position=pose.position)
            yield Frame(frame.index, frame.time, image, camera, observed, shot)

    def survey(self, still: Frame, folder: Path, report: Report) -> list[Viewpoint]:
        """What the shot of `still` is built from. Its COLMAP model is written into `folder`."""
        shot, start = self.shots[still.shot], self._starts[still.shot]
        if shot.piece is None or shot.rider is None:
            download, self._download = self._download, False  # one try is enough for all the shots
            return survey_still(still, folder, report, self._settings, download)
        first, last = start + shot.piece.frames[0], start + shot.piece.frames[-1]
        if last + 1 - first < shot.registered:
            warn(report, f"The 3D world covers frames {first} to {last}; --start and --end choose another part.")

        chosen = spaced(len(shot.piece.keyframes), MOST_VIEWPOINTS)
        structure, size = shot.piece.structure.seen_by(chosen), _capped(self._settings.size, _VIEWPOINT_WIDTH)
        wanted = {start + shot.piece.keyframes[key] for key in chosen}
        images, weights = [], []
        for frame, camera in zip(ahead(self.frames(size, wanted)), structure.cameras, strict=True):
            weight = weight_of(frame.observed)
            weight[rotate_erp(255 * shot.rider.astype(np.uint8), camera.rotation.T, weight.shape[::-1]) > 127] = 0
            images.append(frame.image)
            weights.append(weight)

        structure, with_depth = structure.in_world_axes(size), _spread_by_distance(structure)
        small = [resize_erp(image, _capped(size, _STEREO_WIDTH)) for image in images]
        depths = measure_depths(small, [weight == 0 for weight in weights], structure, with_depth, self._progress)
        by_index = {k: depth for k, depth in zip(with_depth, depths, strict=True) if np.isnan(depth).mean() < 0.5}
        viewpoints = [
            Viewpoint(camera, image, by_index.get(index), weight)
            for index, (camera, image, weight) in enumerate(zip(structure.cameras, images, weights, strict=True))
        ]
        detail = f"from the parallax of {len(viewpoints)} of {len(shot.piece.keyframes)} keyframes"
        report.findings["depth"] = Finding("stereo", True, detail)
        add_colmap(folder, viewpoints, report, structure)
        return viewpoints


def _capped(size: Size, most: int) -> Size:
    width = min(size[0], most) // 4 * 4
    return width, width // 2


def _spread_by_distance(structure: Structure) -> list[int]:
    """The cameras that need depth of their own: the first, the last, and each that is well on from the one before."""
    chosen, cameras = [0], structure.cameras
    for index in range(1, len(cameras)):
        step = np.linalg.norm(cameras[index].position - cameras[chosen[-1]].position)
        if step > _DEPTH_SPACING * np.percentile(structure.distances_from(index), 25) or index == len(cameras) - 1:
            chosen.append(index)
    return chosen
