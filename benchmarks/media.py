"""Reading and writing video and pictures, beside PyAV, OpenCV and Pillow used directly.

python -m benchmarks.media
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import PIL.Image
from av.video.reformatter import Interpolation, VideoReformatter

from benchmarks.timing import print_table, race
from tests import scenes
from world360 import native
from world360.engine.media import MaskWriter, PanoramaWriter, VideoWriter, open_source, read_picture, save_picture

COUNT, FPS, FOV = 60, 30, 75
SIZE, SMALL, SPHERE = (1280, 720), (500, 282), (2048, 1024)


def cpu_ms(contenders: dict, rounds: int) -> dict[str, float]:
    """The least CPU time of each, over all its threads: in the pipeline, other stages use whatever is left."""
    spent = {name: [] for name in contenders}

    def run(name):
        start = time.process_time()
        contenders[name]()
        spent[name].append(1000 * (time.process_time() - start))

    race({name: partial(run, name) for name in contenders}, rounds)
    return {name: min(times) for name, times in spent.items()}


def reading(folder: Path, panorama: np.ndarray) -> None:
    path = folder / "input.mp4"
    frames, _ = scenes.pan(panorama, COUNT, SIZE, FOV, sweep=40)
    with VideoWriter(path, SIZE, FPS) as writer:
        for index, frame in enumerate(frames):
            writer.write(frame, index / FPS)

    def decoded():
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            yield from container.decode(video=0)

    def by_pyav(interpolation):
        reformat = VideoReformatter().reformat
        return [reformat(f, *SMALL, "rgb24", interpolation=interpolation, threads=1).to_ndarray() for f in decoded()]

    def by_opencv():
        capture = cv2.VideoCapture(str(path))
        small = (cv2.resize(capture.read()[1], SMALL, interpolation=cv2.INTER_AREA) for _ in range(COUNT))
        return [cv2.cvtColor(image, cv2.COLOR_BGR2RGB) for image in small]

    contenders = {
        "world360, `scaled`": lambda: [frame.scaled(SMALL) for frame in open_source(path).frames()],
        "PyAV, bilinear (its default)": lambda: by_pyav(Interpolation.BILINEAR),
        "PyAV, bicubic with full chroma": lambda: by_pyav(Interpolation.BICUBIC | Interpolation.FULL_CHR_H_INT),
        "OpenCV, `INTER_AREA`": by_opencv,
    }
    truth = np.asarray(PIL.Image.fromarray(frames[0]).resize(SMALL, PIL.Image.Resampling.LANCZOS))
    scores = {name: f"{scenes.psnr(contender()[0], truth):.1f}" for name, contender in contenders.items()}
    contenders["world360, `grey`"] = lambda: [frame.grey(SMALL) for frame in open_source(path).frames()]
    contenders["Decoding alone"] = lambda: sum(1 for _ in decoded())
    rows = [(name, f"{ms / COUNT:.1f}", scores.get(name, "")) for name, ms in cpu_ms(contenders, 4).items()]
    print_table(["Reading 1280×720 as 500×282", "CPU ms a frame", "dB against Lanczos on the original"], rows)


def writing(folder: Path, panorama: np.ndarray) -> None:
    """A still panorama, in which a block the size of a camera's view changes."""
    path, random = folder / "output.mp4", np.random.default_rng(0)
    images, masks, regions = [], [], []
    image, mask = panorama.copy(), np.zeros(panorama.shape[:2], bool)
    for index in range(COUNT):
        camera = native.Camera(*SIZE, FOV, native.rotation_from_angles(index))
        regions.append(native.view_region(camera, SPHERE))
        for where, _ in regions[-1].pieces(SPHERE[0]):
            image[where] = (panorama[where] + random.normal(0, 2, panorama[where].shape)).clip(0, 255)
            mask[where] = True
        images.append(image.copy())
        masks.append(mask.copy())

    reformatter = VideoReformatter()

    def planes_of(array, layout="rgb24"):
        return reformatter.reformat(av.VideoFrame.from_numpy_buffer(array, layout), format="yuv420p", dst_colorspace=1)

    def by_pyav(frames):
        with av.open(str(path), "w") as container:
            track = container.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "18"})
            codec = track.codec_context
            codec.width, codec.height, codec.thread_type = *SPHERE, "FRAME"
            for index, frame in enumerate(frames):
                frame.pts = index
                container.mux(track.encode(frame))
            container.mux(track.encode(None))

    def by_world360(writer_class, *columns):
        with writer_class(path, SPHERE, FPS) as writer:
            for index, (array, *region) in enumerate(zip(*columns, strict=True)):
                writer.write(array, index / FPS, *region)

    ready = [planes_of(image) for image in images]
    contenders = {
        "x264 alone, from ready planes": lambda: by_pyav(ready),
        "`PanoramaWriter`, told what changed": lambda: by_world360(PanoramaWriter, images, regions),
        "`PanoramaWriter`": lambda: by_world360(PanoramaWriter, images),
        "PyAV, from RGB": lambda: by_pyav(map(planes_of, images)),
        "`MaskWriter`, unchanged": lambda: by_world360(MaskWriter, masks[-1:] * COUNT),
        "`MaskWriter`, always changing": lambda: by_world360(MaskWriter, masks),
        "PyAV, unchanged mask": lambda: by_pyav([planes_of(masks[-1] * np.uint8(255), "gray")] * COUNT),
    }
    rows = [(name, f"{ms / COUNT:.1f}") for name, ms in cpu_ms(contenders, 2).items()]
    print_table([f"Writing {COUNT} frames of 2048×1024, start-up included", "CPU ms a frame"], rows)


def saving(folder: Path, panorama: np.ndarray) -> None:
    path = folder / "picture.png"
    contenders = {
        "`save_picture`": lambda: save_picture(path, panorama, panoramic=True),
        "Pillow, fastest": lambda: PIL.Image.fromarray(panorama).save(path, compress_level=1),
        "Pillow, default": lambda: PIL.Image.fromarray(panorama).save(path),
    }
    print_table(["A 2048×1024 PNG", "CPU ms"], [(name, f"{ms:.0f}") for name, ms in cpu_ms(contenders, 2).items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of real panoramas; the first takes the demo scene's place")
    data = parser.parse_args().data
    scene = native.resize_erp(read_picture(min(data.glob("*.jpg"))), SPHERE) if data else scenes.panorama(SPHERE[0])
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (reading, writing, saving):
            benchmark(Path(scratch), scene)
