"""The stages for a generator that takes no camera: it generates first, and the input is located in what it made."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TypedDict

import cv2
import numpy as np

from world360.engine.frames import View
from world360.engine.generators.base import Generator, Label, Window, window_length
from world360.engine.locating.search import Locator, Match
from world360.engine.media import SourceFrame
from world360.engine.memory.base import UNKNOWN_GREY
from world360.engine.settings import Settings
from world360.engine.windows import Filled, Scheduler
from world360.errors import InputError
from world360.native.arrays import Floats, Image
from world360.native.camera import Camera, fov_from_focal
from world360.native.remap import perspective_to_erp, resize_erp
from world360.recon.rotations import between, vector_from_rotation
from world360.report import Finding, Report

logger = logging.getLogger(__name__)

_LENS_FRAMES = 8
_CUT_CHANGE, _CUT_COLOURS = 25, 0.4  # mean change in levels, and Bhattacharyya distance
_PULL, _MOST_LAG = 0.2, 0.4  # towards each frame's own match: a share of the way, and to within so many pixels
_MARGIN = 0.15  # of each side of a frame, which the frame before may not show
_TURN_PIXELS = 80  # across a frame, when it is compared with the one before


class Placing(TypedDict):
    """What locating carries from frame to frame."""

    last: View | None
    frames: int
    close: int  # of those frames, how many the generator's panorama shows


class WithoutCameras:
    """A generator that is shown the input and its own overlap, but nothing that depends on a camera."""

    needs_cameras = False

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self.name, self.size, self.fps, self.overlap = generator.name, generator.size, generator.fps, generator.overlap
        self.window = window_length(generator)

    def generate(self, window: Window) -> Iterator[Image]:
        pixels, labels = np.full_like(window.pixels, UNKNOWN_GREY), np.full_like(window.labels, Label.EMPTY)
        pixels[: window.overlap], labels[: window.overlap] = window.pixels[: window.overlap], Label.INVENTED
        return self._generator.generate(replace(window, pixels=pixels, labels=labels, cameras=[]))


def check_unplaced(generator: Generator, settings: Settings, live: bool) -> None:
    if live:
        raise InputError(f"{generator.name} cannot serve a live source: a frame is placed only once it is generated")
    if given := settings.cameras or settings.surroundings:
        raise InputError(f"{given}: {generator.name} places the input itself, and takes no cameras or surroundings")


def numbered_by_shot(frames: Iterable[SourceFrame]) -> Iterator[tuple[int, SourceFrame]]:
    """At a cut, both the picture and its palette change at once. A quick pan changes only the picture."""
    shot, before = 0, None
    for frame in frames:
        small = frame.scaled((48, 32))
        palette = cv2.calcHist([small], [0, 1, 2], None, [6] * 3, [0, 256] * 3)
        if before and cv2.absdiff(small, before[0]).mean() > _CUT_CHANGE:
            shot += cv2.compareHist(palette, before[1], cv2.HISTCMP_BHATTACHARYYA) > _CUT_COLOURS
        before = small, palette
        yield shot, frame


def located_fills(
    scheduler: Scheduler, views: Iterable[View], placing: Placing, fov_x: float | None, report: Report
) -> Iterator[Filled]:
    """One shot's views, each with the camera at which its fill shows it. A shot has one lens."""
    generator = scheduler.generator
    fills = ((view, fill, _generated(scheduler, fill)) for view, fill in scheduler.fills(views))
    opening = list(islice(fills, _LENS_FRAMES if generator.fps else 1)) if placing["last"] is None else []
    first = _first_match([(view, panorama) for view, _, panorama in opening], fov_x) if opening else None
    if first:
        _report_lens(report, first, generator.name, is_given=fov_x is not None)
    for view, fill, panorama in chain(opening, fills):
        if last := placing["last"]:
            camera, is_close = _follow(last, view, panorama)
        else:
            assert first is not None
            camera, is_close = first.camera, first.is_close
        view = placing["last"] = replace(view, camera=camera.resized(view.camera.size))
        placing["frames"] += 1
        placing["close"] += is_close
        _report_placing(report, placing, generator.name)
        # A moving fill already holds what was seen, with its parallax. A still one needs the memory.
        yield scheduler.observe(replace(view, is_new=not generator.fps and _sees_more(scheduler, view.camera))), fill


def _generated(scheduler: Scheduler, fill: Image | None) -> Image:
    """The generator's panorama, with no more pixels than it has detail."""
    panorama = scheduler.state.tail[-1].panorama if fill is None else fill
    assert panorama is not None
    return (
        resize_erp(panorama, scheduler.generator.size) if panorama.shape[1] > scheduler.generator.size[0] else panorama
    )


