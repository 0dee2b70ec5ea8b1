import math

import pytest
import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL
from safetensors.torch import load_file, save_file

from tests.checkpoints import CPU, decoded, save_small_decoder
from world360.engine.diffusion import wan_vae
from world360.engine.diffusion.loading import load_part
from world360.engine.diffusion.small_decoder import SmallDecoder, tensor_shapes
from world360.engine.diffusion.vae import ImageVae, PaddedVae
from world360.engine.diffusion.wan_vae import WanVae
from world360.errors import ModelError


def random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 2 - 1


@pytest.fixture
def model(tiny_vace):
    return load_part(tiny_vace, "vae", torch.float32)


def roll_errors(vae, video):
    """Of encoding and of decoding: the largest difference that half a turn makes, over the output's deviation."""
    half, latents = video.shape[-1] // 2, vae.encode(video)
    rolled, picture = latents.roll(half // vae.scale, -1), decoded(vae, latents)
    return (
        ((vae.encode(video.roll(half, -1)) - rolled).abs().max() / latents.std(-1).mean()).item(),
        ((decoded(vae, rolled) - picture.roll(half, -1)).abs().max() / picture.std(-1).mean()).item(),
    )


@pytest.mark.parametrize("frames, chunk_pixels", [(1, 1), (13, 1), (21, 16 * 32 * 2 * 3)])
def test_unwrapped_it_is_the_stock_vae(model, monkeypatch, frames, chunk_pixels):
    monkeypatch.setattr(wan_vae, "_CHUNK_PIXELS", chunk_pixels)
    video = random(2, 3, frames, 16, 32)
    raw = model.encode(video).latent_dist.mode()
    expected = model.decode(raw).sample
    mean, deviation = (torch.tensor(model.config[name]).view(-1, 1, 1, 1) for name in ("latents_mean", "latents_std"))
    vae = WanVae(model, CPU, wrap=False)
    torch.testing.assert_close(vae.encode(video), (raw - mean) / deviation, atol=1e-5, rtol=0)
    torch.testing.assert_close(decoded(vae, (raw - mean) / deviation), expected, atol=2e-5, rtol=0)


def test_wrapping_makes_a_roll_of_the_picture_a_roll_of_the_latents(model):
    video, plain = random(1, 3, 5, 32, 320), WanVae(model, CPU, wrap=False)
    exact, padded, naive = (roll_errors(vae, video) for vae in (WanVae(model, CPU, True), PaddedVae(plain), plain))
    assert max(exact) < 1e-3
    assert min(naive) > 1 and all(10 * ours < theirs for ours, theirs in zip(padded, naive, strict=True))


def test_padding_serves_the_flux_vae():
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    flux = {"latent_channels": 16, "scaling_factor": 0.3611, "shift_factor": 0.1159, "use_quant_conv": False}
    model = AutoencoderKL(**blocks, **flux, block_out_channels=[8] * 4, norm_num_groups=2).requires_grad_(False)
    plain, picture = ImageVae(model), random(1, 3, 1, 64, 256)
    expected = (model.encode(picture[:, :, 0]).latent_dist.mode() - 0.1159) * 0.3611
    torch.testing.assert_close(plain.encode(picture)[:, :, 0], expected)
    for padded, naive in zip(roll_errors(PaddedVae(plain), picture), roll_errors(plain, picture), strict=True):
        assert 5 * padded < naive


def test_frames_leave_before_the_rest_is_decoded(model, monkeypatch):
    monkeypatch.setattr(wan_vae, "_CHUNK_PIXELS", 1)
    calls = []
    model.decoder.mid_block.attentions[0].register_forward_hook(lambda *_: calls.append(1))
    pieces = WanVae(model, CPU, wrap=True).decode(random(1, 16, 4, 2, 4))
    assert [(piece.shape[2], len(calls)) for piece in pieces] == [(1, 1), (4, 2), (4, 3), (4, 4)]


def whole_clip_decode(tensors, latents):
    """TAEHV's decoder layer by layer on all frames at once, wrapped."""

    def convolve(name, x):
        weight = tensors[f"decoder.{name}.weight"].float()
        bias = tensors.get(f"decoder.{name}.bias", torch.zeros(len(weight))).float()
        reach = weight.shape[-1] // 2
        return F.conv2d(F.pad(x, (reach, reach, 0, 0), "circular"), weight, bias, padding=(reach, 0))

    x = convolve(1, 3 * torch.tanh(latents[0].transpose(0, 1) / 3)).relu()
    for layer in range(3, 21):
        if layer % 6 in (3, 4, 5):
            y = torch.cat([x, F.pad(x, (0, 0, 0, 0, 0, 0, 1, -1))], 1)
            y = convolve(f"{layer}.conv.2", convolve(f"{layer}.conv.0", y).relu()).relu()
            x = (convolve(f"{layer}.conv.4", y) + x).relu()
        elif layer % 6 == 0:
            x = x.repeat_interleave(2, -1).repeat_interleave(2, -2)
        else:
            x = convolve(f"{layer}.conv", x).reshape(-1, *x.shape[1:]) if layer % 6 == 1 else convolve(layer, x)
    return (convolve(22, x.relu()).clamp(0, 1) * 2 - 1)[3:].transpose(0, 1)[None]


def test_the_small_decoder_streams_what_a_whole_clip_gives(tmp_path):
    path, latents = save_small_decoder(tmp_path / "tae.safetensors"), random(1, 16, 3, 2, 4)
    expected, tensors = whole_clip_decode(load_file(path), latents), load_file(path)
    assert expected.shape == (1, 3, 9, 16, 32) and expected.std() > 0.1
    torch.testing.assert_close(decoded(SmallDecoder(path, CPU), latents), expected, atol=1e-4, rtol=0)
    assert sum(map(math.prod, tensor_shapes().values())) == 9_844_611

    del tensors["decoder.14.weight"]
    save_file(tensors, tmp_path / "other.safetensors")
    with pytest.raises(ModelError, match=r"decoder\.14\.weight"):
        SmallDecoder(tmp_path / "other.safetensors", CPU)
