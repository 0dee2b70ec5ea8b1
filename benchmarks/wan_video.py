"""How a model's pictures hold up over a long pan across scenes whose whole panorama is known.

python -m benchmarks.wan_video --data PANORAMAS [--model MODEL] [--pictures FOLDER]
"""

import argparse
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.timing import print_table
from tests.checkpoints import decibels, decoded, plain_result, window_of
from tests.scenes import pan, panorama, psnr
from world360 import engine, native
from world360.engine.diffusion.device import choose_device
from world360.engine.diffusion.float8 import use_float8
from world360.engine.diffusion.loading import load_part
from world360.engine.diffusion.models import DEFAULT_MODEL, find_checkpoint
from world360.engine.diffusion.placement import blocks_of
from world360.engine.diffusion.tokens import Shortcuts
from world360.engine.diffusion.vae import PaddedVae, pixels_from_video, video_from_pixels
from world360.engine.diffusion.wan_vae import WanVae
from world360.engine.generators.wan import WanGenerator
from world360.engine.media import read_picture, save_picture
from world360.engine.settings import PRESETS, Settings


@dataclass(frozen=True)
class Figures:
    wrap: float  # the step across the wrap over its neighbours', with 4 levels added to both, in the worst frame
    change: float  # the largest mean difference between consecutive frames of the fill, in levels
    drift: float  # the furthest that a channel's mean over the fill gets from the first frame's, in levels
    contrast: float  # the fill's least deviation, over the first frame's
    unseen: float  # the fill's PSNR against the truth


