import json
import logging
import subprocess
import sys
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from diffusers import WanVACEPipeline

from tests.checkpoints import CPU, write_card
from world360.engine.diffusion import hardware, hub, prompts
from world360.engine.diffusion.device import choose_device
from world360.engine.diffusion.models import ADAPTERS, DEFAULT_MODEL, find_checkpoint, generator_for
from world360.errors import ModelError


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def fake_hub(monkeypatch, tiny_vace):
    """A hub on which every repository is the tiny model, with weights of a size that the test sets."""
    state = SimpleNamespace(size=2 * 10**7, online=True, cached=False, failure=None, downloads=[])

    def snapshot_download(repository, *, allow_patterns, dry_run=False, local_files_only=False, **_):
        if dry_run and not state.online:
            raise huggingface_hub.errors.DryRunError("offline")
        if dry_run:
            size = state.size if "transformer/*" in allow_patterns else 1000
            return [
                SimpleNamespace(file_size=size, will_download=True),
                SimpleNamespace(file_size=9**12, will_download=False),
            ]
        if local_files_only and not state.cached:
            raise huggingface_hub.errors.LocalEntryNotFoundError("offline")
        if state.failure:
            raise state.failure
        state.downloads.append(allow_patterns)
        return str(tiny_vace)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    hub.fetch.cache_clear()
    yield state
    hub.fetch.cache_clear()


def test_a_hub_id_fetches_descriptions_first_and_says_the_size_of_the_rest(fake_hub, caplog, tiny_vace):
    caplog.set_level(logging.INFO, "world360")
    checkpoint = find_checkpoint("someone/model")
    assert len(fake_hub.downloads) == 1 and "transformer/*" not in fake_hub.downloads[0] and not caplog.messages
    assert checkpoint.fetch_weights() == checkpoint.fetch_weights() == tiny_vace
    assert len(fake_hub.downloads) == 2 and caplog.messages == ["Downloading 0.02 GB of someone/model, once"]


def test_an_adapter_that_the_hub_lacks_says_how_to_supply_it(fake_hub, tiny_vace):
    fake_hub.online = False
    with pytest.raises(ModelError, match=r"latest-lora\.ckpt could not be had from YOUSIKI/PanoWan; .*world360\.json"):
        ADAPTERS["panowan"].fetch(tiny_vace)


def test_auto_hears_why_the_weights_cannot_be_had(fake_hub, monkeypatch):
    monkeypatch.setattr(hardware, "gpu_obstacle", lambda: None)
    fake_hub.online = False
    assert hardware.wan_obstacle().startswith(f"{DEFAULT_MODEL} is not a folder here, and the Hugging Face hub")
    fake_hub.online, fake_hub.size = True, 10**18
    assert "make room" in hardware.wan_obstacle()
    fake_hub.size = 10**6
    assert hardware.wan_obstacle() is None and not any("transformer/*" in each for each in fake_hub.downloads)
    fake_hub.online, fake_hub.cached = False, True
    assert hardware.wan_obstacle() is None


@pytest.mark.parametrize(
    "gibibytes, bfloat16, ram, words",
    [
        (8, True, 64, "has 8 GiB"),
        (16, False, 64, "no bfloat16"),
        (24, True, 16, "16 GiB of RAM"),
        (11.7, True, 31, None),
    ],
)
def test_which_gpus_will_do(monkeypatch, gibibytes, bfloat16, ram, words):
    gpu = SimpleNamespace(name="card", total_memory=gibibytes * 2**30)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=ram * 2**30))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: bfloat16)
    assert words in hardware.gpu_obstacle() if words else hardware.gpu_obstacle() is None


def test_choosing_a_generator_needs_no_torch(tiny_vace):
    code = (
        "import sys, shutil; shutil.which = lambda name: None\n"
        "from world360.engine.diffusion import hardware, models\n"
        "print(hardware.wan_obstacle(), models.generator_for(sys.argv[1]), 'torch' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, tiny_vace], text=True).strip()
        == "no GPU was found wan False"
    )


