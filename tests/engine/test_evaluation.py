import json
import shutil

import numpy as np
import pytest
import scipy.linalg
import torch
import transformers
from safetensors.torch import load_file

from tests.scenes import film, pan, panorama
from world360 import engine, native
from world360.engine.cli import main
from world360.engine.evaluation import metrics, trials
from world360.engine.evaluation.networks import Features, TextJudge
from world360.engine.evaluation.seams import discontinuity
from world360.engine.media import open_source, read_picture, save_picture
from world360.engine.settings import Settings
from world360.errors import InputError, ModelError, OutputError

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SQUARE = {"image_size": 32, "patch_size": 8}


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    """Folders of tiny random models."""
    root = tmp_path_factory.mktemp("networks")
    torch.manual_seed(0)
    vocabulary = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2, "b</w>": 3}
    text = SMALL | {"vocab_size": 4, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    configs = {
        "dino": transformers.Dinov2Config(**SMALL, **SQUARE),
        "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1]),
        "clip": transformers.CLIPConfig(text_config=text, vision_config=SMALL | SQUARE, projection_dim=8),
    }
    for name, config in configs.items():
        transformers.AutoModel.from_config(config).save_pretrained(root / name)
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32).save_pretrained(root / name)
    transformers.CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(root / "clip")
    return root


class Constant:
    name, size, fps, overlap, needs_cameras = "constant", (128, 64), None, 0, True

    def __init__(self, scene):
        self.scene = native.resize_erp(scene, self.size)

    def generate(self, window):
        yield self.scene


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    save_picture(folder / "a & b.png", native.resize_erp(panorama(), (256, 128)))
    return folder


def test_set_distances_match_their_formulas():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(40, 5)), random.normal(0.5, 2, (40, 5))
    ca, cb = np.cov(a.T), np.cov(b.T)
    frechet = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(ca + cb - 2 * scipy.linalg.sqrtm(ca @ cb).real)
    aa, bb, ab = ((x @ y.T / 5 + 1) ** 3 for x, y in ((a, a), (b, b), (a, b)))
    kernel = ((aa + bb).sum() - np.trace(aa + bb)) / (40 * 39) - 2 * ab.mean()
    assert metrics.frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(frechet, rel=1e-5)
    assert metrics.kernel_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(kernel, rel=1e-5)


def test_psnr_counts_only_what_was_seen():
    truth, seen = np.zeros((4, 8, 3), np.uint8), np.tile(np.arange(8) < 3, (4, 1))
    made = np.where(seen[..., None], truth + 10, 200)
    assert metrics.psnr([made, truth], [truth, truth], seen) == pytest.approx(10 * np.log10(255**2 / 50))


def test_discontinuity_of_a_flat_picture_a_slope_and_a_step():
    ramp = np.broadcast_to((np.arange(64, dtype=np.uint8) * 2)[:, None], (8, 64, 3))
    assert discontinuity(np.full((8, 64, 3), 77, np.uint8)) == pytest.approx(0, abs=1e-3)
    assert discontinuity(np.roll(ramp, 32, 1)) == pytest.approx(2 / 2.1, abs=1e-3)
    assert discontinuity(ramp) == pytest.approx(62 / 2.1, abs=1e-2)


