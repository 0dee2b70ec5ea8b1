"""Turning the user's folders into a library. Each file's result is kept, so only new and changed files cost time."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from world360.engine.canonical_layout import as_sphere
from world360.engine.diffusion.device import Device
from world360.engine.diffusion.loading import stamp
from world360.engine.diffusion.models import Checkpoint
from world360.engine.diffusion.trained_text import read_prompts
from world360.engine.media import open_source
from world360.engine.training.captions import describe, free_captioner
from world360.engine.training.clips import cut_clips, save_clip
from world360.engine.training.export import save_tensors
from world360.engine.training.folders import caption_file, footage_in, given_caption
from world360.engine.training.library import Clip, Library, digest
from world360.engine.training.recipe import Recipe
from world360.engine.training.trajectories import track
from world360.errors import InputError
from world360.files import replacing
from world360.report import Progress

log = logging.getLogger(__name__)


class _Outcome(msgspec.Struct):
    """What came of one file."""

    clips: list[Clip] = []
    trajectories: list[list[list[list[float]]]] = []
    problem: str | None = None
    failed: bool = False  # so it is tried again, as the cause may have been the disk's

    def __post_init__(self) -> None:
        self.problem = self.problem and self.problem.encode(errors="backslashreplace").decode()  # a name may be no text


def prepare(data: Path, trajectories: Path | None, folder: Path, recipe: Recipe, progress: Progress) -> Library:
    """The processes share the work, and so must share `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    least = min(stage.width for stage in recipe.stages)

    def outcomes(stage: str, root: Path, work: Callable[[Path, Path, Recipe], _Outcome]) -> list[_Outcome]:
        ranks, settings = PartialState(), (stage, recipe.data, recipe.stored_width, least)
        # The first process names the records: another machine's copy of the data has other dates.
        (names,) = broadcast_object_list([ranks.is_main_process and _record_names(root, folder.parents[1], settings)])
        records = [folder / name for name in names.values()]
        mine = [(root / file, record) for file, record in zip(names, records, strict=True)]
        mine = mine[ranks.process_index :: ranks.num_processes]
        for done, (file, record) in enumerate(mine, 1):
            if not _is_current(record):
                try:
                    outcome = work(file, record.with_suffix(""), recipe)
                except InputError as error:
                    outcome = _Outcome(problem=str(error), failed=True)
                with replacing(record) as partial:
                    partial.write_bytes(msgspec.json.encode(outcome))
            progress(stage, done, len(mine))
        ranks.wait_for_everyone()
        results = [msgspec.json.decode(record.read_bytes(), type=_Outcome) for record in records]
        for problem in filter(None, (each.problem for each in results if ranks.is_main_process)):
            log.warning("Skipped %s", problem)
        return results

    clips = [clip for outcome in outcomes("preparing", data, _clips_of) for clip in outcome.clips]
    free_captioner()
    if not clips:
        raise InputError(f"{data}: holds no 360° video or photo that this recipe can use")
    tracked = outcomes("tracking", trajectories, _trajectories_of) if trajectories else []
    paths = [np.array(path) for outcome in tracked for path in outcome.trajectories]
    if trajectories and not paths:
        raise InputError(f"{trajectories}: holds no ordinary video whose camera can be tracked")
    return Library(folder, clips, paths)


def _record_names(root: Path, output: Path, settings: object) -> dict[str, str]:
    """By each file's path within `root`, so that the folder may move."""
    names, root = {}, root.resolve()
    for file in footage_in(root, output):
        within = file.relative_to(root).as_posix()
        dates = [(size, date) for _, size, date in stamp(file, caption_file(file))]
        names[within] = f"{digest(within, dates, settings)}.json"
    return names


def embed_captions(library: Library, base: Checkpoint, device: Device) -> None:
    """Done once, so that no text encoder is in memory during training."""
    ranks = PartialState()
    library.texts = folder = library.folder / f"texts-{digest(base.name)}"
    folder.mkdir(exist_ok=True)
    mine = sorted({"", *(clip.caption for clip in library.clips)})[ranks.process_index :: ranks.num_processes]
    if new := [caption for caption in mine if not (folder / f"{digest(caption)}.safetensors").exists()]:
        for caption, text in zip(new, read_prompts(base, new, device), strict=True):
            save_tensors(text, folder / f"{digest(caption)}.safetensors")
    ranks.wait_for_everyone()


def _is_current(record: Path) -> bool:
    try:
        outcome = msgspec.json.decode(record.read_bytes(), type=_Outcome)
    except (FileNotFoundError, msgspec.DecodeError):
        return False
    return not outcome.failed and all(record.with_name(clip.file).exists() for clip in outcome.clips)


def _clips_of(file: Path, stem: Path, recipe: Recipe) -> _Outcome:
    options, given = recipe.data, given_caption(file)
    clips, faults = [], Counter[str]()
    for number, clip in enumerate(cut_clips(as_sphere(open_source(file)), recipe)):
        if isinstance(clip, str):
            faults[clip] += 1
            continue
        caption = given or (describe(clip[len(clip) // 2], options.captioner) if options.captioner else options.caption)
        saved = save_clip(clip, stem.with_name(f"{stem.name}-{number}"), options.fps)
        clips.append(Clip(saved.name, len(clip), caption))
    reasons = ", or ".join(faults)
    part = f"{faults.total()} of {faults.total() + len(clips)} clips of {file}: each" if clips else f"{file}: it"
    return _Outcome(clips, problem=f"{part} {reasons}" if faults else None)


def _trajectories_of(file: Path, stem: Path, recipe: Recipe) -> _Outcome:
    return _Outcome(trajectories=[path.tolist() for path in track(file, recipe.data.fps)])
