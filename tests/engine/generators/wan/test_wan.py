import json
import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import WanVACEPipeline
from safetensors.torch import load_file, save_file

from benchmarks.wan_video import film, measure
from tests.checkpoints import CPU, plain_result, save_small_decoder, stock_result, window_of, write_card
from tests.oracles import BlockVae
from tests.scenes import pan, panorama, psnr
from tests.torchrun import differences_from_one_process
from world360 import engine, native
from world360.engine.diffusion import loading
from world360.engine.diffusion.models import ADAPTERS, PUBLISHED, VACE, find_checkpoint
from world360.engine.diffusion.vace import Controller
from world360.engine.diffusion.vae import video_from_pixels
from world360.engine.diffusion.wan_vae import WanVae
from world360.engine.generators.base import Label
from world360.engine.generators.sphere import SphereGenerator
from world360.engine.generators.wan import WanGenerator
from world360.engine.generators.wan.recipe import recipe_for
from world360.engine.media import read_picture
from world360.engine.settings import Settings
from world360.errors import ModelError

CLIP = np.stack([np.roll(panorama(64), frame, axis=1) for frame in range(81)])


def make(model, **options):
    return WanGenerator(Settings(model=model, **{"steps": 2, "guidance": 1} | options), CPU)


def frames_of(generator, window):
    return np.stack(list(generator.generate(window)))


@pytest.mark.parametrize("frames, guidance", [(1, 1), (29, 5)])
def test_with_our_additions_off_it_is_the_stock_pipeline(tiny_vace, frames, guidance):
    window = window_of(CLIP[:frames], around=Label.INVENTED)
    noise = torch.randn(1, 16, frames // 4 + 1, 4, 8, generator=torch.Generator().manual_seed(0))
    expected = stock_result(WanVACEPipeline.from_pretrained(tiny_vace), window, noise, 5, guidance)
    plain = WanVae(loading.load_part(tiny_vace, "vae", torch.float32), CPU, wrap=False)
    result = plain_result(make(tiny_vace, steps=5, guidance=guidance), plain, window, noise)
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)


class Oracle(WanGenerator):
    """Its denoiser knows the true video. It has to work out from the control how the canvas has been turned."""

    def __init__(self, model, truth):
        super().__init__(Settings(model=model, steps=8), CPU)
        self.model = replace(self.model, vae=BlockVae(), control=Controller(BlockVae()))
        self.size, self.truth, self._next, self.windows = truth.shape[2:0:-1], truth, 0, 0

    def generate(self, window):
        if (
            not window.index
        ):  # the first frame looks straight ahead, so its camera shows how the tracker tilted the world
            self.truth = np.stack([native.rotate_erp(frame, window.cameras[0].rotation.T) for frame in self.truth])
        self._start, self.windows = self._next - window.overlap, self.windows + 1
        self._next = self._start + len(window)
        return super().generate(window)

    def denoiser(self, control):
        frames = np.minimum(self._start + np.arange(4 * control.shape[2] - 3), self._next - 1)
        clean = BlockVae().encode(video_from_pixels(torch.from_numpy(self.truth[frames])))
        known = control[:, : clean.shape[1], -1]
        turns = range(clean.shape[-1])
        turn = min(turns, key=lambda turn: ((clean[:, :, -1].roll(turn, -1) - known) * known.sign()).abs().sum())
        return lambda state, sigma: clean.roll(turn, -1)