def test_even_motion_is_smoother_than_flicker():
    moving = [np.roll(native.resize_erp(panorama(), (256, 128)), 2 * step, 1) for step in range(5)]
    flickering = [frame // (1 + step % 2) for step, frame in enumerate(moving)]
    assert metrics.motion_smoothness(moving) > 0.99 > 0.9 > metrics.motion_smoothness(flickering)


def test_camera_errors_wrap():
    found, truth = (
        [native.Camera(4, 3, fov, native.rotation_from_angles(*angles))]
        for fov, *angles in ((60, 179, 5, 1), (64, -179, 2, 0))
    )
    np.testing.assert_allclose(metrics.camera_errors(found, truth), [4, 2, 3, 1])


@pytest.mark.parametrize("name", ["dino", "resnet", "clip"])
def test_any_encoder_gives_features(networks, name):
    features, (first, second) = Features(str(networks / name)), np.split(panorama()[::8, ::8], 2)
    assert features.whole([first] * 17).shape in {(17, 16), (17, 8)}
    assert features.distance([first], [first]) < 1e-5 < features.distance([first], [second])


def test_clip_s_features_are_its_own_embedding(networks):
    picture, folder = native.resize_erp(panorama(), (64, 32))[:, :32].copy(), networks / "clip"
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(images=picture, return_tensors="pt").pixel_values
    stock = transformers.CLIPModel.from_pretrained(folder)(pixel_values=pixels, input_ids=torch.tensor([[0, 2, 1]]))
    assert torch.cosine_similarity(Features(str(folder)).whole([picture]), stock.image_embeds).item() > 0.9999


def test_an_unfit_network_is_named(networks, tmp_path):
    with pytest.raises(ModelError, match="dino reads no text"):
        TextJudge(str(networks / "dino"))
    with pytest.raises(ModelError, match="cannot be loaded"):
        Features(str(tmp_path))


def test_the_truth_scores_better_than_another_scene(data, networks, tmp_path):
    options = {"features": networks / "dino", "width": 128, "true_cameras": True, "overwrite": True}
    right, wrong = (
        engine.evaluate(data, tmp_path / "out", generator=Constant(scene), **options).groups["photos"].scores
        for scene in (panorama(), panorama()[::-1])
    )
    assert right["psnr_seen"] > 30 and "fov_error" not in right
    assert right["frechet_crops"] < wrong["frechet_crops"] / 10


def test_the_command_reports_photos_videos_and_what_it_skipped(data, networks, tmp_path, capsys):
    for index in range(2):
        scene = np.roll(native.resize_erp(panorama(), (256, 128)), 40 * index, 1)
        film(data / f"walk{index}.mp4", [np.roll(scene, step, 1) for step in range(6)])
    (data / "a & b.txt").write_text("a <b> {{ 1 }}")
    (data / "broken.jpg").write_bytes(b"not a picture")
    out, models = tmp_path / "out", ["--features", str(networks / "dino"), "--text-model", str(networks / "clip")]
    flags = ["--generator", "patch", "--width", "256", "--frames", "5", "--no-level", *models]
    assert not main(["eval", str(data), "-o", str(out), *flags])
    assert "frechet_videos" in capsys.readouterr().out

    results, page = json.loads((out / "results.json").read_text()), (out / "report.html").read_text("utf-8")
    photos, videos = results["groups"]["photos"], results["groups"]["videos"]
    assert (photos["count"], videos["count"]) == (1, 2) and "Skipped broken.jpg" in results["notes"][0]
    assert {"text_alignment", "fov_error"} < photos["scores"].keys() and "motion_smoothness" in videos["truth"]
    assert "a &lt;b&gt; {{ 1 }}" in page and "a &amp; b.png" in page and str(tmp_path) not in page
    assert read_picture(out / "pictures" / "0000-truth.jpg").shape == (128, 256, 3)
    crops = [open_source(out / "vbench" / side / "0002.mp4") for side in ("front", "right", "back", "left")]
    assert [(crop.size, len(list(crop.frames()))) for crop in crops] == [((64, 64), 5)] * 4


def test_other_work_and_an_empty_folder_are_refused(data, networks, tmp_path):
    (out := tmp_path / "out").mkdir()
    with pytest.raises(InputError, match="holds no 360°"):
        engine.evaluate(out, tmp_path / "other")
    (out / "report.html").write_text("mine")
    with pytest.raises(OutputError, match="--overwrite"):
        engine.evaluate(data, out, features=networks / "dino")
    assert (out / "report.html").read_text() == "mine"


def test_real_trajectories_and_varied_photos(data, networks, tmp_path, monkeypatch):
    (pans := tmp_path / "pans").mkdir()
    film(pans / "pan.mp4", pan(panorama(), 16, (320, 180), 75, sweep=15)[0], fps=30)  # 30° a second
    (pans / "broken.mp4").write_bytes(b"not a video")
    film(data / "slow.mp4", [native.resize_erp(panorama(), (256, 128))] * 4, fps=10)
    filmed = []
    monkeypatch.setattr("world360.engine.evaluation.run.film", lambda *a: filmed.append(trials.film(*a)) or filmed[-1])
    flags = ["--generator", "patch", "--width", "128", "--true-cameras", "--no-level", "--features", networks / "dino"]
    assert not main([*map(str, ["eval", data, "-o", tmp_path / "out", *flags, "--varied", "--trajectories", pans])])

    assert "Skipped broken.mp4" in json.loads((tmp_path / "out" / "results.json").read_text())["notes"][0]
    photo, video = ([native.angles_from_rotation(camera.rotation) for camera in trial.cameras] for trial in filmed)
    assert filmed[0].cameras[0].fov_x != 90 and photo[0][1] != 0
    np.testing.assert_allclose(np.array(video)[:, 0], [0, 3, 6, 9], atol=1.1)


def test_a_video_is_levelled_before_it_is_filmed(tmp_path, monkeypatch):
    level, tilt = native.resize_erp(panorama(), (512, 256)), native.rotation_from_angles(0, 20, 10)
    film(tmp_path / "tilted.mp4", [native.rotate_erp(level, tilt)] * 2)
    monkeypatch.setattr(trials, "canonical_rotations", lambda *_: [tilt.T] * 2)
    trial = trials.film(tmp_path / "tilted.mp4", Settings(width=512), np.random.default_rng(0), [], False, True)
    camera, picture = trial.cameras[1], trial.pictures[1]
    view = native.erp_to_perspective(level, camera.rotation, camera.fov_x, camera.size)
    assert np.abs(trial.truth[1] - level.astype(int)).mean() < 8 and np.abs(picture - view.astype(int)).mean() < 8


def test_a_repository_with_only_pickled_weights_loads(networks, tmp_path, monkeypatch):
    """As that of CLIP is."""
    folder = shutil.copytree(networks / "clip", tmp_path / "clip", ignore=shutil.ignore_patterns("*.safetensors"))

    def fetch(_, patterns):
        if "pytorch_model*.bin" in patterns:
            torch.save(load_file(networks / "clip" / "model.safetensors"), folder / "pytorch_model.bin")
        return folder

    monkeypatch.setattr("world360.engine.evaluation.networks.fetch", fetch)
    pickled, safe = TextJudge("a/b"), TextJudge(str(networks / "clip"))
    torch.testing.assert_close(pickled._model.state_dict(), safe._model.state_dict())
