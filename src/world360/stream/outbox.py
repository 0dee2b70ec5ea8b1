"""What waits to be sent to one WebSocket client. However slow the client, it stays small and fresh."""

import asyncio
import time
from collections import deque
from contextlib import suppress

from world360.stream.messages import ChunkHeader, FrameHeader, Packet

_H264_BACKLOG = 15  # frames


class Outbox:
    """The newest of each topic wins. H.264 that falls behind is dropped up to a keyframe. Splats yield to the rest."""

    def __init__(self, fps: float | None = None) -> None:
        self._interval = 1 / fps if fps else 0.0
        self._jpeg_due = 0.0
        self._run = ""
        # In the order of sending, so that `end` comes last.
        self._queues: dict[str, deque[Packet]] = {
            topic: deque() for topic in ("status", "mask", "jpeg", "h264", "splats", "end")
        }
        self._awaits_keyframe = False
        self._changed = asyncio.Event()

    def put(self, packet: Packet) -> None:
        if packet.header.run != self._run:
            self._run = packet.header.run
            for queue in self._queues.values():
                queue.clear()
        queue = self._queues[packet.topic]
        match packet.header:
            case FrameHeader(key=key) if packet.topic == "h264":
                if len(queue) >= _H264_BACKLOG:
                    queue.clear()
                    self._awaits_keyframe = True
                self._awaits_keyframe &= not key
                if self._awaits_keyframe:
                    return
            case ChunkHeader(chunk=chunk) if chunk:
                pass
            case _:
                queue.clear()
        queue.append(packet)
        self._changed.set()

    async def get(self) -> Packet:
        while (packet := self._take()) is None:
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._jpeg_due - time.monotonic() if self._queues["jpeg"] else None):
                    await self._changed.wait()
        return packet

    def _take(self) -> Packet | None:
        now = time.monotonic()
        for topic, queue in self._queues.items():
            if queue and topic == "jpeg":
                if now < self._jpeg_due and not self._queues["end"]:
                    continue
                self._jpeg_due = max(self._jpeg_due, now - self._interval / 2) + self._interval
            if queue:
                return queue.popleft()
        return None