def test_published_shapes_get_their_own_adapters_and_a_card_overrides_them(vace_copy):
    (vace_copy / "world360.json").unlink()
    assert find_checkpoint(str(vace_copy)).adapters == ()
    edit_json(vace_copy / "transformer/config.json", num_layers=30, num_attention_heads=12)
    assert find_checkpoint(str(vace_copy)).adapters == (ADAPTERS["panowan"], ADAPTERS["self-forcing"])
    write_card(vace_copy, adapters=["panowan", "mine.ckpt", {"file": "b.safetensors", "scale": 0.5}])
    assert [(each.file, each.scale) for each in find_checkpoint(str(vace_copy)).adapters[1:]] == [
        ("mine.ckpt", 1),
        ("b.safetensors", 0.5),
    ]
    (vace_copy / "world360.json").unlink()
    edit_json(vace_copy / "transformer/config.json", num_layers=40, num_attention_heads=40)
    assert find_checkpoint(str(vace_copy)).adapters == ()


def test_a_card_may_name_the_generator(vace_copy, caplog):
    write_card(vace_copy, generator="sphere", trained_for=100)
    assert generator_for(str(vace_copy)) == "sphere" and "trained_for is ignored" in caplog.text
    write_card(vace_copy, generator="cube")
    with pytest.raises(ModelError, match=r"generator must be one of .*wan.*, not 'cube'"):
        generator_for(str(vace_copy))


def test_a_model_that_no_generator_runs(vace_copy):
    edit_json(vace_copy / "model_index.json", transformer=["diffusers", "MochiTransformer3DModel"])
    with pytest.raises(ModelError, match="holds a MochiTransformer3DModel, which no generator runs"):
        generator_for(str(vace_copy))


def test_prompts_equal_the_stock_pipelines_and_the_encoder_loads_once(tiny_vace, monkeypatch):
    texts = ["  Fish &amp;amp; chips,\n by the sea.", "", "word " * 300]
    ours = prompts.embed_prompts(tiny_vace, texts, prompts.embed_for_wan, CPU)
    with torch.no_grad():
        theirs = WanVACEPipeline.from_pretrained(tiny_vace).encode_prompt(texts, None, False, max_sequence_length=512)[
            0
        ]
    for embedding, expected in zip(ours, theirs, strict=True):
        torch.testing.assert_close(embedding, expected[: len(embedding)], atol=1e-4, rtol=0)
        assert not expected[len(embedding) :].any()

    prompts._embed.cache_clear()  # as in a new process
    monkeypatch.setattr(prompts, "load_part", None)
    assert prompts.embed_prompts(tiny_vace, texts[:1], prompts.embed_for_wan, CPU)[0].equal(ours[0])


def test_a_download_that_stops_is_one_line(fake_hub):
    fake_hub.failure = RuntimeError("Data processing error: CAS service error\nand more")
    with pytest.raises(ModelError, match=r"download of someone/model stopped; run again.*CAS service error$"):
        find_checkpoint("someone/model")


@pytest.mark.parametrize(
    ("cuda", "bfloat16", "variables", "expected"),
    [
        (True, True, {}, ("cuda", torch.bfloat16)),
        (True, False, {}, ("cuda", torch.float32)),
        (True, True, {"ACCELERATE_USE_CPU": "True"}, ("cpu", torch.float32)),
        (False, False, {}, ("mps", torch.bfloat16)),
        (False, False, {"WORLD_SIZE": "2"}, ("cpu", torch.float32)),
    ],
)
def test_the_device_and_its_precision(monkeypatch, cuda, bfloat16, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: not cuda)
    answers = {"is_available": cuda, "is_bf16_supported": bfloat16, "device_count": 1, "set_device": None}
    for name, value in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value, **__: value)
    device = choose_device()
    assert (device.where.type, device.dtype) == expected


@pytest.mark.parametrize("key", ["fps", "guidance"])
def test_a_card_holds_only_finite_numbers(vace_copy, key):
    write_card(vace_copy, **{key: float("inf")})
    with pytest.raises(ModelError, match=f"world360.json is not valid: .* at `{key}`"):
        find_checkpoint(str(vace_copy))
