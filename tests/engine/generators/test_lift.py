import shutil
from dataclasses import replace

import av
import numpy as np
import pytest
import torch

from tests import runs
from tests.checkpoints import CPU, save_wan
from tests.scenes import pan, panorama
from world360 import engine
from world360.engine.diffusion.backbones import Condition
from world360.engine.diffusion.cards import Card
from world360.engine.diffusion.trained import TrainedModel
from world360.engine.generators.base import Label, Window
from world360.engine.generators.lift import LiftGenerator, cropped_to
from world360.engine.settings import Settings
from world360.engine.training.examples import card_for
from world360.engine.training.trainer import train
from world360.errors import ModelError


@pytest.fixture(scope="module")
def video_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lift")
    runs.write_video(folder / "data" / "spin.mp4", runs.spinning(5))
    train(folder / "data", folder / "model", runs.recipe(data={"frames": 5}))
    return folder / "model"


def blank_window(sources, index=0):
    shape = len(sources), 32, 64
    return Window(index, np.full((*shape, 3), 128, np.uint8), np.zeros(shape, np.uint8), 0, [], sources)


@pytest.mark.parametrize(
    ("on_text", "on_picture", "prompt", "expected", "passes"),
    [(3, 2, True, 1 + 2 * 10 + 3 * 100, 3), (3, 2, False, 21, 2), (3, 1, True, 311, 2), (1, 1, True, 111, 1)],
)
def test_text_and_picture_are_guided_separately(on_text, on_picture, prompt, expected, passes):
    calls = []

    def backbone(state, sigma, condition):
        calls.append(condition)
        return state + 1 + 10 * condition.source + 100 * len(condition.text)

    card = card_for(runs.recipe(sampling={"text_guidance": on_text, "image_guidance": on_picture}), 64)
    no_text = {}
    denoise = TrainedModel(backbone, None, card, CPU).guided(
        lambda shown, text: Condition(text, shown.float()), {"words": 1} if prompt else no_text, no_text
    )
    assert (denoise(torch.zeros(1), 0.5).item(), len(calls)) == (expected, passes)


def test_the_result_follows_the_source_and_the_seed(video_model):
    frames, _ = pan(panorama(256), 6, (80, 45), 70)

    def run(sources, seed=0):
        return np.array(list(LiftGenerator(Settings(model=video_model, seed=seed)).generate(blank_window(sources))))

    first = run(frames)
    assert first.shape == (6, 32, 64, 3) and np.array_equal(first, run(frames))
    assert not np.array_equal(first, run(frames, seed=1))
    assert not np.array_equal(first, run([255 - frame for frame in frames]))


def test_a_later_window_is_turned_to_start_at_yaw_0_and_keeps_its_overlap(video_model, monkeypatch):
    scene = panorama(256)
    frames = pan(scene, 21, (80, 45), 70, sweep=90)[0][10:]  # from 45°, which is 8 columns
    window, truth = replace(blank_window(frames, 1), overlap=9), scene.reshape(32, 4, 64, 4, 3).mean((1, 3)).round()
    window.pixels[:9], window.labels[:9] = truth, Label.INVENTED
    generator, seen = LiftGenerator(Settings(model=video_model)), []
    video = generator._video
    monkeypatch.setattr(generator, "_video", lambda turned: seen.append(turned) or video(turned))
    result = np.array(list(generator.generate(window)))
    assert np.array_equal(seen[0].pixels[0], np.roll(truth, -8, axis=1))
    assert np.array_equal(result[:9], window.pixels[:9])


def test_windows_are_as_long_as_the_training_clips(video_model, monkeypatch):
    generator, lengths = LiftGenerator(Settings(model=video_model)), []
    sample = generator.model.latent_shape
    monkeypatch.setattr(
        type(generator.model), "latent_shape", lambda _, frames: lengths.append(frames) or sample(frames)
    )
    frames = pan(panorama(256), 13, (80, 45), 70, sweep=10)[0]
    assert len(list(engine.stream_world(frames, fps=16, generator=generator, width=64))) == 13
    assert lengths == [5, 5, 5]


def test_short_windows_do_not_each_cost_a_key_frame(video_model):
    frames = pan(panorama(256), 13, (80, 45), 70, sweep=10)[0]
    world = engine.generate_world(frames, fps=16, model=video_model, width=64, splats=False)
    with av.open(world.panorama_path) as video:
        assert sum(packet.is_keyframe for packet in video.demux(video=0)) < 3


@pytest.mark.parametrize(("frames", "overlap"), [(2, 1), (5, 1), (9, 1), (17, 5), (33, 9), (81, 9), (121, 9)])
def test_an_overlap_is_whole_latents_and_leaves_room(frames, overlap):
    assert (Card(frames=frames).window, Card(frames=frames).overlap) == (min(frames, 81), overlap)


def test_an_input_is_cropped_and_never_stretched():
    picture = np.zeros((90, 200, 3), np.uint8)
    picture[25:65, 80:120] = 255
    square = cropped_to(picture, (64, 32))[..., 0] > 127
    assert square.any(axis=0).sum() == square.any(axis=1).sum() == 14


def test_it_needs_a_trained_model(tmp_path):
    with pytest.raises(ModelError, match="lift needs --model"):
        LiftGenerator(Settings())
    with pytest.raises(ModelError, match="was not made by `world360 train`"):
        LiftGenerator(Settings(model=save_wan(tmp_path, vace=False)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_card_saved_on_windows_reads_the_same(video_model, tmp_path, encoding):
    card = shutil.copytree(video_model, tmp_path / "copy") / "world360.json"
    card.write_text(card.read_text(), encoding, newline="\r\n")
    copy, original = (LiftGenerator(Settings(model=folder)).model.card for folder in (card.parent, video_model))
    assert copy == original
