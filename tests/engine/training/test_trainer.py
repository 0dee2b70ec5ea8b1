import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest
import torch
from transformers.modeling_utils import is_fsdp_enabled

from tests import runs
from tests.checkpoints import CPU
from world360.engine.cli import main
from world360.engine.diffusion.models import find_checkpoint
from world360.engine.media import read_picture
from world360.engine.training.examples import Examples
from world360.engine.training.learner import Learner, as_video, condition_of
from world360.engine.training.muon import orthogonalised
from world360.engine.training.preparation import prepare
from world360.engine.training.student import make_student
from world360.engine.training.trainer import start_accelerator, train
from world360.errors import InputError, ModelError, OutputError
from world360.report import no_progress

STAGES = [{"width": 32, "steps": 3, "batch": 4}, {"width": 64, "steps": 4, "batch": 2}]


def stopping_at(step):
    def progress(stage, done, total):
        if (stage, done) == ("training", step):
            raise KeyboardInterrupt

    return progress


def learner_for(recipe, photos, folder):
    base = find_checkpoint(recipe.model.base) if recipe.model.base else None
    learner = Learner(make_student(recipe, base, CPU), recipe, start_accelerator(CPU))
    return learner, Examples(prepare(photos, None, folder / "training" / "data", recipe, no_progress), recipe, 8)


def test_it_learns(photos, tmp_path):
    optimiser = {"name": "muon", "learning_rate": 0.02}
    train(photos, tmp_path, runs.recipe(steps=40, batch=4, optimiser=optimiser, objective={"sigma_floor": 1}))
    losses = runs.log_of(tmp_path)
    assert np.mean(losses[-5:]) < 0.5 * np.mean(losses[:2])
    assert read_picture(tmp_path / "training" / "samples" / "00000040.jpg").std() > 10


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_a_killed_run_resumes_exactly(photos, tmp_path, optimiser):
    recipe = runs.recipe(stages=STAGES, run={"save_every": 2}, optimiser={"name": optimiser})
    train(photos, tmp_path / "whole", recipe)
    with pytest.raises(KeyboardInterrupt):
        train(photos, tmp_path / "killed", recipe, progress=stopping_at(5))
    (tmp_path / "killed" / "training" / "checkpoints" / "partial").mkdir()  # as if it had died while saving
    steps = []
    train(photos, tmp_path / "killed", recipe, progress=lambda stage, done, _: steps.append((stage, done)))
    assert [done for stage, done in steps if stage == "training"] == [5, 6, 7]
    assert runs.log_of(tmp_path / "killed") == runs.log_of(tmp_path / "whole")
    torch.testing.assert_close(
        runs.weights_of(tmp_path / "killed"), runs.weights_of(tmp_path / "whole"), atol=0, rtol=0
    )


@pytest.mark.parametrize(
    ("step", "fault", "raised", "message"),
    [
        ("load", KeyboardInterrupt(), KeyboardInterrupt, None),
        ("load", MemoryError(), ModelError, "ran out of RAM"),
        ("load", EOFError(), InputError, "is damaged"),
        ("save", KeyboardInterrupt(), KeyboardInterrupt, None),
        ("save", OSError(errno.ENOSPC, "No space left"), OutputError, "No space left"),
    ],
)
def test_a_failure_inside_a_checkpoint_keeps_its_meaning(photos, tmp_path, monkeypatch, step, fault, raised, message):
    train(photos, tmp_path, runs.recipe(steps=1))
    with monkeypatch.context() as patched, pytest.raises(raised, match=message):
        patched.setattr(torch, step, Mock(side_effect=fault))
        train(photos, tmp_path, runs.recipe(steps=2))
    train(photos, tmp_path, runs.recipe(steps=2))
    assert len(runs.log_of(tmp_path)) == 2


