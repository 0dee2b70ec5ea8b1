import subprocess
import sys

import numpy as np
import pytest

from tests.rooms import make_room
from world360.engine.scene.survey import single_viewpoint
from world360.engine.settings import Settings
from world360.native.camera import Camera
from world360.recon.depth import mono
from world360.report import Report


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """Where the hub's cache would hold the model; it is empty."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / f"models--{mono.MODEL.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    return repository / "snapshots" / ("0" * 40)


def save_tiny_model(folder):
    """Random weights, in the real classes."""
    import torch
    import transformers

    torch.manual_seed(0)
    backbone = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=4, num_attention_heads=1, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    sizes = {"reassemble_hidden_size": 8, "neck_hidden_sizes": [4] * 4, "fusion_hidden_size": 8, "head_hidden_size": 4}
    model = transformers.DepthAnythingForDepthEstimation(
        transformers.DepthAnythingConfig(backbone_config=backbone, **sizes)
    )
    model.head.conv3.bias.data.fill_(1)
    model.save_pretrained(folder)
    transformers.DPTImageProcessorPil(size={"height": 56, "width": 56}, ensure_multiple_of=14).save_pretrained(folder)
    return folder


def survey(download):
    observed, report = np.zeros((128, 256), bool), Report()
    observed[:, :64] = True
    image = make_room(3).render(Camera(256, 128))[0]
    (view,) = single_viewpoint(image, observed, Settings(camera_height=2.0), report, download)
    assert mono.drop_to_ground([view.depth]) == pytest.approx(2.0, rel=0.02)
    assert view.weight[:, :128].min() == 1 > view.weight[:, 128:].max() > 0
    return report


def test_the_model_is_downloaded_only_when_allowed_and_used_from_then_on(snapshot, monkeypatch, caplog):
    monkeypatch.setattr(mono, "download_model", lambda: save_tiny_model(snapshot))
    assert survey(download=False).findings["depth"].source == "layout_prior"
    with caplog.at_level("INFO", "world360"):
        assert survey(download=True).findings["depth"].source == "monocular"
    assert "Downloading" in caplog.text
    assert survey(download=False).findings["depth"].source == "monocular"


def test_a_failed_download_leaves_the_layout_prior_and_a_note(snapshot, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    report = survey(download=True)
    assert report.findings["depth"].source == "layout_prior"
    assert "could not be downloaded" in report.notes[0]


def test_a_damaged_model_leaves_the_layout_prior_and_a_note(snapshot):
    (save_tiny_model(snapshot) / "model.safetensors").write_bytes(b"cut short")
    report = survey(download=False)
    assert report.findings["depth"].source == "layout_prior"
    assert "could not be used" in report.notes[0]


def test_looking_for_the_model_loads_no_heavy_library():
    code = "import sys, world360.recon.depth.mono as m; m.cached_model()\n"
    code += "print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"
