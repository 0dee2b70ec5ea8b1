"""Wan, VACE and FLUX, as tiny models of the real classes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests import runs
from tests.checkpoints import CPU
from world360 import engine
from world360.engine.diffusion.backbones import Condition
from world360.engine.diffusion.device import Device
from world360.engine.diffusion.loading import load_once, load_part
from world360.engine.diffusion.models import find_checkpoint, generator_for
from world360.engine.diffusion.trained import load_backbone, load_coder
from world360.engine.generators.base import Label, Window
from world360.engine.generators.lift import LiftGenerator
from world360.engine.generators.registry import load_generator
from world360.engine.settings import Settings
from world360.engine.training.student import make_student
from world360.engine.training.trainer import train
from world360.errors import InputError
from world360.report import Report


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize(
    ("family", "conditioning", "rank", "generator"),
    [
        ("wan", "sequence", 0, "lift"),
        ("wan", "projected", 2, "lift"),
        ("vace", "projected", 2, "wan"),
        ("vace", "sequence", 0, "lift"),
        ("flux", "sequence", 2, "lift"),
        ("flux", "projected", 0, "lift"),
    ],
)
def test_the_folder_runs_with_model_alone(bases, footage, tmp_path, family, conditioning, rank, generator):
    frames = 1 if family == "flux" else 5
    model = {"base": str(bases[family]), "conditioning": conditioning, "lora_rank": rank}
    train(footage, tmp_path, runs.recipe(model=model, data={"frames": frames}, run={"recompute": bool(rank)}))

    before, after = runs.weights_of(bases[family]), runs.weights_of(tmp_path)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert after.keys() == before.keys() and any("attn" in name for name in changed)
    assert ("proj_out.weight" in changed) == (rank == 0)
    assert generator_for(str(tmp_path)) == generator
    loaded = load_generator(Settings(model=tmp_path, prompt="a lake"), Report(), has_input=True)
    assert loaded.needs_cameras == (conditioning == "projected")
    truth = np.array(runs.spinning(frames))[:, ::2, ::2]
    window = Window(0, truth, np.full(truth.shape[:3], Label.EMPTY, np.uint8), 0, [], list(truth[:, :, :32]))
    result = np.array(list(loaded.generate(window)))
    assert result.shape == truth.shape and result.std() > 0


def test_wan_follows_the_recipe_or_leaves_the_model_to_lift(bases, footage, tmp_path):
    model = {"base": str(bases["vace"]), "conditioning": "projected", "lora_rank": 2}
    tables = {"steps": 1, "data": {"frames": 5}, "sampling": {"steps": 4, "shift": 8}}
    train(footage, tmp_path / "a", runs.recipe(model=model, **tables))
    wan = load_generator(Settings(model=tmp_path / "a"), Report(), has_input=True)
    assert wan.recipe.sigmas == pytest.approx([1, 0.96, 8 / 9, 8 / 11], abs=0.01) and wan.window == 5
    frames = [frame[:, :48] for frame in runs.spinning(9)]
    assert len(list(engine.stream_world(frames, fps=16, generator=wan, width=64))) == 9
    train(footage, tmp_path / "b", runs.recipe(model=model | {"circular_latents": False}, **tables))
    assert generator_for(str(tmp_path / "b")) == "lift"


def test_the_lora_file_gives_the_merged_model_in_diffusers(bases, footage, tmp_path):
    train(footage, tmp_path, runs.recipe(model={"base": str(bases["wan"]), "lora_rank": 2}, data={"frames": 5}))
    stock = load_part(bases["wan"], "transformer", torch.float32)
    stock.load_lora_adapter(load_file(tmp_path / "lora.safetensors"))
    stock.fuse_lora()
    stock.unload_lora()
    torch.testing.assert_close(dict(stock.state_dict()), runs.weights_of(tmp_path))


@pytest.mark.parametrize("family", ["wan", "vace"])
def test_the_strip_is_the_stock_model(bases, family):
    state, words, sigma = seeded(2, 16, 3, 4, 8), seeded(2, 5, 16), torch.tensor([0.25, 0.75])
    control = seeded(2, 96, 3, 4, 8) if family == "vace" else None
    extras = {} if control is None else {"control_hidden_states": control}
    velocity = load_part(bases[family], "transformer", torch.float32)(state, 1000 * sigma, words, **extras).sample
    backbone = load_backbone(find_checkpoint(str(bases[family])), torch.float32)
    clean = backbone(state, sigma, Condition({"encoder_hidden_states": words}, control=control))
    torch.testing.assert_close(clean, state - sigma.view(2, 1, 1, 1, 1) * velocity, atol=1e-5, rtol=0)


def test_wan_source_is_a_tenth_of_a_frame_later(bases):
    backbone = load_backbone(find_checkpoint(str(bases["wan"])), torch.float32)
    state, source, text = (
        seeded(1, 16, 1, 4, 8),
        seeded(1, 16, 1, 4, 8).flip(1),
        {"encoder_hidden_states": seeded(1, 5, 16)},
    )
    tenth = backbone(state, torch.ones(1), Condition(text, source))
    assert backbone.network.rope.positions[8:].tolist() == [[0.1, y, x] for y in range(2) for x in range(4)]

    backbone.time_offset = 1.0  # which the stock model can check, with the source as a second frame
    stock = load_part(bases["wan"], "transformer", torch.float32)
    expected = state - stock(torch.cat([state, source], 2), torch.tensor([1000.0]), **text).sample[:, :, :1]
    torch.testing.assert_close(backbone(state, torch.ones(1), Condition(text, source)), expected, atol=1e-5, rtol=0)
    assert not torch.allclose(tenth, expected, atol=1e-4)


def test_flux_tokens_are_those_of_kontext(bases):
    from diffusers import FluxKontextPipeline as Kontext

    backbone = load_backbone(find_checkpoint(str(bases["flux"])), torch.float32)
    state, source, sigma = seeded(1, 4, 1, 4, 8), seeded(1, 4, 1, 2, 6), torch.tensor([0.5])
    text = {"encoder_hidden_states": seeded(1, 5, 16), "pooled_projections": seeded(1, 16)}
    tokens = torch.cat([Kontext._pack_latents(each[:, :, 0], 1, 4, *each.shape[3:]) for each in (state, source)], 1)
    ids = torch.cat([Kontext._prepare_latent_image_ids(1, *grid, "cpu", torch.float32) for grid in ((2, 4), (1, 3))])
    ids[8:, 0] = 1
    velocity = backbone.network(
        tokens, timestep=sigma, guidance=torch.ones(1), img_ids=ids, txt_ids=torch.zeros(5, 3), **text
    )
    expected = state - 0.5 * Kontext._unpack_latents(velocity.sample[:, :8], 32, 64, 8)[:, :, None]
    torch.testing.assert_close(backbone(state, sigma, Condition(text, source)), expected)


def test_room_for_projected_input_changes_nothing_at_first(bases):
    base, state, text = (
        find_checkpoint(str(bases["wan"])),
        seeded(1, 16, 1, 4, 8),
        {"encoder_hidden_states": seeded(1, 5, 16)},
    )
    student = make_student(runs.recipe(model={"base": base.name, "conditioning": "projected"}), base, CPU)
    widened = student.backbone(state, torch.ones(1), Condition(text, control=seeded(1, 80, 1, 4, 8)))
    torch.testing.assert_close(widened, load_backbone(base, torch.float32)(state, torch.ones(1), Condition(text)))


@pytest.mark.parametrize("circular", [True, False])
def test_only_circular_latents_roll_with_the_panorama(bases, circular):
    vae, video = load_coder(find_checkpoint(str(bases["wan"])), CPU, circular).panoramas, seeded(1, 3, 1, 32, 64)
    assert torch.allclose(vae.encode(video.roll(24, -1)), vae.encode(video).roll(3, -1), atol=1e-4) == circular


@pytest.mark.parametrize(
    ("family", "frames", "message"), [("flux", 5, "frames must be 1"), ("wan", 6, "one more than a multiple of 4")]
)
def test_lengths_that_the_vae_cannot_take_are_refused(bases, footage, tmp_path, family, frames, message):
    with pytest.raises(InputError, match=message):
        train(footage, tmp_path / "out", runs.recipe(model={"base": str(bases[family])}, data={"frames": frames}))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("family", ["vace", "flux"])
def test_a_small_gpu_is_rehearsed(bases, footage, tmp_path, monkeypatch, family):
    """A LoRA in bfloat16, run whole and then with no room for any block."""
    device = replace(CPU, dtype=torch.bfloat16)
    monkeypatch.setattr("world360.engine.training.trainer.choose_device", lambda: device)
    model = {"base": str(bases[family]), "lora_rank": 2}
    train(footage, tmp_path, runs.recipe(steps=1, model=model, sampling={"steps": 1}))
    assert {each.dtype for each in load_file(tmp_path / "lora.safetensors").values()} == {torch.float32}

    truth = np.array(runs.spinning(1))[:, ::2, ::2]
    window = Window(0, truth, np.zeros(truth.shape[:3], np.uint8), 0, [], list(truth[:, :, :32]))
    whole, again = (LiftGenerator(Settings(model=tmp_path, prompt=text), device) for text in ("a lake", "a hill"))
    assert again.model.backbone is whole.model.backbone
    load_once("something else", object)
    monkeypatch.setattr(Device, "free_bytes", lambda _: 0)
    visiting = LiftGenerator(Settings(model=tmp_path, prompt="a lake"), device)
    assert all(each.is_meta for block in visiting.model.backbone.blocks for each in block.parameters())
    assert np.array_equal(list(visiting.generate(window)), list(whole.generate(window)))