def test_data_may_move_and_a_change_is_told(tmp_path, caplog):
    data, out = runs.write_photos(tmp_path / "data"), tmp_path / "out"
    train(data, out, runs.recipe(steps=1))
    prepared = set((out / "training" / "data").iterdir())
    next((out / "training" / "data").glob("*.json")).write_bytes(b"")  # as a power cut may leave it
    train(data := data.rename(tmp_path / "moved"), out, runs.recipe(steps=2))
    assert set((out / "training" / "data").iterdir()) == prepared and "changed" not in caplog.text
    (data / "0.png").unlink()
    train(data, out, runs.recipe(steps=3))
    assert "0 clips or trajectories are new, 1 gone" in caplog.text


def test_what_a_killed_export_left_is_cleared(photos, tmp_path):
    train(photos, tmp_path, runs.recipe(steps=1))
    weights = next((tmp_path / "transformer").glob("*.safetensors"))
    (left := weights.with_name(f".partial-{weights.name}")).mkdir()
    (left / ".tmp4fQz1a").write_text("half")
    train(photos, tmp_path, runs.recipe(steps=1))
    assert not list(weights.parent.glob(".*"))


def test_micro_batches_change_nothing(photos, tmp_path):
    train(photos, tmp_path / "once", runs.recipe(steps=3, batch=5))
    train(photos, tmp_path / "parts", runs.recipe(steps=3, batch=5, micro_batch=2))
    for figure in ("loss", "gradient"):
        assert runs.log_of(tmp_path / "parts", figure) == pytest.approx(runs.log_of(tmp_path / "once", figure), 1e-4)


_TWO_PROCESSES = """
import os, shutil, sys, msgspec
from pathlib import Path
from world360.engine.training.recipe import Recipe
from world360.engine.training.trainer import train
data = Path(sys.argv[1])
if os.environ["RANK"] == "1":  # as on another machine: a copy, with dates of its own
    data = shutil.copytree(data, Path(__file__).with_name("copy"), copy_function=shutil.copy)
for file in map(Path, sys.argv[2:]):
    train(data, file.with_suffix(""), msgspec.json.decode(file.read_bytes(), type=Recipe))
"""


def test_two_processes_train_as_one(bases, footage, tmp_path):
    """Whole and sharded, full and LoRA. The last step is taken by one process, from the two's checkpoint."""

    def recipe(steps, rank, shard):
        model = {"base": str(bases["wan"]), "lora_rank": rank}
        return runs.recipe(steps, 4, micro_batch=1, model=model, data={"frames": 5}, run={"shard": shard})

    cases = {"ddp": (0, False), "fsdp": (0, True), "fsdp-lora": (2, True)}
    for name, case in cases.items():
        (tmp_path / f"{name}.json").write_bytes(msgspec.json.encode(recipe(2, *case)))
    (tmp_path / "run.py").write_text(_TWO_PROCESSES)
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, *launch, tmp_path / "run.py", footage, *(tmp_path / f"{name}.json" for name in cases)]
    ran = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr

    for steps in (2, 3):
        for name, (rank, shard) in cases.items():
            together, alone = tmp_path / name, tmp_path / f"alone-{rank}"
            train(footage, alone, recipe(steps, rank, shard))
            if steps == 3:
                train(footage, together, recipe(steps, rank, shard))
            for figure in ("loss", "gradient"):
                assert runs.log_of(together, figure) == pytest.approx(runs.log_of(alone, figure), 1e-4)
            torch.testing.assert_close(runs.weights_of(together), runs.weights_of(alone), atol=1e-4, rtol=0)


def test_the_loss_is_the_error_in_velocity(bases, photos, tmp_path):
    learner, examples = learner_for(
        runs.recipe(model={"base": str(bases["wan"]), "conditioning": "projected"}), photos, tmp_path
    )
    model, batch = learner.model, examples[0, range(1)]
    words = {"encoder_hidden_states": torch.ones(512, 16)}
    batch = type(batch)(**vars(batch) | {"texts": [words]})
    clean = model.coder.panoramas.encode(as_video(batch.panoramas, CPU.where))
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(batch.noise_seeds[0]))
    control = condition_of(model, batch, batch.shown, {}).control
    loss = learner.loss(batch)
    state = torch.cat([(1 - batch.sigmas) * clean + batch.sigmas * noise, control], 1)
    velocity = model.backbone.network(state, 1000 * batch.sigmas, torch.ones(1, 512, 16)).sample
    assert loss.item() == pytest.approx((noise - clean - velocity).square().mean().item(), 1e-4)


