"""One window of Wan-VACE beside stock diffusers: time, agreement and memory.

python -m benchmarks.wan [speed] [memory]

On a GPU, `speed` runs the 1.3B architecture with random weights at 1024×512×81; on a CPU, a small one at 128×64×81.
`memory` needs no GPU: it follows the full-size model's tensors without computing them.
"""

import argparse
import tempfile
import time
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from diffusers import AutoencoderKLWan, WanVACEPipeline, WanVACETransformer3DModel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.timing import print_table
from benchmarks.wan_video import noise_for
from tests import checkpoints
from tests.checkpoints import WAN_1_3B, decibels, plain_result, stock_result, window_of
from tests.scenes import panorama
from world360.engine.diffusion.attention import EXACT_BACK_ENDS, time_back_end
from world360.engine.diffusion.device import Device, choose_device
from world360.engine.diffusion.hardware import GIB
from world360.engine.diffusion.loading import load_part
from world360.engine.diffusion.tokens import Shortcuts, plan_tokens
from world360.engine.diffusion.wan_transformer import WanTransformer, transformer_operations
from world360.engine.diffusion.wan_vae import WanVae
from world360.engine.generators.base import Label
from world360.engine.generators.wan import WanGenerator
from world360.engine.settings import Settings

STEPS = 4
SMALL = {"num_layers": 4, "num_attention_heads": 3, "attention_head_dim": 64, "ffn_dim": 512, "text_dim": 32}


def timed(work, device, rounds):
    """The best seconds of some rounds, after a warm-up on a GPU, and the last result."""
    times = []
    for _ in range(rounds + device.is_cuda):
        start = time.perf_counter()
        result = work()
        if device.is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[-rounds:]), result


def peak_gibibytes(device):
    """On a GPU, the most allocated since the last call; on a CPU, what the process holds now."""
    if not device.is_cuda:
        return f"{psutil.Process().memory_info().rss / GIB:.2f}"
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return f"{peak / GIB:.2f}"


def time_stock(folder, window, noise, device, rounds):
    vae = AutoencoderKLWan.from_pretrained(folder / "vae")  # in float32, as diffusers advises
    pipeline = WanVACEPipeline.from_pretrained(folder, vae=vae, dtype=device.dtype).to(device.where)
    seconds, result = timed(lambda: stock_result(pipeline, window, noise, STEPS, 1.0), device, rounds)
    return seconds, result.cpu()


@torch.no_grad()
def speed(folder, width, device, rounds):
    def make(preset):
        return WanGenerator(Settings(model=folder, preset=preset, steps=STEPS, guidance=1), device)

    def time_window(generator, window):
        return timed(lambda: list(generator.generate(window)), device, rounds)[0]

    def row(name, seconds, agreement=""):
        return (
            name,
            f"{seconds:.2f}",
            f"{stock / seconds:.1f}×",
            agreement and f"{agreement:.1f}",
            peak_gibibytes(device),
        )

    clip = np.repeat(panorama(width)[None], 81, axis=0)
    first, later = window_of(clip), window_of(clip, 1, 9, Label.INVENTED)
    noise = noise_for(first).to(device.where)
    stock, expected = time_stock(folder, first, noise, device, rounds)
    rows = [row("Stock `WanVACEPipeline`", stock)]

    generator = make("default")
    plain = WanVae(load_part(folder, "vae", device.dtype), device, wrap=False)
    agreement = decibels(plain_result(generator, plain, first, noise).cpu(), expected)
    exact = plain_result(generator, generator.model.vae, first, noise).cpu()
    peak_gibibytes(device)
    rows.append(row("First window", time_window(generator, first), agreement))
    rows.append(row("Later window", time_window(generator, later)))
    parts(generator, noise, device, rounds)
    held = []
    for index in range(1, 11 if device.is_cuda else 4):
        list(generator.generate(replace(later, index=index)))
        held.append(peak_gibibytes(device))
    print_table(["Window", *range(2, len(held) + 2)], [["GiB", *held]])

    del generator, plain
    generator = make("realtime")
    error = decibels(plain_result(generator, generator.model.vae, first, noise).cpu(), exact)
    rows.append(row("Real-time preset, first window", time_window(generator, first), error))
    rows.append(row("Real-time preset, later window", time_window(generator, later)))
    print(f"{device.name}, {width}×{width // 2}×81, {STEPS} steps")
    print_table(["", "Seconds", "Speed", "dB against stock; for real time, against default", "GiB"], rows)


