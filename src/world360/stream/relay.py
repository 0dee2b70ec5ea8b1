"""From a publisher to WebSocket clients, in the form that each asked for."""

import asyncio
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from aiohttp import WSCloseCode, web

from world360.errors import StreamError
from world360.stream.chunks import read_chunk
from world360.stream.messages import MAX_REQUEST, MAX_SIDE, ChunkHeader, FrameHeader, MalformedMessage, Packet
from world360.stream.outbox import Outbox
from world360.stream.pictures import shrink_jpeg
from world360.stream.receiver import Receiver

logger = logging.getLogger(__name__)
MAX_CLIENTS = 32
_KEPT = 96  # converted messages that other clients may want too: a version of the splats, and some frames


class Wishes(msgspec.Struct, forbid_unknown_fields=True):
    """The query of a WebSocket's address."""

    video: Literal["jpeg", "h264", "none"] = "jpeg"
    width: Annotated[int, msgspec.Meta(ge=16, le=MAX_SIDE)] | None = None  # at most, of a JPEG
    fps: Annotated[float, msgspec.Meta(ge=0.01, le=240)] | None = None  # at most, of JPEG
    splats: Literal["none", "ply", "spz"] = "none"
    mask: bool = False
    token: str | None = None

    @property
    def topics(self) -> list[str]:
        wanted = {self.video: self.video != "none", "splats": self.splats != "none", "mask": self.mask}
        return [topic for topic, is_wanted in wanted.items() if is_wanted]


def websocket_message(packet: Packet) -> bytes:
    """The header's length, the header with its topic, and the payload."""
    header = msgspec.json.encode({"topic": packet.topic} | msgspec.structs.asdict(packet.header))
    return b"".join([len(header).to_bytes(4, "little"), header, packet.payload])


class Relay:
    """Each client has a subscription of its own, so it joins late, stalls and leaves as a ZeroMQ client does."""

    def __init__(self, endpoint: str, keys: str | Path | None) -> None:
        self._endpoint, self._keys = endpoint, keys
        self._sockets: set[web.WebSocketResponse] = set()
        self._converted: OrderedDict[object, asyncio.Future[bytes]] = OrderedDict()

    async def handle(self, request: web.Request) -> web.WebSocketResponse:
        try:
            wishes = msgspec.convert(dict(request.query), Wishes, strict=False)
        except msgspec.ValidationError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        if len(self._sockets) >= MAX_CLIENTS:
            raise web.HTTPServiceUnavailable(text=f"The viewer has {MAX_CLIENTS} clients already.")
        socket = web.WebSocketResponse(heartbeat=30, compress=False, max_msg_size=MAX_REQUEST, timeout=1)
        self._sockets.add(socket)
        try:
            await socket.prepare(request)
            sender = asyncio.create_task(self._send(socket, wishes))
            try:
                async for _ in socket:  # clients have nothing to say, but reading sees them leave
                    pass
            finally:
                sender.cancel()
        finally:
            self._sockets.discard(socket)
        return socket

    async def close(self, _: web.Application) -> None:
        await asyncio.gather(*(socket.close(code=WSCloseCode.GOING_AWAY, drain=False) for socket in self._sockets))

    async def _send(self, socket: web.WebSocketResponse, wishes: Wishes) -> None:
        loop, outbox, stop = asyncio.get_running_loop(), Outbox(wishes.fps), threading.Event()

        def receive() -> None:
            with suppress(RuntimeError):  # the loop has closed
                try:
                    with closing(Receiver(self._endpoint, wishes.topics, self._keys)) as receiver:
                        while not stop.is_set():
                            if packet := receiver.receive(0.1):
                                loop.call_soon_threadsafe(outbox.put, packet)
                except StreamError as error:
                    logger.warning("%s", error)
                    reason = str(error).encode("ascii", "replace")[:120]
                    asyncio.run_coroutine_threadsafe(
                        socket.close(code=WSCloseCode.INTERNAL_ERROR, message=reason), loop
                    )

        threading.Thread(target=receive, name="world360 relay", daemon=True).start()
        try:
            while True:
                packet = await outbox.get()
                try:
                    await socket.send_bytes(await self._message(packet, wishes))
                except MalformedMessage as error:
                    logger.warning("%s: skipped a malformed message: %s", self._endpoint, error)
        except ConnectionError:
            pass
        finally:
            stop.set()

    async def _message(self, packet: Packet, wishes: Wishes) -> bytes:
        match packet.header:
            case FrameHeader() as frame if packet.topic == "jpeg" and wishes.width and wishes.width < frame.width:
                factor = frame.width / wishes.width
                size = wishes.width, max(1, round(frame.height / factor))
                small = msgspec.structs.replace(frame, width=size[0], height=size[1])
                key = frame.run, "jpeg", frame.sequence, size
                return await self._once(key, lambda: Packet("jpeg", small, shrink_jpeg(packet.payload, factor, size)))
            case ChunkHeader() as chunk if wishes.splats == "spz":
                name = chunk.run, "splats", chunk.version, chunk.chunk
                return await self._once(name, lambda: packet._replace(payload=read_chunk(packet.payload).to_spz()))
        return websocket_message(packet)

    async def _once(self, key: object, convert: Callable[[], Packet]) -> bytes:
        """Convert in a thread, once for all the clients that want the same."""
        if key not in self._converted:
            self._converted[key] = asyncio.ensure_future(asyncio.to_thread(lambda: websocket_message(convert())))
            if len(self._converted) > _KEPT:
                self._converted.popitem(last=False)
        return await asyncio.shield(self._converted[key])
