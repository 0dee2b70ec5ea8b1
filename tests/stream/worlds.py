"""A small finished world whose every direction has a known colour."""

import av
import numpy as np

from world360.engine.record import Pose, Record
from world360.native.camera import Camera
from world360.native.splats import SH_DC, Splats

RED, GREEN, BLUE, YELLOW, GREY = (220, 40, 40), (40, 200, 60), (50, 70, 230), (230, 210, 40), (110, 110, 110)
SIZE = (256, 128)
CAMERA = Camera(640, 360, 70.0)


def quadrants(colours=(RED, GREEN, BLUE, YELLOW)):
    """Ahead: upper left, upper right, lower left, lower right. Behind, it is grey."""
    x, y, z = np.moveaxis(Camera(*SIZE).rays(), -1, 0)
    return np.array([*colours, GREY], np.uint8)[np.where(z > 0, (x > 0) + 2 * (y > 0), 4)]


def left_half():
    return Camera(*SIZE).rays()[..., 0] < 0


def quadrant_splats(colours=(YELLOW, BLUE, GREEN, RED)):
    """A wall 2 m ahead, 2 m wide and 1.2 m high, coloured in the same order as `quadrants`."""
    x, y = (grid.ravel() for grid in np.meshgrid(np.linspace(-1, 1, 20), np.linspace(-0.6, 0.6, 12)))
    rgb = np.array(colours)[(x > 0) + 2 * (y > 0)] / 255
    each = np.ones((len(x), 1))
    means, log_scales = np.stack([x, y, 2 + 0 * x], axis=1), each * np.log([0.07, 0.07, 0.01])
    return Splats(means, log_scales, each * [1, 0, 0, 0], 5 * each[:, 0], (rgb[:, None] - 0.5) / SH_DC)


def write_video(path, images, fps, sound=False):
    with av.open(path, "w") as file:
        video = file.add_stream("libx264", fps, {"crf": "12", "preset": "ultrafast", "colorspace": "smpte170m"})
        video.codec_context.height, video.codec_context.width = images[0].shape[:2]
        audio = file.add_stream("aac", 48000, layout="mono") if sound else None
        for image in images:
            file.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        file.mux(video.encode())
        if audio:
            tone = np.sin(np.arange(48000 * len(images) // fps, dtype=np.float32) / 10)[None] / 10
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.sample_rate = 48000
            file.mux([*audio.encode(frame), *audio.encode()])


def write_world(folder, images, fps=10, prompt=None):
    folder.mkdir(exist_ok=True)
    write_video(folder / "panorama.mp4", images, fps, sound=True)
    write_video(folder / "observed.mp4", [np.dstack([left_half() * np.uint8(255)] * 3)] * len(images), fps)
    for name in ("splats.ply", "splats.spz"):
        quadrant_splats().save(folder / name)
    poses = [Pose.of(index / fps, CAMERA) for index in range(len(images))]
    record = Record(generator="patch", fps=fps, size=SIZE, input_size=CAMERA.size, prompt=prompt, frames=poses)
    record.save(folder / "world.json")
    return folder