def film(truth, count, generator, streamed):
    """The product's frames for a 70° pan at the generator's size and rate, and where the camera never looked."""
    frames, _ = pan(truth, count, (max(320, generator.size[0] // 2),) * 2, 70, sweep=70)
    options = {"generator": generator, "width": generator.size[0], "fps": generator.fps, "fov": 70, "splats": False}
    made = list(
        engine.stream_world(frames, **options) if streamed else engine.generate_world(frames, **options).frames()
    )
    seen = np.any([frame.observed for frame in made], axis=0).astype(np.uint8)
    return np.stack([frame.image for frame in made]), cv2.dilate(seen, np.ones((5, 5))) == 0


def wrap_step(frames):
    left, last, first, right = np.moveaxis(frames[:, :, [-2, -1, 0, 1]].astype(np.float32), 2, 0)
    steps = [np.abs(a - b).mean((1, 2)) + 4 for a, b in ((left, last), (last, first), (first, right))]
    return float((2 * steps[1] / (steps[0] + steps[2])).max())


def measure(frames, unseen, truth):
    fill = frames[:, unseen].astype(np.float32)  # [T, pixels, 3]
    means, deviations = fill.mean(1, dtype=float), fill.std(1, dtype=float).mean(1)
    return Figures(
        wrap_step(frames),
        np.abs(np.diff(fill, axis=0)).mean((1, 2)).max(),
        np.abs(means - means[0]).max(),
        deviations.min() / deviations[0],
        psnr(fill, native.resize_erp(truth, unseen.shape[::-1])[unseen]),
    )


class PlainChain:
    """The peer: stock mathematics, with a re-encoded overlap and nothing else."""

    name, needs_cameras = "plain", True

    def __init__(self, generator, vae, where):
        self.size, self.fps, self.overlap = generator.size, generator.fps, generator.overlap
        self._generator, self._vae, self._where = generator, vae, where

    def generate(self, window):
        frames = np.minimum(np.arange(len(window) + (1 - len(window)) % 4), len(window) - 1)
        padded = replace(window, pixels=window.pixels[frames], labels=window.labels[frames])
        result = plain_result(self._generator, self._vae, padded, noise_for(padded).to(self._where))
        return iter(pixels_from_video(result)[: len(window)])


class Recorded:
    """A generator that keeps its new frames, as they are before the real pixels and the video codec."""

    def __init__(self, generator):
        self._generator, self.frames = generator, []

    def __getattr__(self, name):
        return getattr(self._generator, name)

    def generate(self, window):
        frames = list(self._generator.generate(window))
        self.frames += frames[window.overlap :]
        return iter(frames)


def noise_for(window):
    count, height, width = window.labels.shape
    shape = 1, 16, count // 4 + 1, height // 8, width // 8
    return torch.randn(shape, generator=torch.Generator().manual_seed(window.index))


def long_pans(scenes, contenders, count, pictures):
    rows = []
    for scene, truth in scenes.items():
        strips = []
        for name, (generator, streamed) in contenders.items():
            recorded = Recorded(generator)
            frames, unseen = film(truth, count, recorded, streamed)
            results = {name: frames} if streamed else {name: np.stack(recorded.frames), "its MP4": frames}
            for label, result in results.items():
                rows.append([scene, label, *(f"{figure:.2f}" for figure in astuple(measure(result, unseen, truth)))])
            shown = [native.resize_erp(truth, generator.size), *frames[np.linspace(0, count - 1, 4).astype(int)]]
            strips.append(np.hstack([np.roll(image, image.shape[1] // 4, axis=1) for image in shown]))
        if pictures:
            pictures.mkdir(parents=True, exist_ok=True)
            save_picture(pictures / f"{scene}.png", np.vstack(strips))
    print_table(["Scene", "Chain", "Wrap", "Change", "Drift", "Contrast", "Unseen dB"], rows)


@torch.no_grad()
def circular_latents(clips, vaes, where):
    rows = []
    for name, vae in vaes.items():
        figures = []
        for clip in clips:
            video = video_from_pixels(torch.from_numpy(clip[:9]).to(where))
            latents = vae.encode(video)
            half, result = latents.shape[-1] // 2, decoded(vae, latents)
            encoding = (vae.encode(video.roll(8 * half, -1)) - latents.roll(half, -1)).abs().max() / latents.std()
            decoding = (decoded(vae, latents.roll(half, -1)) - result.roll(8 * half, -1)).abs().max() / result.std()
            figures.append(
                [encoding.item(), decoding.item(), wrap_step(pixels_from_video(result)), decibels(result, video)]
            )
        rows.append([name, *(f"{figure:.3g}" for figure in np.mean(figures, axis=0))])
    print_table(["Latents", "Roll error, encoding", "Roll error, decoding", "Wrap", "Round trip dB"], rows)


def shortcuts(clips, generator, where):
    """What each saving of the real-time preset does to a window, from the same noise."""

    def results():
        windows = [window_of(clip) for clip in clips]
        return torch.cat(
            [plain_result(generator, generator.model.vae, w, noise_for(w).to(where)).cpu() for w in windows]
        )

    def row(name, **chosen):
        generator.transformer = replace(generator.transformer, shortcuts=Shortcuts(**chosen))
        return name, f"{decibels(results(), exact):.1f}"

    exact = results()
    rows = [row("Fewer polar tokens", thin_poles=True), row("Sparse attention", sparse=True)]
    for block in blocks_of(generator.model.transformer):
        use_float8(block)
    print_table(["Shortcut", "dB against none"], [*rows, row("FP8"), row("All three", thin_poles=True, sparse=True)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["pans", "latents"], help="any of: pans latents shortcuts")
    parser.add_argument("--data", type=Path, help="a folder of equirectangular JPEGs; by default, the demo scene")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--preset", choices=PRESETS, default="default")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--guidance", type=float)
    parser.add_argument("--frames", type=int, default=297)
    parser.add_argument("--pictures", type=Path, help="where to save the truth beside four frames of each chain")
    given = parser.parse_args()

    paths = sorted(given.data.glob("*.jpg")) if given.data else []
    scenes = {path.stem: read_picture(path) for path in paths} or {"demo": panorama(2048)}
    device = choose_device()
    generator = WanGenerator(
        Settings(model=given.model, preset=given.preset, steps=given.steps, guidance=given.guidance)
    )
    plain = WanVae(load_part(find_checkpoint(given.model).fetch_weights(), "vae", device.dtype), device, wrap=False)
    clips = [np.repeat(native.resize_erp(truth, generator.size)[None], 81, axis=0) for truth in scenes.values()]
    if "pans" in given.tables:
        peer = PlainChain(generator, plain, device.where)
        contenders = {"plain": (peer, True), "stream_world": (generator, True), "generate_world": (generator, False)}
        long_pans(scenes, contenders, given.frames, given.pictures)
    if "latents" in given.tables:
        circular_latents(
            clips, {"plain": plain, "padded": PaddedVae(plain), "exact": generator.model.vae}, device.where
        )
    if "shortcuts" in given.tables:
        shortcuts(clips, generator, device.where)


if __name__ == "__main__":
    main()
