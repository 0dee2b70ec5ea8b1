import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline

from benchmarks.sphere import oracle_panorama
from benchmarks.wan_video import wrap_step
from tests.checkpoints import CPU, decoded, save_ltx, save_sana, save_wan, window_of, write_card
from tests.oracles import BlockVae, true_views
from tests.plain_lattice import nearest_neighbour_plan
from tests.scenes import panorama, psnr
from world360 import engine, native
from world360.engine.diffusion.models import generator_for
from world360.engine.diffusion.prompts import WAN_NEGATIVE_PROMPT
from world360.engine.diffusion.ranks import Ranks
from world360.engine.diffusion.sampler import sample
from world360.engine.diffusion.vae import video_from_pixels
from world360.engine.generators.base import Label
from world360.engine.generators.sphere import SphereGenerator
from world360.engine.generators.sphere.canvas import Canvas
from world360.engine.media import read_picture
from world360.engine.settings import Settings
from world360.errors import InputError, ModelError
from world360.native.lattice import FEW_VIEWS, PAPER_VIEWS, fibonacci_lattice, plan_views, points_for, view_rotations


@pytest.fixture(scope="module")
def models(tmp_path_factory, tiny_vace):
    folder = tmp_path_factory.mktemp("backbones")
    return {
        "sana": save_sana(folder / "sana"),
        "ltx": save_ltx(folder / "ltx", view=32, fps=25),
        "wan": save_wan(folder / "wan", vace=False),
        "vace": tiny_vace,
    }


def make(model, **options):
    return SphereGenerator(Settings(model=model, **{"steps": 2, "guidance": 1, "width": 128} | options), CPU)


