"""The sending side. Each frame is encoded once for each topic that someone wants, in the caller's thread."""

import math
import secrets
import threading
import time as clock
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
from msgspec.structs import replace

from world360.errors import InputError
from world360.native.arrays import Image, Mask, Size
from world360.native.camera import Camera
from world360.native.splats import Splats
from world360.stream.chunks import split_splats
from world360.stream.endpoints import DEFAULT_ENDPOINT
from world360.stream.messages import (
    MAX_SIDE,
    MAX_TEXT,
    ChunkHeader,
    Done,
    End,
    FrameHeader,
    MalformedMessage,
    MaskHeader,
    Packet,
    Pose,
    Status,
    parse_snapshot_request,
)
from world360.stream.pictures import H264Encoder, encode_jpeg, encode_mask
from world360.stream.sockets import ServerSockets

_SNAPSHOT_ORDER = ("status", "mask", "pose", "jpeg", "splats")

# All in seconds.
_GRACE = 0.6  # for clients that were waiting to connect: ZeroMQ retries within 0.2, and Windows within 0.5
_FRAME_GAP = 0.002  # at least, so that a burst of tiny frames cannot outrun ZeroMQ's own thread
_KEYFRAME_GAP = 0.25  # at least, between the keyframes that joiners cause
_TICK = 0.02
_HEARTBEAT = 1.0
_LINGER_LOCAL, _LINGER_REMOTE = 3.0, 20.0  # at most, for slow clients to take the rest


