"""A client's view of the protocol: valid packets in a usable order, still encoded."""

import logging
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from world360.errors import StreamError
from world360.stream.link import Link
from world360.stream.messages import (
    ChunkHeader,
    Done,
    End,
    FrameHeader,
    MalformedMessage,
    MaskHeader,
    Packet,
    Status,
    WrongProtocol,
    snapshot_request,
)

logger = logging.getLogger(__name__)
_TICK = 0.1  # seconds


@dataclass
class _Run:
    """What has been passed on of one run of the publisher."""

    name: str
    sequences: dict[str, int] = field(default_factory=dict)  # the last of each topic
    splats_version: int = 0
    chunks: int = 0  # of that version
    whole_version: int = 0
    asked_on: int | None = None  # the connection that owes us a snapshot
    end: Packet | None = None
    end_is_in_order: bool = False


class Receiver:
    """Passes on `h264` only from a keyframe, splat chunks only in order, and `end` last.

    It fetches a snapshot after joining late or missing splats; the snapshot's picture is always a `jpeg`.
    """

    def __init__(self, endpoint: str, topics: list[str], keys: str | Path | None = None) -> None:
        self._topics = topics
        self.link = Link(endpoint, [*topics, "end", "status"], keys)
        self._run = _Run("")
        self._retired: deque[str] = deque(maxlen=16)
        self._ready: deque[Packet] = deque()

    def receive(self, seconds: float) -> Packet | None:
        """The next packet, or None if there is none in that time."""
        deadline = time.monotonic() + seconds
        while not self._ready:
            remaining = max(deadline - time.monotonic(), 0)
            sockets = self.link.wait(min(remaining, _TICK))
            for socket in sockets:
                self._take(socket.recv_multipart(), is_reply=socket is self.link.requests)
            self._release_end(idle=not sockets)
            if not remaining and not sockets:
                break
        return self._ready.popleft() if self._ready else None

    def _take(self, parts: list[bytes], is_reply: bool) -> None:
        try:
            packet = Packet.parse(parts)
        except WrongProtocol as error:
            raise StreamError(f"{self.link.endpoint}: {error}") from error
        except MalformedMessage as error:
            logger.warning("%s: skipped a malformed message: %s", self.link.endpoint, error)
            return
        if packet.header.run != self._run.name:
            # Only the broadcast is in order, so only it begins a run.
            if is_reply or packet.header.run in self._retired:
                return
            self._retire()
            self._run = _Run(packet.header.run)
        if self._admits(packet, is_reply):
            self._ready.append(packet)

    def _admits(self, packet: Packet, is_reply: bool) -> bool:
        run = self._run
        match packet.header:
            case FrameHeader() | MaskHeader() as header:
                return self._is_next(packet.topic, header, is_reply)
            case ChunkHeader() as header:
                return self._is_next_chunk(header)
            case Status() as status:
                self._catch_up(status)
                return True
            case Done():
                run.asked_on = None
            case End():
                run.end, run.end_is_in_order = packet, run.end_is_in_order or not is_reply
        return False

    def _is_next(self, topic: str, header: FrameHeader | MaskHeader, is_reply: bool) -> bool:
        sequences = self._run.sequences
        last = sequences.get(topic)
        if last is not None and header.sequence <= last:
            return False
        if is_reply and topic == "jpeg" and "h264" in sequences:
            return False
        if topic == "h264" and isinstance(header, FrameHeader) and not header.key and last != header.sequence - 1:
            return False
        sequences[topic] = header.sequence
        return True

    def _is_next_chunk(self, header: ChunkHeader) -> bool:
        run = self._run
        if header.version > run.splats_version and header.chunk == 0:
            run.splats_version, run.chunks = header.version, 0
        if (header.version, header.chunk) != (run.splats_version, run.chunks):
            return False
        run.chunks += 1
        if run.chunks == header.chunks:
            run.whole_version = header.version
        return True

    def _catch_up(self, status: Status) -> None:
        """A status follows what it counts, so whatever we lack of that will not come by itself."""
        run, missing = self._run, []
        if status.frames and not run.sequences.keys() & {"jpeg", "h264", "pose"}:
            missing += ["jpeg" if topic == "h264" else topic for topic in self._topics if topic != "splats"]
        if "splats" in self._topics and status.splats_version > run.whole_version:
            missing.append("splats")
        if missing and run.asked_on != self.link.connections:
            run.asked_on = self.link.connections
            self.link.ask(snapshot_request(missing))

    def _release_end(self, idle: bool) -> None:
        run = self._run
        gone = idle and not self.link.is_up
        if run.end and (gone or (run.end_is_in_order and run.asked_on is None)):
            self._retire()
            self._run = _Run("")

    def _retire(self) -> None:
        if self._run.end:
            self._ready.append(self._run.end)
        self._retired.append(self._run.name)

    def close(self) -> None:
        self.link.close()
