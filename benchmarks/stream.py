"""The stream on loopback: rate and delay, late joiners, a crowd, CPU beside a plain loop, and a live source."""

import argparse
import json
import multiprocessing
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
import psutil
import zmq

from benchmarks.timing import print_table
from tests import scenes
from tests.stream.helpers import bare_socket, free_endpoint, random_splats, stalled_socket
from world360 import engine, stream
from world360.engine.media import read_picture
from world360.stream import pictures

FPS = 30
CODECS = ("jpeg", "h264")


@contextmanager
def serving(*arguments, **options):
    endpoint = free_endpoint()
    command = [sys.executable, "-m", "world360", "serve", *map(str, arguments), "--publish", endpoint]
    with psutil.Popen(command, stderr=subprocess.DEVNULL, **options) as server:
        try:
            yield endpoint, server
        finally:
            server.kill()


@contextmanager
def in_process(function, *arguments):
    """Yields our end of a pipe to `function(pipe, *arguments)`."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=function, args=(theirs, *arguments))
    child.start()
    theirs.close()
    try:
        yield ours
    finally:
        child.kill()
        child.join()


def looped(folder, count):
    """Decoded in advance, and handed out at FPS."""
    frames = list(islice(engine.World.open(folder).frames(), 30))
    start = time.perf_counter()
    for index, frame in enumerate(islice(cycle(frames + frames[::-1]), count)):
        time.sleep(max(start + index / FPS - time.perf_counter(), 0))
        yield frame


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def playback(folder, count=450):
    rows = []
    with serving(folder, "--loop", "--no-splats") as (endpoint, server):
        for codec in CODECS:
            with stream.Subscriber(endpoint, codec=codec) as frames:
                for _ in islice(frames, FPS):
                    pass
                cpu, times = (
                    cpu_seconds(server),
                    np.array([(frame.sent, time.time()) for frame in islice(frames, count)]),
                )
                cpu = cpu_seconds(server) - cpu
            delays = np.percentile(1000 * (times[:, 1] - times[:, 0]), [50, 99])
            rate = (count - 1) / (times[-1, 1] - times[0, 1])
            rows.append([codec, f"{rate:.1f}", *(f"{delay:.1f}" for delay in delays), f"{1000 * cpu / count:.1f}"])
    print_table(
        ["`serve` of a world", "fps", "Median delay, ms", "99th percentile, ms", "Server CPU a frame, ms"], rows
    )


def publish_a_million(pipe, folder):
    with stream.Publisher("tcp://127.0.0.1:0") as publisher:
        publisher.send_splats(random_splats(1_000_000))
        for index, frame in enumerate(looped(folder, 10**6)):
            publisher.send_frame(index, index / FPS, frame.image, frame.camera)
            if index == FPS:
                pipe.send(publisher.endpoint)


def late_joiners(folder, rounds=5):
    rows = []
    with in_process(publish_a_million, folder) as pipe:
        endpoint = pipe.recv()
        for codec in CODECS:
            waits = []
            for _ in range(rounds):
                start, first = time.perf_counter(), {}
                with stream.Subscriber(endpoint, codec=codec) as messages:
                    while len(first) < 2:
                        first.setdefault(type(next(messages)), time.perf_counter() - start)
                waits.append((first[stream.Frame], first[stream.Splats]))
            rows.append([codec, *(f"{wait:.2f}" for wait in np.max(waits, axis=0))])
    print_table([f"Late joiner, worst of {rounds}", "Picture, s", "A million splats, s"], rows)


def publish_and_count(pipe, folder, endpoint, count):
    encodes, memory, process = [], [], psutil.Process()

    def count_calls(owner, name):
        function = getattr(owner, name)
        setattr(owner, name, lambda *arguments, **options: encodes.append(1) or function(*arguments, **options))

    count_calls(cv2, "imencode")
    count_calls(pictures.H264Encoder, "encode")
    with stream.Publisher(endpoint) as publisher:
        for index, frame in enumerate(looped(folder, count)):
            if not index:
                cpu = time.process_time()
            publisher.send_frame(index, index / FPS, frame.image, frame.camera)
            memory.append(process.memory_info().rss / 2**20)
        pipe.send((time.process_time() - cpu, len(encodes), memory))


def plain_loop(pipe, folder, endpoint, count, codec, clients):
    """What one would write first: for each client, encode and send, with the same encoders and settings."""
    router = zmq.Context().socket(zmq.ROUTER)
    router.bind(endpoint)
    encoders = {router.recv_multipart()[0]: pictures.H264Encoder((2048, 1024), FPS) for _ in range(clients)}
    for index, frame in enumerate(looped(folder, count)):
        if not index:
            cpu = time.process_time()
        for client, encoder in encoders.items():
            data = pictures.encode_jpeg(frame.image) if codec == "jpeg" else encoder.encode(frame.image)[0]
            router.send_multipart([client, codec.encode(), json.dumps({"index": index}).encode(), data])
    pipe.send((time.process_time() - cpu,))
    time.sleep(60)


def watch(pipe, sockets, count):
    """The fewest frames that any socket got, their mean size, and what the server reports."""
    poller, sizes = zmq.Poller(), {socket: [] for socket in sockets}
    for socket in sockets:
        poller.register(socket, zmq.POLLIN)
    while min(map(len, sizes.values())) < count:
        ready = poller.poll(1000)
        for socket, _ in ready:
            sizes[socket].append(len(socket.recv_multipart(copy=False)[2]))
        if not ready and pipe.poll():
            break
    return min(map(len, sizes.values())), np.mean(sizes[sockets[0]]), pipe.recv()


def crowd(folder, count=750):
    rows = []
    for codec in CODECS:
        endpoint = free_endpoint()
        with ExitStack() as stack:
            stack.enter_context(stalled_socket(endpoint, codec))
            sockets = [stack.enter_context(bare_socket(endpoint, codec)) for _ in range(49)]
            pipe = stack.enter_context(in_process(publish_and_count, folder, endpoint, count))
            fewest, _, (_, encodes, memory) = watch(pipe, sockets, count)
        sampled = ", ".join(f"{memory[count * fifth // 5 - 1]:.0f}" for fifth in range(1, 6))
        rows.append([codec, count, count - fewest, encodes, sampled])
    print_table(
        ["49 readers, 1 stalled", "Frames", "Most missed by a reader", "Encodes", "Server MiB, every 5 s"], rows
    )


def beside_a_plain_loop(folder, count=120, clients=4):
    rows = []
    for codec in CODECS:
        endpoint = free_endpoint()
        with ExitStack() as stack:
            sockets = [stack.enter_context(bare_socket(endpoint, codec)) for _ in range(clients)]
            pipe = stack.enter_context(in_process(publish_and_count, folder, endpoint, count))
            _, size, (ours, *_) = watch(pipe, sockets, count)
        with ExitStack() as stack:
            sockets = [
                stack.enter_context(bare_socket(endpoint, kind=zmq.DEALER, probe_router=1)) for _ in range(clients)
            ]
            pipe = stack.enter_context(in_process(plain_loop, folder, endpoint, count, codec, clients))
            _, _, (plain,) = watch(pipe, sockets, count)
        each = (f"{1000 * seconds / count:.1f}" for seconds in (ours, plain))
        rows.append([codec, f"{size * 8 * FPS / 1e6:.0f}", *each, f"{plain / ours:.1f}×"])
    print_table([f"{clients} clients", "Mbit/s each", "Our CPU a frame, ms", "Plain loop's, ms", "Ratio"], rows)


def recorded_packets(frames, fps):
    """An MPEG-TS stream, as the bytes that a camera would send after each frame."""

    class Pipe(list):
        def write(self, data):
            self[-1] += data

    pieces = Pipe()
    with av.open(pieces, "w", "mpegts", options={"flush_packets": "1"}) as file:
        video = file.add_stream("libx264", fps, {"preset": "veryfast", "tune": "zerolatency"}, width=1280, height=720)
        for image in frames:
            pieces.append(b"")
            file.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
    return pieces


def live(panorama, fps=24, seconds=20):
    """A camera pans 10° a second through a pipe, so new ground comes into view all the time."""
    pieces = recorded_packets(
        scenes.pan(panorama, fps * seconds, (1280, 720), 70, sweep=10 * seconds, shake=0.3)[0], fps
    )

    def camera(pipe):
        start = time.perf_counter()
        with suppress(OSError), pipe:
            for index, piece in enumerate(pieces):
                time.sleep(max(start + index / fps - time.perf_counter(), 0))
                pipe.write(piece)
                pipe.flush()

    rows = []
    for codec in CODECS:
        with (
            serving("-", "--generator", "patch", stdin=subprocess.PIPE) as (endpoint, server),
            bare_socket(endpoint, codec, "status", "end", rcvtimeo=120_000) as socket,
        ):
            socket.recv_multipart()  # a status: the server is about to read
            start, arrivals = time.perf_counter(), []
            threading.Thread(target=camera, args=[server.stdin]).start()
            while (message := socket.recv_multipart())[0] != b"end":
                if message[0] != b"status":
                    arrivals.append((json.loads(message[1])["time"], time.perf_counter() - start, cpu_seconds(server)))
        taken, shown, cpu = np.array([row for row in arrivals if row[0] >= 4]).T
        rate, delay = len(taken) / (seconds - 4), 1000 * np.median(shown - taken)
        each = 1000 * (cpu[-1] - cpu[0]) / (len(cpu) - 1)
        rows.append([codec, f"{arrivals[0][1]:.1f}", f"{rate:.1f}", f"{delay:.0f}", f"{each:.0f}"])
    columns = ["First picture, s", "fps from 4 s on", "Camera to client, ms", "Server CPU a frame, ms"]
    print_table([f"Live 720p at {fps} fps", *columns], rows)


def main():
    parts = {"playback": playback, "late": late_joiners, "crowd": crowd, "cpu": beside_a_plain_loop}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, metavar="FOLDER", help="holds panoramas/rocky_summit.jpg (default: a drawn scene)"
    )
    parser.add_argument("--only", nargs="+", choices=[*parts, "live"], default=[*parts, "live"])
    arguments = parser.parse_args()
    panorama = read_picture(arguments.data / "panoramas/rocky_summit.jpg") if arguments.data else scenes.panorama(2048)
    if chosen := [parts[name] for name in arguments.only if name in parts]:
        with TemporaryDirectory() as folder:
            frames = scenes.pan(panorama, 60, (1280, 720), 70, sweep=40, shake=0.3)[0]
            engine.generate_world(iter(frames), folder, fps=FPS, generator="patch", splats=False)
            for part in chosen:
                part(folder)
    if "live" in arguments.only:
        live(panorama)


if __name__ == "__main__":
    main()