class Publisher:
    """Serves one run. Leaving the `with` block sends the end, or the failure, and flushes.

    Port 0 takes any free pair of ports; `endpoint` then says which. An address other than loopback needs `keys`, the
    folder that `make_keys` wrote, or `insecure`.
    """

    def __init__(
        self, endpoint: str = DEFAULT_ENDPOINT, *, keys: str | Path | None = None, insecure: bool = False
    ) -> None:
        self._sockets = ServerSockets(endpoint, keys, insecure)
        self.endpoint = str(self._sockets.endpoint)
        self._run = secrets.token_hex(8)
        self._next_send = clock.monotonic() + _GRACE
        self._lock = threading.Lock()  # guards the broadcast socket and everything below
        self._status, self._status_sent = Status(run=self._run), 0.0
        self._frame: FrameHeader | None = None  # the latest, kept for late joiners with its image
        self._image: Image = np.empty((0, 0, 3), np.uint8)
        self._observed: Mask | None = None
        self._observed_since = 0
        self._encoded: dict[str, Packet] = {}  # the latest `jpeg` and `mask`, once someone has wanted them
        self._chunks: list[Packet] = []
        self._h264: H264Encoder | None = None
        self._keyframe_wanted, self._keyframe_forced = False, 0.0
        self._mask_wanted = False
        self._watched, self._closing = threading.Event(), threading.Event()
        self._server = threading.Thread(target=self._serve, name="world360 publisher", daemon=True)
        self._server.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        cause = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error) or type(error).__name__
        self.close(None if error is None else cause)

    def wait_for_subscriber(self) -> None:
        """Return when someone is subscribed to frames or splats."""
        while not self._watched.wait(0.2):  # Windows cannot interrupt an endless wait
            pass

    def send_frame(
        self, index: int, time: float, image: Image, camera: Camera, observed: Mask | None = None, shot: int = 0
    ) -> None:
        """`image` may be reused afterwards. `observed` is kept: pass the same array until it changes."""
        if (
            image.dtype != np.uint8
            or image.shape[2:] != (3,)
            or not 2 <= min(image.shape) <= max(image.shape) <= MAX_SIDE
        ):
            raise InputError(f"a frame is [H, W, 3] uint8 up to {MAX_SIDE} wide, not {list(image.shape)} {image.dtype}")
        height, width = image.shape[:2]
        if observed is not None and observed.shape != (height, width):
            raise InputError(f"a frame's mask is [{height}, {width}] like its image, not {list(observed.shape)}")
        self._await_turn()
        with self._lock:
            self._note_subscriptions()
            sequence = self._status.frames
            self._frame = FrameHeader(
                run=self._run,
                sequence=sequence,
                index=int(index),
                time=float(time),
                shot=int(shot),
                sent=clock.time(),
                width=width,
                height=height,
                camera=Pose.of(camera),
            )
            if self._image.shape != image.shape:
                self._image = np.empty(image.shape, np.uint8)
            np.copyto(self._image, image)
            self._encoded.pop("jpeg", None)
            if observed is not None and observed is not self._observed:
                self._observed, self._observed_since, self._mask_wanted = observed, sequence, True
                self._encoded.pop("mask", None)
            self._status = replace(self._status, frames=sequence + 1, size=(width, height))
            self._broadcast_frame(self._frame)

    def send_splats(self, splats: Splats) -> None:
        """Replace the world's splats."""
        splats = splats.finite()
        payloads = split_splats(splats)
        self._await_turn()
        with self._lock:
            self._note_subscriptions()
            version = self._status.splats_version + 1
            first = ChunkHeader(run=self._run, version=version, chunk=0, chunks=len(payloads), count=len(splats))
            self._chunks = [Packet("splats", replace(first, chunk=i), data) for i, data in enumerate(payloads)]
            for packet in self._chunks:
                self._sockets.broadcast(packet)
            self._status = replace(self._status, splats_version=version)
            self._broadcast_status()

    def send_status(
        self,
        *,
        fps: float | None = None,
        size: Size | None = None,
        generator: str | None = None,
        prompt: str | None = None,
        stage: str | None = None,
    ) -> None:
        """What is left out keeps its last value."""
        texts = {"generator": generator, "prompt": prompt, "stage": stage}
        changes: dict[str, object] = {name: _short(text) for name, text in texts.items() if text is not None}
        if fps and math.isfinite(fps):
            changes["fps"] = float(fps)
        if size:
            changes["size"] = int(size[0]), int(size[1])
        with self._lock:
            if (status := replace(self._status, **changes)) != self._status:
                self._status = status
                self._broadcast_status()

    def close(self, error: str | None = None) -> None:
        """End the stream; with `error`, subscribers raise it."""
        if self._closing.is_set():
            return
        try:
            self._await_turn()
        finally:
            self._closing.set()
            self._server.join()
            end = Packet("end", End(run=self._run, frames=self._status.frames, error=error and _short(error)))
            with self._lock:
                self._note_subscriptions()
                self._sockets.broadcast(end)
            self._answer_requests(0)
            self._sockets.tell_all(end)
            self._sockets.close(_LINGER_LOCAL if self._sockets.is_local else _LINGER_REMOTE)

    def _await_turn(self) -> None:
        if (wait := self._next_send - clock.monotonic()) > 0:
            clock.sleep(wait)
        self._next_send = clock.monotonic() + _FRAME_GAP

    def _serve(self) -> None:
        while not self._closing.is_set():
            self._answer_requests(_TICK)
            with self._lock:
                self._note_subscriptions()
                if clock.monotonic() - self._status_sent > _HEARTBEAT:
                    self._broadcast_status()

    def _answer_requests(self, seconds: float) -> None:
        for client, parts in self._sockets.requests(seconds):
            try:
                topics, done = parse_snapshot_request(parts), Done(run=self._run)
            except MalformedMessage as error:
                topics, done = [], Done(run=self._run, error=str(error))
            with self._lock:
                packets = [packet for topic in _SNAPSHOT_ORDER if topic in topics for packet in self._latest(topic)]
            self._sockets.reply(client, [*packets, Packet("done", done)])

    # The rest runs with the lock held.

    def _note_subscriptions(self) -> None:
        joined = self._sockets.read_subscriptions()
        self._keyframe_wanted |= "h264" in joined
        self._mask_wanted |= "mask" in joined
        if any(map(self._sockets.wants, ("jpeg", "h264", "pose", "splats"))):
            self._watched.set()
        else:
            self._watched.clear()
        if "status" in joined:
            self._broadcast_status()

    def _broadcast_status(self) -> None:
        self._sockets.broadcast(Packet("status", self._status))
        self._status_sent = clock.monotonic()

    def _broadcast_frame(self, frame: FrameHeader) -> None:
        mask_changed, self._mask_wanted = self._mask_wanted, False
        for topic in ("mask", "pose") if mask_changed else ("pose",):
            self._broadcast_latest(topic)
        if self._sockets.wants("h264"):
            self._sockets.broadcast(self._next_h264(frame))
        else:
            self._h264 = None
        self._broadcast_latest("jpeg")

    def _broadcast_latest(self, topic: str) -> None:
        if self._sockets.wants(topic):
            for packet in self._latest(topic):
                self._sockets.broadcast(packet)

    def _next_h264(self, frame: FrameHeader) -> Packet:
        if self._h264 is None or self._h264.size != (frame.width, frame.height):
            self._h264 = H264Encoder((frame.width, frame.height), self._status.fps or 30.0)
        force = self._keyframe_wanted and clock.monotonic() - self._keyframe_forced > _KEYFRAME_GAP
        payload, key = self._h264.encode(self._image, key=force)
        if key and self._keyframe_wanted:
            self._keyframe_wanted, self._keyframe_forced = False, clock.monotonic()
        return Packet("h264", replace(frame, key=key), payload)

    def _latest(self, topic: str) -> list[Packet]:
        """The present state of one topic, encoded when first wanted."""
        if topic == "status":
            return [Packet(topic, self._status)]
        if topic == "splats":
            return self._chunks
        if topic == "pose" and self._frame:
            return [Packet(topic, self._frame)]
        if topic == "jpeg" and self._frame and topic not in self._encoded:
            self._encoded[topic] = Packet(topic, self._frame, encode_jpeg(self._image))
        if topic == "mask" and self._observed is not None and topic not in self._encoded:
            header = MaskHeader(run=self._run, sequence=self._observed_since)
            self._encoded[topic] = Packet(topic, header, encode_mask(self._observed))
        return [self._encoded[topic]] if topic in self._encoded else []


def _short(text: str) -> str:
    """Cut to the protocol's limit, and without the lone surrogates that undecodable file names bring."""
    return text[:MAX_TEXT].encode(errors="replace").decode()
