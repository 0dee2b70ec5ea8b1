"""The receiving side: decoded frames and whole splats, for a loop or for asyncio."""

import asyncio
import logging
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from world360.errors import InputError, StreamError
from world360.native.arrays import Image, Mask
from world360.native.camera import Camera
from world360.native.splats import Splats
from world360.stream.chunks import read_chunk
from world360.stream.endpoints import DEFAULT_ENDPOINT
from world360.stream.messages import ChunkHeader, End, FrameHeader, MalformedMessage, MaskHeader, Packet, Status
from world360.stream.pictures import H264Decoder, decode_jpeg, decode_mask
from world360.stream.receiver import Receiver

__all__ = ["AsyncSubscriber", "Frame", "Splats", "Subscriber"]

logger = logging.getLogger(__name__)
_TICK = 0.1  # seconds


@dataclass(frozen=True, eq=False)
class Frame:
    index: int
    time: float  # seconds into the world
    image: Image  # the panorama
    camera: Camera  # the input's
    observed: Mask | None  # True where the camera has seen; only with `Subscriber(observed=True)`
    sent: float  # the publisher's Unix time when it was given the frame
    shot: int  # changes at a cut; each shot has axes of its own


class Subscriber:
    """Yields each `Frame`, and `Splats` whenever a version is whole, until the run ends.

    It waits for a publisher to appear. A run that failed, a refused key, a publisher gone for `patience` seconds
    without ending its run, or no frame or splats for `timeout` seconds, raises StreamError. With `newest`, frames that
    have queued up behind a slow loop are skipped. `keys` is a client's file from `make_keys`.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        *,
        codec: Literal["jpeg", "h264"] = "jpeg",
        splats: bool = True,
        observed: bool = False,
        newest: bool = False,
        keys: str | Path | None = None,
        patience: float = 10.0,
        timeout: float | None = None,
    ) -> None:
        if codec not in ("jpeg", "h264"):
            raise InputError(f"codec {codec!r}: choose 'jpeg' or 'h264'")
        self.status: Status | None = None  # the latest
        self.ended = False
        self._receiver = Receiver(endpoint, [codec, *["splats"] * splats, *["mask"] * observed], keys)
        self._newest, self._patience, self._timeout = newest, patience, timeout
        self._waiting: deque[Packet] = deque()
        self._run = ""
        self._h264 = H264Decoder()
        self._h264_is_damaged = False
        self._observed: Mask | None = None
        self._chunks: list[Splats] = []
        self._waiting_since: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame | Splats:
        while not self.ended:
            if (message := self.poll(_TICK)) is not None:
                return message
        raise StopIteration

    def poll(self, seconds: float = 0.0) -> Frame | Splats | None:
        """For a loop with other work to do: the next message, or None if there is none in that time or `ended`."""
        started, endpoint = time.monotonic(), self._receiver.link.endpoint
        since = self._waiting_since = self._waiting_since or started
        while not self.ended and (packet := self._next_packet(started + seconds - time.monotonic())):
            try:
                if (message := self._decode(packet)) is not None:
                    self._waiting_since = None
                    return message
            except MalformedMessage as error:
                logger.warning("%s: skipped a malformed message: %s", endpoint, error)
        if self.ended:
            return None
        if self._receiver.link.seconds_lost > self._patience:
            cause = "went away before the end of its run" if self._run else "hangs up; are the keys its own?"
            raise StreamError(f"{endpoint}: the publisher {cause}")
        if self._timeout is not None and time.monotonic() - since > self._timeout:
            self._waiting_since = None
            raise StreamError(f"{endpoint}: nothing came in {self._timeout:g} s")
        return None

    def close(self) -> None:
        self.ended = True
        self._receiver.close()

    def _next_packet(self, seconds: float) -> Packet | None:
        if not self._waiting and (packet := self._receiver.receive(seconds)):
            self._waiting.append(packet)
            while self._newest and (packet := self._receiver.receive(0)):
                if isinstance(packet.header, FrameHeader) and packet.header.key:
                    self._waiting = deque(old for old in self._waiting if not isinstance(old.header, FrameHeader))
                self._waiting.append(packet)
        return self._waiting.popleft() if self._waiting else None

    def _decode(self, packet: Packet) -> Frame | Splats | None:
        if packet.header.run != self._run:
            self._run, self._observed = packet.header.run, None
        match packet.header:
            case FrameHeader() as header:
                image = decode_jpeg(packet.payload) if packet.topic == "jpeg" else self._decode_h264(packet, header.key)
                if image is not None and not any(isinstance(newer.header, FrameHeader) for newer in self._waiting):
                    return Frame(
                        header.index,
                        header.time,
                        image,
                        header.camera.to_camera(),
                        self._observed,
                        header.sent,
                        header.shot,
                    )
            case MaskHeader():
                self._observed = decode_mask(packet.payload)
            case ChunkHeader() as header:
                del self._chunks[header.chunk :]
                self._chunks.append(read_chunk(packet.payload))
                if len(self._chunks) == header.chunks:
                    chunks, self._chunks = self._chunks, []
                    return Splats.concatenate(chunks)
            case Status() as status:
                self.status = status
            case End(error=error):
                self.ended = True
                if error is not None:
                    raise StreamError(f"{self._receiver.link.endpoint}: the run failed: {' '.join(error.split())}")
        return None

    def _decode_h264(self, packet: Packet, is_key: bool) -> Image | None:
        if self._h264_is_damaged and not is_key:
            return None
        self._h264_is_damaged = True
        image = self._h264.decode(packet.payload)
        self._h264_is_damaged = False
        return image


class AsyncSubscriber:
    """`Subscriber` for `async with` and `async for`, with the same options. Cancelling a wait loses no message.

    It receives and decodes in a thread of its own, so it works in any event loop, Windows' default included.
    """

    def __init__(self, endpoint: str = DEFAULT_ENDPOINT, **options: Any) -> None:
        self._subscriber = Subscriber(endpoint, **options)
        self._thread = ThreadPoolExecutor(1, "world360 subscriber")
        self._pending: asyncio.Future[Frame | Splats | None] | None = None
        self._closed = False

    @property
    def status(self) -> Status | None:
        return self._subscriber.status

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frame | Splats:
        while not self._closed and (self._pending or not self._subscriber.ended):
            self._pending = self._pending or asyncio.wrap_future(self._thread.submit(self._subscriber.poll, _TICK))
            await asyncio.wait([self._pending])  # unlike a plain await, this does not pass on a cancellation
            done, self._pending = self._pending, None
            if (message := done.result()) is not None:
                return message
        raise StopAsyncIteration

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await asyncio.wrap_future(self._thread.submit(self._subscriber.close))
            self._thread.shutdown()