def test_warm_up_clipping_and_average(photos, tmp_path):
    recipe = runs.recipe(steps=9, optimiser={"warmup": 4, "cooldown": 2, "clip": 0.01, "ema": 0.15})
    assert [recipe.rate_at(step) * 1000 for step in range(9)] == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1, 1, 1, 0.5])
    learner, examples = learner_for(recipe, photos, tmp_path)
    weight, norms = learner.weights["out.bias"], []
    learner._optimisers[0].register_step_pre_hook(
        lambda *_: norms.append(torch.nn.utils.get_total_norm([each.grad for each in learner.weights.values()]))
    )
    start = expected = weight.detach().clone()
    for step, kept in enumerate([0.1, 0.15]):
        assert learner.learn([examples[step, range(2)]])[1] > 0.01
        expected = kept * expected + (1 - kept) * weight.detach()
        if not step:  # Adam's first step is as long as its rate
            assert (weight - start).abs().max().item() == pytest.approx(0.25e-3, 0.01)
    assert norms == pytest.approx([0.01, 0.01], 1e-3)
    torch.testing.assert_close(dict(learner.averaged_weights())["out.bias"], expected)


def test_divergence_stops_before_it_reaches_the_weights(photos, tmp_path):
    learner, examples = learner_for(runs.recipe(), photos, tmp_path)
    batch = examples[0, range(2)]
    batch.sigmas[0] = torch.nan
    with pytest.raises(ModelError, match="diverged at step 1"):
        learner.learn([batch])
    assert all(each.isfinite().all() for each in learner.weights.values())


def test_orthogonalised_is_near_the_polar_factor():
    matrix = torch.randn(48, 16, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -1, 16)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrix) - left @ right, 2) < 0.35


def test_other_work_is_left_alone(photos, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(OutputError, match="already holds other work"):
        train(photos, tmp_path, runs.recipe())
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]

    train(photos, tmp_path / "run", runs.recipe())
    with pytest.raises(OutputError, match=r"another \[optimiser\]"):
        train(photos, tmp_path / "run", runs.recipe(optimiser={"clip": 2}))
    next((tmp_path / "run" / "training" / "checkpoints").glob("*/*.distcp")).write_bytes(b"")
    with pytest.raises(InputError, match="00000002 is damaged"):
        train(photos, tmp_path / "run", runs.recipe())


def test_the_command_with_loader_processes(photos, tmp_path, capsys):
    data = shutil.copytree(photos, tmp_path / "data")
    (data / "broken.mp4").write_bytes(b"\0" * 999)
    (recipe := tmp_path / "recipe.toml").write_text(
        "model.small = {width = 32, depth = 1}\ndata.frames = 1\nsampling.steps = 1\nrun.workers = 1\n"
        "stages = [{width = 64, steps = 2, batch = 2}]"
    )
    assert main(["train", str(data), "-o", str(data / "model"), "--recipe", str(recipe)]) == 0
    assert "broken.mp4" in capsys.readouterr().err
    assert len(runs.log_of(data / "model")) == 2
    assert main(["train", str(Path("no such folder")), "-o", str(tmp_path / "x"), "--recipe", str(recipe)]) == 2


def test_every_process_loads_whole_text_models_under_accelerates_fsdp(monkeypatch):
    monkeypatch.setenv("FSDP_CPU_RAM_EFFICIENT_LOADING", "true")
    start_accelerator(CPU)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    assert not is_fsdp_enabled()
    monkeypatch.setenv("FSDP_CPU_RAM_EFFICIENT_LOADING", "true")
    assert is_fsdp_enabled()
