import pytest
import torch
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
from safetensors.torch import save_file

from world360.engine.diffusion.adapters import merge_adapters
from world360.engine.diffusion.loading import load_part
from world360.errors import ModelError

IN_A_BLOCK = [f"{kind}_attn.{part}" for kind in ("self", "cross") for part in "qkvo"] + ["ffn.0", "ffn.2"]
BLOCK_LAYERS = [f"blocks.{block}.{layer}" for block in range(3) for layer in IN_A_BLOCK]
OTHER_LAYERS = ["text_embedding.0", "text_embedding.2", "time_embedding.0", "time_embedding.2", "time_projection.1"]


@pytest.fixture
def model(tiny_vace):
    torch.manual_seed(0)
    return load_part(tiny_vace, "transformer", torch.float32)


def their_name(original):
    """Where diffusers' converter of whole checkpoints puts a tensor."""
    (name,) = convert_wan_transformer_to_diffusers({original: torch.zeros(1)})
    return name


def factors(weights, layer):
    rows, columns = weights[their_name(f"{layer}.weight")].shape
    return torch.randn(4, columns).half(), torch.randn(rows, 4).half()


def test_panowan_and_kijai_layouts_land_whole(model, tmp_path):
    expected = {name: value.clone() for name, value in model.state_dict().items()}
    panowan, kijai = {}, {}
    for layer in BLOCK_LAYERS:
        down, up = factors(expected, layer)
        panowan |= {f"{layer}.lora_A.default.weight": down, f"{layer}.lora_B.default.weight": up}
        expected[their_name(f"{layer}.weight")] += up.float() @ down.float()
    for layer in [*BLOCK_LAYERS, *OTHER_LAYERS, "head.head", "vace_blocks.0.before_proj", "vace_blocks.1.after_proj"]:
        down, up = factors(expected, layer)
        kijai |= {f"{layer}.lora_down.weight": down, f"{layer}.lora_up.weight": up, f"{layer}.alpha": torch.tensor(2.0)}
        expected[their_name(f"{layer}.weight")] += 0.7 * 2 / 4 * up.float() @ down.float()
    for key, target in {
        "blocks.1.self_attn.norm_q.diff": "blocks.1.self_attn.norm_q.weight",
        "blocks.1.cross_attn.norm_k.diff": "blocks.1.cross_attn.norm_k.weight",
        "blocks.2.norm3.diff": "blocks.2.norm3.weight",
        "blocks.2.norm3.diff_b": "blocks.2.norm3.bias",
        "blocks.0.ffn.2.diff_b": "blocks.0.ffn.2.bias",
        "blocks.0.diff_m": "blocks.0.modulation",
        "head.modulation.diff": "head.modulation",
        "patch_embedding.diff": "patch_embedding.weight",
        "head.head.diff_b": "head.head.bias",
    }.items():
        kijai[key] = torch.randn_like(expected[their_name(target)])
        expected[their_name(target)] += 0.7 * kijai[key]
    torch.save(panowan, tmp_path / "pano.ckpt")
    save_file({f"diffusion_model.{key}": value for key, value in kijai.items()}, tmp_path / "fast.safetensors")

    merge_adapters(model, [(tmp_path / "pano.ckpt", 1.0), (tmp_path / "fast.safetensors", 0.7)])
    torch.testing.assert_close(model.state_dict(), expected, atol=1e-5, rtol=0)


Q = "blocks.0.self_attn.q"


@pytest.mark.parametrize(
    "key, tensor, problem",
    [
        ("blocks.30.self_attn.q.lora_A.weight", torch.ones(4, 48), "matches no layer"),
        ("blocks.0.cross_attn.k_img.lora_A.weight", torch.ones(4, 48), "matches no layer"),
        ("blocks.1.self_attn.q.lora_A.weight", torch.ones(4, 48), "lacks its other half"),
        ("blocks.1.self_attn.q.alpha", torch.ones(()), "lacks its other half"),
        (f"{Q}.dora_scale", torch.ones(48), "is not a LoRA key"),
        (f"{Q}.lora_A.weight", torch.ones(4, 5120), r"is \[4, 5120\]"),
        (f"{Q}.lora_B.weight", torch.ones(48, 8), r"is \[48, 8\]"),
        (f"{Q}.lora_up.weight", torch.ones(48, 4), "repeats"),
        (f"{Q}.diff_b", torch.ones(1), r"is \[1\]"),
        (f"{Q}.diff_b", torch.full([48], torch.nan), "holds values that are not finite"),
    ],
)
def test_a_tensor_that_cannot_land_is_named_and_nothing_changes(model, tmp_path, key, tensor, problem):
    before = {name: value.clone() for name, value in model.state_dict().items()}
    good = {f"{Q}.lora_A.weight": torch.ones(4, 48), f"{Q}.lora_B.weight": torch.ones(48, 4)}
    torch.save(good | {key: tensor}, tmp_path / "a.ckpt")
    with pytest.raises(ModelError, match=f"a.ckpt: {key} {problem}"):
        merge_adapters(model, [(tmp_path / "a.ckpt", 1.0)])
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_a_pickle_of_anything_but_tensors_is_refused(model, tmp_path):
    torch.save({"layer": torch.nn.Linear(1, 1)}, tmp_path / "a.ckpt")
    with pytest.raises(ModelError, match=r"a\.ckpt cannot be loaded") as caught:
        merge_adapters(model, [(tmp_path / "a.ckpt", 1.0)])
    assert "\n" not in str(caught.value) and "weights_only" not in str(caught.value)
