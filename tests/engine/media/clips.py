"""Small media files with known content, and independent tools to inspect files."""

import json
import shutil
import subprocess
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

RATE = 48000


def picture(size=(96, 64), seed=0):
    """Smooth colours, with no symmetry and nothing near black."""
    cells = np.random.default_rng(seed).integers(50, 220, (3, 4, 3), np.uint8)
    return cv2.resize(cells, size, interpolation=cv2.INTER_LINEAR)


def numbered(count, size=(64, 48)):
    return [np.full((size[1], size[0], 3), 20 + 4 * index, np.uint8) for index in range(count)]


def numbers_of(source):
    return [round((frame.image.mean() - 20) / 4) for frame in source.frames()]


def error(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


def write_clip(path, frames, *, times=None, codec="libx264", pixels="yuv420p", options=None, sound=None, **attributes):
    """`frames` are RGB arrays or VideoFrames, 10 a second unless timed. `sound` is a codec and the times of beeps."""
    prepare = attributes.pop("prepare", lambda track: None)
    times = np.arange(len(frames)) / 10 if times is None else times
    frames = [f if isinstance(f, av.VideoFrame) else av.VideoFrame.from_ndarray(f) for f in frames]
    if options is None:
        options = {"crf": "8", "g": "10", "preset": "veryfast"} if codec == "libx264" else {}
    index_first = {"movflags": "+faststart"} if str(path).endswith((".mp4", ".mov")) else {}
    with av.open(f"file:{path}", "w", container_options=index_first) as container:
        tick = attributes.pop("time_base", Fraction(1, 10 if str(path).endswith((".avi", ".h264")) else 1000))
        size = {"width": frames[0].width, "height": frames[0].height}
        track = container.add_stream(codec, 10, options, pix_fmt=pixels, time_base=tick, **size, **attributes)
        prepare(track)
        if sound:
            _add_beeps(container, *sound, times[-1] + 0.1)
        for frame, time in zip(frames, times, strict=True):
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(track.encode(frame))
        container.mux(track.encode(None))
    return path


def _add_beeps(container, codec, beeps, seconds):
    track = container.add_stream(codec, RATE, layout="mono")
    clock = np.arange(int(seconds * RATE)) / RATE
    samples = sum(np.sin(2000 * np.pi * clock) * ((clock >= at) & (clock < at + 0.05)) for at in beeps) * 20000
    for start in range(0, len(samples), 960):
        frame = av.AudioFrame.from_ndarray(samples[None, start : start + 960].astype(np.int16), "s16", "mono")
        frame.sample_rate, frame.pts, frame.time_base = RATE, start, Fraction(1, RATE)
        container.mux(track.encode(frame))
    container.mux(track.encode(None))


def beeps_in(path):
    """The times at which a player starts each beep."""
    with av.open(str(path)) as container:
        loud = np.concatenate(
            [f.time + np.flatnonzero(np.abs(f.to_ndarray()[0]) > 0.3) / f.rate for f in container.decode(audio=0)]
        )
    return loud[np.diff(loud, prepend=-1) > 0.1]


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    result = subprocess.run([name, *map(str, arguments)], capture_output=True, check=True)
    assert not result.stderr, result.stderr.decode()
    return result.stdout


def ffmpeg(*arguments):
    return tool("ffmpeg", "-v", "error", "-nostdin", *arguments)


def ffprobe(path):
    return json.loads(tool("ffprobe", "-v", "warning", "-of", "json", "-show_streams", "-show_format", path))


def exiftool(path):
    return json.loads(tool("exiftool", "-json", path))[0]
