"""The order of a training run: prepare the data, take up the last checkpoint, learn, and write the model."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import timedelta
from itertools import groupby
from pathlib import Path

from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.utils import disable_fsdp_ram_efficient_loading
from torch.utils.data import DataLoader

from world360.engine.diffusion.backbones import Small
from world360.engine.diffusion.device import Device, choose_device, enough_memory
from world360.engine.diffusion.models import Checkpoint, find_checkpoint
from world360.engine.diffusion.ranks import leave_at_exit
from world360.engine.media import save_picture
from world360.engine.training.examples import Batch, Examples
from world360.engine.training.export import write_model
from world360.engine.training.folders import footage_in
from world360.engine.training.learner import Learner
from world360.engine.training.preparation import embed_captions, prepare
from world360.engine.training.recipe import Recipe
from world360.engine.training.samples import sample_sheet
from world360.engine.training.student import make_student
from world360.engine.training.workspace import Workspace
from world360.errors import InputError
from world360.report import Progress, no_progress

log = logging.getLogger(__name__)

_PATIENCE = timedelta(days=2)  # the others wait while one process prepares a long video


def train(
    data: Path, output: Path, recipe: Recipe, trajectories: Path | None = None, progress: Progress = no_progress
) -> None:
    """Train on the 360° videos and photos under `data`, going on from the last checkpoint in `output` if it has one.

    `trajectories` is a folder of ordinary videos whose camera motion the inputs borrow. Under `accelerate launch` or
    torchrun, every process calls this.
    """
    device, workspace = choose_device(), Workspace(output)
    accelerator = start_accelerator(device)
    main = accelerator.is_main_process
    for stage in recipe.stages:
        if stage.batch % accelerator.num_processes:
            raise InputError(f"a batch of {stage.batch} cannot be shared among {accelerator.num_processes} processes")
    for folder in filter(None, (data, trajectories)):
        if not footage_in(folder, output):
            raise InputError(f"{folder}: holds no video or photo")
    base = find_checkpoint(recipe.model.base) if recipe.model.base else None
    with enough_memory("training", "lower micro_batch, or set run.recompute, run.shard or model.lora_rank"):
        with accelerator.local_main_process_first():  # which downloads the base
            model = make_student(recipe, base, device)
        with workspace.claimed(recipe) if main else nullcontext():
            accelerator.wait_for_everyone()
            progress = progress if main else no_progress
            library = prepare(data, trajectories, workspace / "data", recipe, progress)
            if base and not isinstance(model.backbone, Small):
                embed_captions(library, base, device)
            learner = Learner(model, recipe, accelerator)
            if step := workspace.latest():
                learner.load(workspace.checkpoint(step), step)
            if main:
                workspace.rewind_log(step)
                workspace.note_data(library)
                _announce(learner, len(library.clips), len(library.trajectories))
            examples = Examples(library, recipe, model.token, any_yaw=model.card.generator != "mini")
            _run(learner, examples, workspace, base, accelerator, progress)


def start_accelerator(device: Device) -> Accelerator:
    """The precision is the device's, whatever accelerate was configured with."""
    group = InitProcessGroupKwargs(timeout=_PATIENCE)
    accelerator = Accelerator(cpu=device.where.type == "cpu", mixed_precision="no", kwargs_handlers=[group])
    disable_fsdp_ram_efficient_loading()  # or transformers zeroes a text model's buffers in all processes but the first
    leave_at_exit()
    return accelerator


def batches_from(first: int, examples: Examples, accelerator: Accelerator) -> Iterator[list[Batch]]:
    """This process's micro-batches, for each step from `first` to the recipe's end."""
    recipe = examples.recipe

    def keys() -> Iterator[tuple[int, range]]:
        for step in range(first, recipe.steps):
            stage, _ = recipe.stage_at(step)
            share = stage.batch // accelerator.num_processes
            mine, most = range(stage.batch)[accelerator.process_index * share :][:share], stage.micro_batch or share
            yield from ((step, mine[start : start + most]) for start in range(0, share, most))

    workers = recipe.run.workers
    context = "spawn" if workers else None  # a fork would inherit the kernels' thread pool without its threads
    loader = iter(DataLoader(examples, None, sampler=keys(), num_workers=workers, multiprocessing_context=context))  # type: ignore[arg-type, var-annotated]
    for _, of_step in groupby(keys(), lambda key: key[0]):
        yield [next(loader) for _ in of_step]


def _run(
    learner: Learner,
    examples: Examples,
    workspace: Workspace,
    base: Checkpoint | None,
    accelerator: Accelerator,
    progress: Progress,
) -> None:
    recipe, main, started = learner.recipe, accelerator.is_main_process, time.perf_counter()
    for batches in batches_from(learner.step, examples, accelerator):
        waited, rate = time.perf_counter() - started, recipe.rate_at(learner.step)
        learner.at_width(recipe.stage_at(learner.step)[0].width)
        loss, norm = learner.learn(batches)
        step, seconds = learner.step, time.perf_counter() - started
        if main:
            workspace.log(step=step, loss=loss, gradient=norm, rate=rate, seconds=seconds, data_seconds=waited)
        progress("training", step, recipe.steps)
        if step % recipe.run.save_every == 0 or step == recipe.steps:
            _save(learner, workspace, accelerator)
            sheet = sample_sheet(learner.model, examples, step - 1)  # in every process, as each may hold a shard
            if main:
                save_picture(workspace / "samples" / f"{step:08d}.jpg", sheet)
                log.info("Step %d of %d: loss %.4f", step, recipe.steps, loss)
            if step < recipe.steps:
                _export(learner, workspace, base, accelerator)
        started = time.perf_counter()
    _export(learner, workspace, base, accelerator)


def _save(learner: Learner, workspace: Workspace, accelerator: Accelerator) -> None:
    partial = workspace / "checkpoints" / "partial"
    if accelerator.is_main_process:
        shutil.rmtree(partial, ignore_errors=True)
    accelerator.wait_for_everyone()
    learner.save(partial)
    if accelerator.is_main_process:
        workspace.finish_checkpoint(partial, learner.step)


def _export(learner: Learner, workspace: Workspace, base: Checkpoint | None, accelerator: Accelerator) -> None:
    if accelerator.is_main_process:
        write_model(workspace.folder, learner.model, learner.averaged_weights(), base)
    else:
        for _ in learner.averaged_weights():  # lends its shards
            pass
    accelerator.wait_for_everyone()


def _announce(learner: Learner, clips: int, trajectories: int) -> None:
    recipe, weights = learner.recipe, sum(each.numel() for each in learner.weights.values())
    log.info(
        "Training %.2f million weights on %d clips, from step %d of %d",
        weights / 1e6,
        clips,
        learner.step,
        recipe.steps,
    )
    if not trajectories and recipe.cameras.tracked and recipe.data.frames > 1:
        log.info("All trajectories are simulated; --trajectories names a folder of ordinary videos for real ones")