@pytest.mark.parametrize("streamed", [False, True])
def test_an_oracle_returns_the_true_video_and_what_moves_still_moves_in_window_four(tiny_vace, streamed):
    scene, count = panorama(), 230 if streamed else 290
    truth = np.repeat(native.resize_erp(scene, (128, 64))[None], count, axis=0)
    lefts = 6 + np.abs(np.arange(count) % 40 - 20)  # a red box paces to and fro behind the camera
    for frame, left in zip(truth, lefts, strict=True):
        frame[12:20, left : left + 8] = (255, 0, 0)
    frames, _ = pan(scene, count, (240, 180), 70, sweep=70)
    oracle = Oracle(tiny_vace, truth)
    options = {"generator": oracle, "width": 128, "fov": 70, "fps": 16, "splats": False}
    made = engine.stream_world(frames, **options) if streamed else engine.generate_world(frames, **options).frames()
    result = np.stack([frame.image for frame in made])

    assert oracle.windows == 4 and len(result) == count
    assert (
        min(psnr(ours, true) for ours, true in zip(result, oracle.truth, strict=True)) > 27
    )  # as well as it is tracked
    assert psnr(result[:, :, :40], oracle.truth[:, :, :40]) > (45 if streamed else 28)  # the fill; H.264 costs the rest
    red = result[..., 0].astype(int) - result[..., 2] > 160
    offsets = [np.nonzero(frame)[1].mean() for frame in red] - lefts
    assert np.ptp(offsets) < 2 and np.ptp(lefts[-60:]) == 20


def test_the_miniature_holds_for_297_frames(shared):
    truth = read_picture(shared / "data/panoramas/rocky_summit.jpg")
    figures = measure(*film(truth, 297, make(shared / "models/mini-vace", steps=8), streamed=True), truth)
    assert figures.wrap <= 1.5 and figures.change <= 1 and figures.drift <= 3 and figures.contrast > 0.93


@pytest.mark.parametrize("count, overlap", [(1, 0), (2, 0), (10, 9), (20, 9), (81, 9)])
def test_a_window_of_any_length_comes_back_whole(tiny_vace, count, overlap):
    result = frames_of(make(tiny_vace, steps=8), window_of(CLIP[:count], 1, overlap, Label.INVENTED))
    assert result.shape == (count, 32, 64, 3) and result.dtype == np.uint8
    assert np.array_equal(result[:overlap], CLIP[:overlap])


def test_seed_window_and_prompt_decide_the_result(tiny_vace):
    window = window_of(CLIP[:5])
    first = frames_of(make(tiny_vace), window)
    others = [frames_of(make(tiny_vace, **options), window) for options in ({"seed": 1}, {"prompt": "A beach."})]
    others.append(frames_of(make(tiny_vace), replace(window, index=1)))
    assert not any(np.array_equal(first, other) for other in others)
    assert np.array_equal(first, frames_of(make(tiny_vace), window))


def test_many_runs_load_once_and_each_says_how_long_it_will_take(tiny_vace, monkeypatch, caplog):
    first = make(tiny_vace)
    caplog.set_level(logging.INFO, "world360")
    monkeypatch.setattr(loading, "_class_of", None)
    assert make(tiny_vace, seed=3, steps=7).model is first.model
    assert "at 64×32, 7 steps: expect about" in caplog.text and "for each 4.5 s of video on this CPU" in caplog.text


def test_the_presets_of_the_published_model(tiny_vace):
    checkpoint = replace(find_checkpoint(str(tiny_vace)), card=PUBLISHED[VACE, 30, 12])
    quality, default, draft, realtime = (
        recipe_for(Settings(preset=name), checkpoint) for name in ("quality", "default", "draft", "realtime")
    )
    assert (len(quality.sigmas), quality.solver, quality.guidance) == (50, "euler", 5)
    assert quality.adapters == (ADAPTERS["panowan"],) and quality.warped_noise
    assert (len(default.sigmas), default.solver, default.guidance, len(default.adapters)) == (4, "renoise", 1, 2)
    assert draft == replace(default, size=(512, 256))
    assert realtime.shortcuts.sparse and realtime.shortcuts.thin_poles and realtime.float8 and realtime.small_decoder
    assert not (default.shortcuts.sparse or default.shortcuts.thin_poles or default.float8 or default.small_decoder)
    chosen = recipe_for(Settings(steps=6, guidance=0), checkpoint)
    assert (len(chosen.sigmas), chosen.guidance) == (6, 0)


