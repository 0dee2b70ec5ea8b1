"""Small pictures, splats and sockets for the stream tests. Everything here stays on loopback."""

import json
import threading
import time
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager

import aiohttp
import numpy as np
import zmq

from world360 import stream
from world360.native.camera import Camera, rotation_from_angles
from world360.native.splats import Splats
from world360.stream.sockets import ServerSockets

ANY_PORT = "tcp://127.0.0.1:0"


def free_endpoint():
    """One that no publisher has bound yet."""
    sockets = ServerSockets(ANY_PORT, None, False)
    sockets.close(0)
    return str(sockets.endpoint)


def picture(index, width=128):
    """Smooth, coloured, and different for each index."""
    x, y = np.meshgrid(np.linspace(0, 2 * np.pi, width), np.linspace(0, 1, width // 2))
    return np.dstack([128 + 100 * np.sin(x + index / 3), 40 + 170 * y, 60 + 40 * np.cos(x - index / 5)]).astype(
        np.uint8
    )


def noise(width=512):
    """Compresses badly, so that it fills queues quickly."""
    return np.random.default_rng(0).integers(0, 256, (width // 2, width, 3), np.uint8)


def camera(index=0):
    return Camera(640, 360, 70.0, rotation_from_angles(index, 5, -2), np.array([0.1 * index, 0, 1]))


def random_splats(count, seed=0, degree=0):
    random = np.random.default_rng(seed)
    shapes = [(3,), (3,), (4,), (), ((degree + 1) ** 2, 3)]
    return Splats(*(random.standard_normal((count, *shape), np.float32) for shape in shapes))


def send(publisher, indices, width=128):
    for index in indices:
        publisher.send_frame(index, index / 30, picture(index, width), camera(index))


def frames_in(messages):
    return [message for message in messages if isinstance(message, stream.Frame)]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def in_thread(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def bare_socket(endpoint, *topics, kind=zmq.SUB, **options):
    context = zmq.Context()
    socket = context.socket(kind)
    for name, value in ({"rcvtimeo": 20000} | options).items():
        setattr(socket, name, value)
    for topic in topics:
        socket.subscribe(topic)
    socket.connect(endpoint)
    try:
        yield socket
    finally:
        context.destroy(0)


def stalled_socket(endpoint, topic):
    return bare_socket(endpoint, topic, rcvhwm=1, rcvbuf=4096)


@asynccontextmanager
async def connected(port, query, **options):
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"ws://127.0.0.1:{port}/ws?{query}", **options) as socket,
    ):
        yield socket


async def receive(socket, topic):
    while True:
        data = await socket.receive_bytes(timeout=20)
        end = 4 + int.from_bytes(data[:4], "little")
        if (header := json.loads(data[4:end]))["topic"] == topic:
            return header, data[end:]