@pytest.mark.parametrize("family", ["sana", "ltx", "wan", "vace"])
@torch.no_grad()
def test_a_single_view_is_the_stock_pipeline(models, family):
    generator = make(models[family], prompt="Sky | A Harbour | Stones", steps=4, guidance=3)
    backbone, pipeline = generator.backbone, DiffusionPipeline.from_pretrained(models[family])
    side, frames = backbone.side, 1 if family == "sana" else 2 * backbone.stride + 1
    shape = 1, backbone.network.config.in_channels, min(frames, 3), *[side // backbone.vae.scale] * 2
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    options = {
        "sana": {"latents": noise[:, :, 0], "use_resolution_binning": False},
        "ltx": {"latents": noise.flatten(2).mT, "num_frames": frames},
    }.get(family, {"latents": noise, "num_frames": frames, "negative_prompt": WAN_NEGATIVE_PROMPT})
    stock = pipeline(
        prompt="A Harbour",
        height=side,
        width=side,
        num_inference_steps=4,
        guidance_scale=3,
        output_type="pt",
        **options,
    )[0]
    expected = stock[:, :, None] if family == "sana" else stock.transpose(1, 2)

    grey = torch.zeros(1, 3, frames, side, side)
    control = backbone.control and backbone.control(grey, grey[:, 0].bool())
    level = [len(generator.plan.cells) // 2]
    latents = sample(
        lambda state, sigma: generator.denoise_views(level, state, sigma, control),
        lambda: noise,
        backbone.sigmas(noise[0, 0].numel() // backbone.patch**2),
        backbone.solver,
    )
    torch.testing.assert_close(decoded(backbone.vae, latents), expected * 2 - 1, atol=1e-4, rtol=0)


def test_the_canvas_sees_what_an_independent_sampler_sees_and_fusing_undoes_gathering():
    plan, truth = plan_views(fibonacci_lattice(points_for(6)), view_rotations(PAPER_VIEWS)), panorama(256)
    canvas, views = Canvas(plan, BlockVae(4, 1), 2, (256, 128), CPU.where, Ranks()), list(range(89))
    seen = canvas.look(video_from_pixels(torch.tensor(truth[None])), views)
    assert (seen - true_views(truth, plan, 48)).abs().max() < 0.03
    latents = torch.randn(1, 12, 2, 1, plan.point_count)
    fused = canvas.fuse([views[:30], views[30:]], lambda batch: canvas.gather(latents, batch), (12, 2))
    torch.testing.assert_close(fused, latents)


@pytest.mark.parametrize("rings", [PAPER_VIEWS, FEW_VIEWS])
def test_an_oracle_returns_the_panorama_and_nearest_neighbours_do_worse(rings):
    points, truth = fibonacci_lattice(points_for(16)), panorama(256)
    plan = plan_views(points, view_rotations(rings))
    result = oracle_panorama(truth, plan, freedom=0)
    assert psnr(result, truth) > 25 and wrap_step(result[None]) < 1.1 * wrap_step(truth[None])
    for pitch in (90, -90):  # at a pixel to a point: within one, views that face different ways disagree
        ours, true = (
            native.erp_to_perspective(e, native.rotation_from_angles(0, pitch), 40, (8, 8)) for e in (result, truth)
        )
        assert psnr(ours, true) > 26
    queue, nearest = (oracle_panorama(truth, each, 0.2) for each in (plan, nearest_neighbour_plan(points, plan)))
    assert psnr(queue, truth) > psnr(nearest, truth) + 0.2


def test_every_view_runs_once_a_step_with_its_regions_prompt(models):
    generator, calls = make(models["sana"], prompt="up | round about | down below"), []

    def denoise(state, sigma, text, control):
        calls.append((len(state), [text is each for each in generator.backbone.texts].index(True)))
        return torch.full_like(state, calls[-1][1])

    generator.backbone.denoise = denoise
    state = torch.zeros(1, 32, 1, 1, generator.plan.point_count)
    regions = generator.step(state, 1.0, generator.batches(16), {})[0, 0, 0, 0].numpy()
    assert calls == [(12, 0), (65, 1), (12, 2)]
    down = fibonacci_lattice(len(regions))[:, 1]
    assert regions[down < -0.95].max() < 0.1 and regions[down > 0.95].min() > 1.9
    assert np.abs(regions[np.abs(down) < 0.5] - 1).max() < 0.1


def test_what_the_camera_saw_is_held_and_the_rest_is_the_models(models):
    generator = make(models["sana"], preset="draft")
    backbone, window = generator.backbone, window_of(panorama(128)[None])
    window.labels[:, 16:48, 40:88], window.pixels[:] = Label.LIVE, panorama(128)
    backbone.vae, backbone.denoise = BlockVae(2, 1), lambda state, *_, **__: torch.full_like(state, -1)
    backbone.network = type("Network", (), {"config": type("Config", (), {"in_channels": 12})})
    generator.plan = plan_views(fibonacci_lattice(points_for(16)), generator.plan.rotations)
    generator.canvas = Canvas(generator.plan, backbone.vae, 1, generator.size, CPU.where, Ranks())
    (result,) = generator.generate(replace(window, index=1))
    inside = np.s_[20:44, 44:84]
    assert result[:, :30].std(axis=(0, 1)).max() < 1 and result[:, :30].max() < 50
    assert np.corrcoef(result[inside].ravel(), panorama(128)[inside].ravel())[0, 1] > 0.95


@pytest.mark.parametrize("family", ["ltx", "wan", "vace"])
def test_a_later_window_starts_from_its_overlap(models, family):
    generator = make(models[family], width=64, steps=1 if family == "ltx" else 2)
    clip = np.repeat(panorama(64)[None], 12, axis=0)
    result = np.stack(list(generator.generate(window_of(clip, 1, 9, Label.INVENTED))))
    assert result.shape == clip.shape and np.array_equal(result[:9], clip[:9]) and result[9:].std() > 10


def test_a_prompt_alone_makes_a_still_world_with_splats(models, tmp_path):
    assert [generator_for(str(models[family])) for family in models] == ["sphere", "sphere", "sphere", "wan"]
    world = engine.generate_world(output=tmp_path / "out", model=models["sana"], prompt="A harbour", steps=2, width=128)
    assert world.generator == "sphere" and read_picture(world.panorama_path).std() > 1 and len(world.splats) > 100


def test_the_miniature_outpaints_a_clip(shared):
    generator = make(shared / "models/mini-vace", steps=4)
    truth = native.resize_erp(read_picture(shared / "data/panoramas/skidpan.jpg"), generator.size)
    window = window_of(np.repeat(truth[None], 9, axis=0))
    result = np.stack(list(generator.generate(window))).astype(float)
    assert psnr(result[window.keep], window.pixels[window.keep]) > 20 and wrap_step(result) < 1.5
    assert np.abs(np.diff(result, axis=0)).mean((1, 2, 3)).max() < 1


def test_what_cannot_run_gets_one_line(models, vace_copy, monkeypatch):
    with pytest.raises(InputError, match=r"upper \| middle \| lower"):
        make(models["sana"], prompt="sky | ground")
    write_card(vace_copy, view=40)
    with pytest.raises(ModelError, match="multiple of 16"):
        make(vace_copy)
    write_card(vace_copy)
    index = json.loads((vace_copy / "model_index.json").read_text())
    (vace_copy / "model_index.json").write_text(json.dumps(index | {"transformer": ["diffusers", "Flux"]}))
    with pytest.raises(ModelError, match="holds a Flux; sphere needs SANA, LTX-Video or Wan"):
        make(vace_copy)
    monkeypatch.setattr("shutil.which", lambda name: None)
    with pytest.raises(ModelError, match="needs a GPU, or a SANA, LTX-Video or Wan model named with --model"):
        SphereGenerator(Settings(prompt="A harbour"))