@pytest.mark.parametrize("preset", ["quality", "realtime"])
def test_a_card_with_adapters_padding_and_a_small_decoder_runs(vace_copy, preset):
    window = window_of(CLIP[:5])
    before = frames_of(make(vace_copy, preset=preset), window)
    torch.save({"head.head.diff_b": torch.ones(64)}, vace_copy / "a.ckpt")
    small = {"file": save_small_decoder(vace_copy / "small.safetensors").name}
    adapters = [{"file": "a.ckpt", "role": role} for role in ("panorama", "few-step")]
    write_card(vace_copy, width=64, height=32, adapters=adapters, circular="padded", small_decoder=small)
    generator = make(vace_copy, preset=preset)
    bias = load_file(vace_copy / "transformer/diffusion_pytorch_model.safetensors")["proj_out.bias"]
    torch.testing.assert_close(generator.model.transformer.proj_out.bias, bias + (2 if preset == "realtime" else 1))
    after = frames_of(generator, window)
    assert after.shape == before.shape and not np.array_equal(after, before)


def test_two_processes_give_the_result_of_one(tiny_vace, tmp_path):
    """Of `sphere` too, since starting the processes is most of the cost."""
    jobs = [(WanGenerator, "default"), (WanGenerator, "realtime"), (SphereGenerator, "default")]
    options, window = {"model": tiny_vace, "steps": 2, "guidance": 2, "width": 64}, window_of(CLIP[:17])
    jobs = [(kind, Settings(preset=preset, **options), window) for kind, preset in jobs]
    for difference in differences_from_one_process(tmp_path, jobs):
        assert difference.max() <= 1 and difference.mean() < 1e-3


def retype(folder):
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(
        json.dumps(index | {"transformer": ["diffusers", "WanTransformer3DModel"]})
    )


def drop_a_tensor(folder):
    path = folder / "vae/diffusion_pytorch_model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items() if name != "quant_conv.bias"}
    save_file(tensors, path)


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    "damage, words",
    [
        (shutil.rmtree, "model does not exist"),
        (lambda f: (f / "model_index.json").unlink(), "has no model_index.json"),
        (retype, "holds a WanTransformer3DModel; wan needs a VACE model"),
        (lambda f: shutil.rmtree(f / "text_encoder"), "text_encoder is missing"),
        (lambda f: (f / "tokenizer/tokenizer.json").unlink(), "tokenizer cannot be loaded"),
        (lambda f: (f / "scheduler/scheduler_config.json").unlink(), "scheduler_config.json cannot be read"),
        (lambda f: (f / "vae/diffusion_pytorch_model.safetensors").unlink(), "vae cannot be loaded"),
        (lambda f: truncate(f / "transformer/diffusion_pytorch_model.safetensors"), "transformer cannot be loaded"),
        (lambda f: truncate(f / "text_encoder/model.safetensors"), "text_encoder cannot be loaded"),
        (drop_a_tensor, "lacks the tensor quant_conv.bias"),
        (lambda f: write_card(f, width=100, height=50), "world360.json is not valid.*multiple of 16"),
        (lambda f: write_card(f, width=64, height=64), "twice the height"),
        (lambda f: write_card(f, adapters=["mine.ckpt"]), "mine.ckpt is missing"),
    ],
)
def test_a_damaged_model_gets_one_line(vace_copy, damage, words, capfd):
    damage(vace_copy)
    with pytest.raises(ModelError, match=words) as caught:
        make(vace_copy)
    assert "\n" not in str(caught.value) and capfd.readouterr().err == ""


def test_without_a_gpu_the_published_model_is_not_downloaded(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    with pytest.raises(ModelError, match="no GPU was found; use --generator patch"):
        WanGenerator(Settings())


def exhaust_the_gpu(control):
    raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate")


@pytest.mark.parametrize("fail, memory", [(exhaust_the_gpu, "GPU memory"), (lambda _: torch.empty(2**60), "RAM")])
def test_running_out_of_memory_gets_advice(tiny_vace, fail, memory):
    generator = make(tiny_vace)
    generator.denoiser = fail
    with pytest.raises(ModelError, match=f"ran out of {memory}; .*--preset draft"):
        frames_of(generator, window_of(CLIP[:1]))