def _first_match(opening: Sequence[tuple[View, Image]], fov_x: float | None) -> Match:
    """The first view's place, with the lens that the opening views agree on."""
    locators = [Locator(view.image, panorama) for view, panorama in opening if view.image is not None]
    matches = [locators[0].search(fov_x)]
    if fov_x is not None or len(locators) == 1:
        return matches[0]
    for locator in locators[1:-1]:
        matches.append(locator.refine(matches[-1].camera, keep_lens=False))
    matches.append(locators[-1].search())
    lens = np.median([match.camera.fov_x for match in [match for match in matches if match.is_close] or matches])
    if matches[0].is_close:
        return locators[0].refine(replace(matches[0].camera, fov_x=float(lens)), keep_lens=True)
    return locators[0].search(float(lens))


def _follow(last: View, view: View, panorama: Image) -> tuple[Camera, bool]:
    """The camera turns as the input did, which is smooth and keeps a real shake, and is drawn towards its match."""
    assert view.image is not None and last.image is not None
    turn, locator = _turn_between(last.image, view.image, last.camera.fov_x), Locator(view.image, panorama)
    expected = last.camera if turn is None else replace(last.camera, rotation=last.camera.rotation @ turn)
    match = locator.refine(expected, keep_lens=True)
    if turn is None and not match.is_close:
        match = locator.search(expected.fov_x)
    if not match.is_close:
        return expected, False
    pixels = np.linalg.norm(vector_from_rotation(expected.rotation.T @ match.camera.rotation)) * len(panorama) / math.pi
    share = 1.0 if turn is None else max(_PULL, 1 - _MOST_LAG / (pixels + 1e-9))
    return replace(expected, rotation=between(expected.rotation, match.camera.rotation, share)), True


def _turn_between(before: Image, after: Image, fov_x: float) -> Floats | None:
    """`before_from_after`, by locating the middle of one frame in the other. None if it is not there."""
    height, width = after.shape[:2]
    top, left = int(height * _MARGIN), int(width * _MARGIN)
    middle = after[top : height - top, left : width - left]
    guess = Camera(middle.shape[1], len(middle), fov_from_focal(Camera(width, height, fov_x).focal, middle.shape[1]))
    rows = min(round(_TURN_PIXELS * 180 / fov_x / 32) * 32, 512)
    laid, _ = perspective_to_erp(before, np.eye(3), fov_x, (2 * rows, rows))
    match = Locator(middle, laid).refine(guess, keep_lens=True)
    return match.camera.rotation if match.is_close else None


def _sees_more(scheduler: Scheduler, camera: Camera) -> bool:
    """Whether a corner of the view, a little inside it, is beyond what the memory has seen."""
    observed = scheduler.memory.recall(camera.position).observed
    corners = np.array([[0.05, 0.05], [0.95, 0.05], [0.05, 0.95], [0.95, 0.95]]) * camera.size
    x, y = Camera(*scheduler.memory.size).pixels(camera.rays(corners)).astype(int).T
    return not observed[y.clip(max=len(observed) - 1), x % observed.shape[1]].all()


def _report_lens(report: Report, first: Match, generator: str, *, is_given: bool) -> None:
    """Of several shots, the first that is in doubt is the one reported."""
    lens = f"{first.camera.fov_x:.1f}°"
    if is_given:
        finding = Finding("option", False, f"{lens}, as given")
    elif first.is_close:
        finding = Finding("located", True, f"{lens}, as wide as {generator} drew the input")
    else:
        finding = Finding("poor_match", False, f"{lens}, the best of poor matches in what {generator} drew")
    if report.findings.setdefault("lens", finding).measured and not finding.measured:
        report.findings["lens"] = finding
    note = f"{generator} did not clearly draw the input into its panorama, so the two may not line up."
    if not first.is_close and note not in report.notes:
        report.note(note)
        logger.warning("%s", note)


def _report_placing(report: Report, placing: Placing, generator: str) -> None:
    close, frames = placing["close"], placing["frames"]
    is_sure = close >= 0.9 * frames
    detail = f"by the level panorama of {generator}, which clearly shows {close} of {frames} input frames"
    report.findings["gravity"] = Finding("located" if is_sure else "poor_match", is_sure, detail)
    if frames > 1:
        report.findings["motion"] = Finding("located", False, "turns only; no path is sought")