def parts(generator, noise, device, rounds):
    vae, config = generator.model.vae, generator.model.transformer.config
    video = noise.new_zeros(1, 3, 81, *generator.size[::-1])
    denoise = generator.denoiser(noise.repeat(1, 6, 1, 1, 1))
    work = {"Encode": lambda: vae.encode(video), "One step": lambda: denoise(noise, 0.5)}
    work["Decode"] = lambda: [piece.shape for piece in vae.decode(noise)]
    rows = [(name, f"{1000 * timed(each, device, rounds)[0]:.0f}") for name, each in work.items()]
    for name in EXACT_BACK_ENDS:
        with suppress(RuntimeError):  # not installed, or not for this device
            shape = noise[0, 0].numel() // 4, config.num_attention_heads, config.attention_head_dim
            rows.append((f"Attention, one layer, `{name}`", f"{1000 * time_back_end(name, device, *shape):.1f}"))
    print_table(["Part", "ms"], rows)


class LiveBytes(TorchDispatchMode):
    """The most that the tensors made inside it hold at one time."""

    def __init__(self):
        super().__init__()
        self.peak, self._sizes = 0, {}

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        given = {id(each.untyped_storage()) for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)}
        for storage in [each.untyped_storage() for each in tree_leaves(result) if isinstance(each, torch.Tensor)]:
            if id(storage) not in self._sizes.keys() | given:
                self._sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._sizes.pop, id(storage))
        self.peak = max(self.peak, sum(self._sizes.values()))
        return result


class FusedKernels(TorchFunctionMode):
    """A GPU's attention and RMS norm hold only their results, where the meta device would spell out each step."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in ("scaled_dot_product_attention", "rms_norm"):
            return torch.empty_like(arguments[0] if arguments else options["query"])
        return function(*arguments, **options or {})


@torch.no_grad()
def memory():
    device, rows = Device(torch.device("meta"), torch.bfloat16, compiles=False), []
    with device.where:
        model = WanVACETransformer3DModel(**WAN_1_3B, vace_layers=list(range(0, 30, 2)))
        networks = torch.nn.ModuleList([model, AutoencoderKLWan()]).to(device.dtype)
    model.condition_embedder.time_embedder.float()
    for block in (*model.blocks, *model.vace_blocks):
        block.norm2.float()
    vae, exact = WanVae(networks[1], device, wrap=True), WanTransformer(model, device)
    text = exact.read(torch.empty(20, 4096))
    resident = sum(each.nbytes for each in (*networks.parameters(), *tree_leaves(list(text.values()))))
    quick = replace(exact, shortcuts=Shortcuts(True, True))
    for width in (896, 1024):
        zeros, shape = partial(torch.zeros, device=device.where), (81, width // 2, width)
        latents, control = (zeros(1, channels, 21, width // 16, width // 8) for channels in (16, 96))
        stages = {
            "Encode": partial(lambda video: vae.encode(video.float() * 2), zeros(1, 3, *shape).byte()),  # and masked
            "Step": partial(exact.denoise, latents, 0.5, text, control),
            "Real-time step": partial(quick.denoise, latents, 0.5, text, control),
            "Decode": partial(lambda latents: [piece.shape for piece in vae.decode(latents)], latents[:, :, :4]),
        }
        row = [f"{width}×{width // 2}", f"{resident / GIB:.1f}"]
        for stage in stages.values():
            with FusedKernels(), LiveBytes() as live:
                stage()
            row.append(f"{(resident + 5 * np.prod(shape) + live.peak) / GIB:.1f}")  # the window itself is there too
        for shortcuts in (exact.shortcuts, quick.shortcuts):
            plan = plan_tokens((21, width // 32, width // 16), shortcuts, 1, device.where)
            row.append(f"{transformer_operations(model.config, len(plan.order), plan.keys_each) / 1e12:.0f}")
        rows.append(row)
    print_table(["GiB at", "Weights and prompt", *stages, "TFLOP a step", "in real time"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["speed", "memory"], help="any of: speed memory")
    parser.add_argument("--rounds", type=int, default=2)
    given, device = parser.parse_args(), choose_device()
    if "speed" in given.tables:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if device.is_cuda:
                small = {"file": checkpoints.save_small_decoder(folder / "small.safetensors").name}
                checkpoints.save_wan(folder, 1024, WAN_1_3B, 96, dtype=device.dtype, small_decoder=small)
            else:  # the small decoder would be larger than this VAE
                checkpoints.save_wan(folder, 128, SMALL, 16)
            speed(folder, 1024 if device.is_cuda else 128, device, given.rounds)
    if "memory" in given.tables:
        memory()


if __name__ == "__main__":
    main()
