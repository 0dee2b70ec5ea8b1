"""The wire protocol, described in docs/protocol.md. Every message has three parts: topic, JSON header, payload."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from world360.native.camera import Camera

PROTOCOL = 1
MAX_PAYLOAD = 64 << 20  # bytes in one part, towards a client
MAX_REQUEST = 4096  # bytes in one part, from a client
MAX_HEADER = 64 << 10
MAX_TEXT = 4000  # characters of a prompt or an error
MAX_SIDE = 16384  # pixels
MAX_CHUNKS = 64  # in one version of the splats, so that a whole version always fits a client's queue

Count = Annotated[int, msgspec.Meta(ge=0)]
Side = Annotated[int, msgspec.Meta(ge=1, le=MAX_SIDE)]
Vector = tuple[float, float, float]


class Pose(msgspec.Struct):
    """The input camera, in OpenCV's axes."""

    width: int
    height: int
    fov_x: float
    rotation: tuple[Vector, Vector, Vector]  # rows of world_from_camera
    position: Vector

    @classmethod
    def of(cls, camera: Camera) -> "Pose":
        rotation, position = np.asarray(camera.rotation).tolist(), np.asarray(camera.position).tolist()
        return cls(int(camera.width), int(camera.height), float(camera.fov_x), rotation, position)

    def to_camera(self) -> Camera:
        return Camera(self.width, self.height, self.fov_x, np.array(self.rotation), np.array(self.position))


class Header(msgspec.Struct, kw_only=True):
    protocol: int = PROTOCOL
    run: str  # changes when the publisher restarts


class FrameHeader(Header, kw_only=True):
    """Before a picture on `jpeg` and `h264`, and alone on `pose`."""

    sequence: Count  # counts the run's frames, so a jump is a gap
    index: Count  # in the world; starts again when it loops
    time: float  # seconds into the world
    shot: Count = 0  # changes at a cut; each shot has axes of its own
    sent: float  # the publisher's Unix time when it was given the frame
    width: Side
    height: Side
    key: bool = True  # decodable without the frames before it
    camera: Pose


class MaskHeader(Header, kw_only=True):
    """Before a PNG, white where the camera has seen. It holds until the next one."""

    sequence: Count  # of the first frame that it describes


class ChunkHeader(Header, kw_only=True):
    """Before a whole PLY file with some of the splats. Earlier chunks matter more; a later version replaces all."""

    version: Annotated[int, msgspec.Meta(ge=1)]
    chunk: Annotated[int, msgspec.Meta(ge=0, lt=MAX_CHUNKS)]
    chunks: Annotated[int, msgspec.Meta(ge=1, le=MAX_CHUNKS)]
    count: Count  # splats in the whole version


class Status(Header, kw_only=True):
    """Sent on subscription, on change, and every second."""

    frames: Count = 0  # sent so far
    splats_version: Count = 0  # 0 until there are splats
    fps: float | None = None
    size: tuple[int, int] | None = None
    generator: str | None = None
    prompt: str | None = None
    stage: str | None = None


class End(Header, kw_only=True):
    frames: Count
    error: str | None = None


class Done(Header, kw_only=True):
    """Closes the answer to a snapshot request."""

    error: str | None = None


class SnapshotRequest(msgspec.Struct):
    protocol: int
    topics: list[str]


# No topic begins with another, because ZeroMQ matches subscriptions by prefix.
HEADERS: dict[str, type[Header]] = {
    "jpeg": FrameHeader,
    "h264": FrameHeader,
    "pose": FrameHeader,
    "mask": MaskHeader,
    "splats": ChunkHeader,
    "status": Status,
    "end": End,
    "done": Done,
}
SNAPSHOT = b"snapshot"


class MalformedMessage(ValueError):
    """Bytes that break the protocol. The receiver skips them."""


class WrongProtocol(MalformedMessage):
    """A message of another protocol version."""


class Packet(NamedTuple):
    topic: str
    header: Header
    payload: bytes = b""

    def parts(self) -> list[bytes]:
        return [self.topic.encode(), msgspec.json.encode(self.header), self.payload]

    @classmethod
    def parse(cls, parts: Sequence[bytes]) -> "Packet":
        try:
            name, header, payload = parts
            topic = name.decode()
            return cls(topic, _read_header(header, HEADERS[topic]), payload)
        except WrongProtocol:
            raise
        except (ValueError, KeyError, RecursionError) as error:
            raise MalformedMessage(repr(error)[:200]) from error


class _Versioned(msgspec.Struct):
    protocol: int


def _read_header(text: bytes, kind: type[Header]) -> Header:
    if len(text) > MAX_HEADER:
        raise ValueError(f"a header of {len(text)} bytes")
    _check_version(text)
    return msgspec.json.decode(text, type=kind)


def _check_version(text: bytes) -> None:
    if (protocol := msgspec.json.decode(text, type=_Versioned).protocol) != PROTOCOL:
        raise WrongProtocol(f"protocol {protocol} is not {PROTOCOL}, which this version of world360 speaks")


def snapshot_request(topics: Sequence[str]) -> list[bytes]:
    return [SNAPSHOT, msgspec.json.encode(SnapshotRequest(PROTOCOL, list(topics)))]


def parse_snapshot_request(parts: Sequence[bytes]) -> list[str]:
    """The topics that a client asks for."""
    try:
        name, text = parts
        if name != SNAPSHOT:
            raise ValueError("the only request is 'snapshot'")
        _check_version(text)
        return msgspec.json.decode(text, type=SnapshotRequest).topics
    except (ValueError, RecursionError) as error:
        raise MalformedMessage(str(error)[:200]) from error
