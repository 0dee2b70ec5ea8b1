from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.checkpoints import CPU, decibels, decoded, save_wan
from world360.engine.diffusion import attention
from world360.engine.diffusion.float8 import use_float8
from world360.engine.diffusion.loading import load_part
from world360.engine.diffusion.placement import blocks_of, place_weights
from world360.engine.diffusion.tokens import Shortcuts, plan_tokens
from world360.engine.diffusion.wan_transformer import WanTransformer
from world360.engine.diffusion.wan_vae import WanVae
from world360.errors import ModelError
from world360.native.camera import Camera

STATE, CONTROL = torch.randn(2, 112, 3, 12, 24, generator=torch.Generator().manual_seed(0)).split([16, 96], 1)
PROMPT = torch.randn(7, 16, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def model(tiny_vace):
    return load_part(tiny_vace, "transformer", torch.float32)


@torch.no_grad()
def run(model, device=CPU, control=CONTROL, **options):
    transformer = WanTransformer(model, device, **options)
    control = None if control is None else control.to(device.where)
    return transformer.denoise(STATE.to(device.where), 0.75, transformer.read(PROMPT), control)


def stock(model, **control):
    text = F.pad(PROMPT, (0, 0, 0, 505)).expand(2, -1, -1).to(model.dtype)
    return STATE - 0.75 * model(STATE.to(model.dtype), torch.tensor([750, 750]), text, **control).sample.float()


def test_it_equals_the_stock_forward_passes(model, tmp_path):
    torch.testing.assert_close(run(model), stock(model, control_hidden_states=CONTROL), atol=1e-5, rtol=0)
    text_to_video = load_part(save_wan(tmp_path, vace=False), "transformer", torch.float32)
    torch.testing.assert_close(run(text_to_video, control=None), stock(text_to_video), atol=1e-5, rtol=0)


def test_bfloat16_is_as_close_to_float32_as_the_stock_model_is(model, tiny_vace):
    device, half = replace(CPU, dtype=torch.bfloat16), load_part(tiny_vace, "transformer", torch.bfloat16)
    theirs = decibels(stock(half, control_hidden_states=CONTROL.bfloat16()), run(model))
    assert decibels(run(half, device), run(model)) > max(45, theirs - 1)
    exact, rounded = (WanVae(load_part(tiny_vace, "vae", each.dtype), each, True) for each in (CPU, device))
    latents = STATE[:1, :, :2, :2, :4]
    assert decibels(decoded(exact, latents), decoded(rounded, latents)) > 40


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_float8_stays_within_a_few_percent(tiny_vace, dtype):
    model, device = load_part(tiny_vace, "transformer", dtype), replace(CPU, dtype=dtype)
    exact = run(model, device)
    for block in blocks_of(model):
        use_float8(block)
    assert 0.001 < (run(model, device) - exact).norm() / (STATE - exact).norm() < 0.04


def test_each_compiled_step_is_one_graph_shared_by_all_blocks(model, tiny_vace, monkeypatch):
    from world360.engine.diffusion import device

    graphs, compile_ = [], torch.compile

    def count(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda f, **options: compile_(f, **options, backend=count, fullgraph=True))
    monkeypatch.setattr(device, "_compile", device.cache(device._compile.__wrapped__))
    compiling = replace(CPU, compiles=True)
    torch.testing.assert_close(run(model, compiling), run(model))
    assert 2 <= len(graphs) <= 4  # two halves, for at most two classes of block

    monkeypatch.setattr("world360.engine.diffusion.wan_vae._CHUNK_PIXELS", 1)
    network, latents = load_part(tiny_vace, "vae", torch.float32), STATE[:1, :, :, :2, :4].repeat(1, 1, 2, 1, 1)
    graphs.clear()
    pieces = [(piece, len(graphs)) for piece in WanVae(network, compiling, True).decode(latents)]
    assert 0 < pieces[1][1] == pieces[-1][1] <= 9  # the stream's shapes have settled by its second latent
    torch.testing.assert_close(torch.cat([p for p, _ in pieces], 2), decoded(WanVae(network, CPU, True), latents))


def test_blocks_that_do_not_fit_stay_in_ram_and_visit(model, monkeypatch):
    """The meta device stands in for a GPU: like one, it refuses to mix with tensors on the CPU."""
    elsewhere, block = replace(CPU, where=torch.device("meta")), sum(p.nbytes for p in model.blocks[0].parameters())
    total = sum(parameter.nbytes for parameter in model.parameters())
    monkeypatch.setattr(type(CPU), "free_bytes", lambda _: total)
    place_weights(model, elsewhere, working_bytes=2 * block)
    at_home = [next(each.parameters()).is_cpu for each in blocks_of(model)]
    assert at_home == [False, False, True, True, True]
    assert run(model, elsewhere).shape == STATE.shape
    assert at_home == [next(each.parameters()).is_cpu for each in blocks_of(model)]


def test_sparse_attention_equals_dense_attention_under_its_mask(model):
    shortcuts = Shortcuts(sparse=True)
    plan = plan_tokens((3, 6, 12), shortcuts, 1, CPU.where)
    allowed = torch.zeros(216, 216, dtype=torch.bool)
    for token, place in enumerate(plan.places):
        allowed[token, plan.order[plan.keys[place * len(plan.keys) // len(plan.order)]]] = True
    ours = run(model, shortcuts=shortcuts)
    assert not torch.allclose(ours, run(model), atol=1e-3)
    for block in blocks_of(model):
        block.attn1.register_forward_pre_hook(lambda _, given: (*given[:2], allowed, given[3]))
    torch.testing.assert_close(ours, stock(model, control_hidden_states=CONTROL), atol=1e-5, rtol=0)


@given(st.integers(1, 6), st.integers(1, 12), st.booleans(), st.booleans(), st.integers(1, 7))
def test_a_plan_runs_every_token_that_it_reads(frames, rows, thin, sparse, processes):
    plan = plan_tokens((frames, rows, 2 * rows), Shortcuts(thin, sparse), processes, CPU.where)
    ran = plan.order.unique()
    assert len(plan.order) % processes == 0 and plan.order[plan.places[ran]].equal(ran)
    assert thin or len(ran) == frames * rows * 2 * rows
    if sparse:
        assert len(plan.keys) % processes == 0
        for queries, keys in zip(plan.order.chunk(len(plan.keys)), plan.order[plan.keys], strict=True):
            assert len(keys.unique()) == len(keys) and torch.isin(queries, keys).all()
    else:
        assert plan.order[: plan.distinct].sort().values.equal(ran)

    computed = torch.isin(torch.arange(frames * rows * 2 * rows), ran).view(frames, rows, -1)
    computed = computed.repeat_interleave(2, -1).repeat_interleave(2, -2)
    values = torch.rand(computed.shape)
    filled = plan.fill(values.where(computed, torch.nan)[None, None])[0, 0]
    assert filled[computed].equal(values[computed])
    assert not filled.isnan().any()


def test_at_full_size_the_shortcuts_are_large_and_follow_the_sphere():
    plan = plan_tokens((21, 32, 64), Shortcuts(True, True), 1, CPU.where)
    assert len(plan.order) < 0.7 * 43008 and len(plan.order) * plan.keys_each < 0.16 * 43008**2
    directions = Camera(64, 32).rays().reshape(-1, 3)
    cells = plan.order.unique().numpy()
    cells = cells[cells < 2048]
    for queries, keys in zip(plan.order.chunk(16), plan.order[plan.keys], strict=True):
        near = cells[(directions[cells] @ directions[queries.numpy() % 2048].T).max(1) > np.cos(np.radians(15))]
        assert np.isin(near + 10 * 2048, keys).all()  # across the wrap and over the poles too


@pytest.mark.parametrize("name", ["_native_math", "_native_flash"])
def test_other_back_ends_agree(model, name):
    back_end = attention.choose_back_end(name, CPU, 3, 16)
    torch.testing.assert_close(run(model, back_end=back_end), run(model), atol=1e-5, rtol=0)


def test_a_back_end_that_cannot_run_is_one_line():
    for name, words in (("_native_cudnn", "does not run here"), ("fastest", "must be one of .*xformers")):
        with pytest.raises(ModelError, match=words) as caught:
            attention.choose_back_end(name, CPU, 3, 16)
        assert "\n" not in str(caught.value)


def test_on_a_gpu_the_fastest_back_end_that_runs_is_chosen(monkeypatch):
    seconds = {"native": 3.0, "_native_cudnn": 2.0, "xformers": 2.5}
    monkeypatch.setattr(attention, "time_back_end", lambda name, *_: seconds[name])
    assert (
        attention.choose_back_end.__wrapped__(None, replace(CPU, where=torch.device("cuda")), 3, 16) == "_native_cudnn"
    )
