"""`evaluate`."""

import logging
import os
import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from world360.engine.evaluation import FEATURES, TEXT_MODEL, WIDTH
from world360.engine.evaluation.networks import Features, TextJudge
from world360.engine.evaluation.results import Case, Group, Results, save_pictures, save_vbench_crops
from world360.engine.evaluation.scoring import Scored, score, summarise
from world360.engine.evaluation.trials import TRACKED_FPS, attempt, film
from world360.engine.folder import RECORD, building_in
from world360.engine.generators.base import Generator
from world360.engine.generators.registry import load_generator
from world360.engine.settings import Settings
from world360.engine.training.folders import caption_file, footage_in, given_caption
from world360.engine.training.trajectories import track
from world360.errors import InputError, ModelError, OutputError
from world360.native.arrays import Floats
from world360.report import Progress, Report, no_progress

log = logging.getLogger(__name__)


def evaluate(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    features: str = FEATURES,
    text_model: str = TEXT_MODEL,
    varied: bool = False,
    true_cameras: bool = False,
    level: bool = True,
    trajectories: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Results:
    """Score a generator on a folder of true panoramas, and write report.html and results.json into `output`.

    `options` are the fields of `Settings`. NAME.txt is the caption of NAME, and its prompt unless one is given.
    """
    options = {"width": WIDTH, **options, "splats": False}
    settings, progress = Settings(**options), progress or no_progress
    data, output = Path(data), Path(output)
    if not (files := footage_in(data, output)):
        raise InputError(f"{data}: holds no 360° video or photo")
    if (output / RECORD).exists():
        raise OutputError(f"{output}: holds a world; choose another folder")

    with building_in(output, overwrite=settings.overwrite) as folder:
        generators, network = _Generators(settings), Features(os.fspath(features))
        if true_cameras and not generators.needs_cameras:
            raise InputError(f"{generators.name} takes no cameras, so it cannot be given the true ones")
        cameras = "true" if true_cameras else "estimated"
        results = Results(generators.name, settings.size, cameras, int(settings.seed), network.name)
        has_text = settings.prompt or any(caption_file(file).exists() for file in files)
        judge = _text_judge(os.fspath(text_model), results) if has_text else None
        tracked = _tracked(Path(trajectories), output, results) if trajectories else []

        groups: dict[str, list[Scored]] = defaultdict(list)
        for index, file in enumerate(files):
            progress("Evaluating", index, len(files))
            name, number = _name(file, data), f"{index:04}"
            random = np.random.default_rng([settings.seed, zlib.crc32(os.fsencode(name))])  # whatever else is there
            try:
                caption = settings.prompt or given_caption(file)
                trial = film(file, settings, random, tracked, varied, level)
                made, found = attempt(trial, generators.prompted(caption), settings, true_cameras)
            except InputError as error:
                _note_skipped(results, file, data, error)
                continue
            scored = score(trial, made, None if true_cameras else found, caption, network, judge, random)
            groups["videos" if trial.is_video else "photos"].append(scored)
            results.cases.append(Case(number, name, caption, len(made), scored.scores))
            save_pictures(folder, number, trial, made)
            if trial.is_video:
                save_vbench_crops(folder, number, made, trial.fps)
        progress("Evaluating", len(files), len(files))
        if not groups:
            raise InputError(f"{data}: holds no 360° video or photo that can be used")

        results.groups = {kind: Group(len(trials), *summarise(trials)) for kind, trials in sorted(groups.items())}
        if min(group.count for group in results.groups.values()) < 100:
            results.notes.append(
                "With under 100 files of a kind, Fréchet distances run high and kernel ones are noisy."
            )
        (folder / "vbench").mkdir(exist_ok=True)  # so that an earlier run's crops are replaced too
        results.save(folder)
    return results


class _Generators:
    """A generator takes its prompt when it is made, so another caption needs another. One is held at a time."""

    def __init__(self, settings: Settings) -> None:
        first = load_generator(settings, Report(), has_input=True)
        self.name, self.needs_cameras = first.name, first.needs_cameras
        self._reads_text = isinstance(settings.generator, str) and first.name not in ("patch", "mini")
        self._settings, self._held = settings, {settings.prompt: first}

    def prompted(self, caption: str | None) -> Generator:
        prompt = (caption or None) if self._reads_text else self._settings.prompt
        if self._reads_text and prompt not in self._held:
            self._held.clear()
            settings = replace(self._settings, generator=self.name, prompt=prompt)
            self._held[prompt] = load_generator(settings, Report(), has_input=True)
        return self._held[prompt]


def _text_judge(name: str, results: Results) -> TextJudge | None:
    """The other scores do not depend on the default model's being at hand."""
    try:
        judge = TextJudge(name)
    except ModelError as error:
        if name != TEXT_MODEL:
            raise
        _note(results, f"Text alignment is left out: {error}")
        return None
    results.text_model = judge.name
    return judge


def _tracked(folder: Path, output: Path, results: Results) -> list[Floats]:
    paths = []
    for file in footage_in(folder, output):
        try:
            paths += track(file, TRACKED_FPS)
        except InputError as error:
            _note_skipped(results, file, folder, error)
    if not paths:
        raise InputError(f"{folder}: holds no ordinary video whose camera can be tracked")
    return paths


def _name(file: Path, folder: Path) -> str:
    return file.relative_to(folder.resolve()).as_posix()


def _note_skipped(results: Results, file: Path, folder: Path, error: InputError) -> None:
    _note(results, f"Skipped {_name(file, folder)}: {str(error).removeprefix(f'{file}: ')}")


def _note(results: Results, text: str) -> None:
    results.notes.append(text)
    log.warning("%s", text)
