"""Sending a run's frames to the stream, where the settings ask for one."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

from world360 import stream
from world360.engine.frames import Frame
from world360.engine.settings import Settings


def publishing(settings: Settings) -> AbstractContextManager["stream.Publisher | None"]:
    if settings.publish is None:
        return nullcontext()
    return stream.Publisher(settings.publish, keys=settings.keys, insecure=settings.insecure)


def published(
    frames: Iterable[Frame], publisher: "stream.Publisher | None", settings: Settings, generator: str, fps: float
) -> Iterator[Frame]:
    """The same frames, each sent before it is passed on."""
    if publisher:
        publisher.send_status(stage="frames", fps=fps, size=settings.size, generator=generator, prompt=settings.prompt)
    for frame in frames:
        if publisher:
            publisher.send_frame(frame.index, frame.time, frame.image, frame.camera, frame.observed, frame.shot)
        yield frame
