"""Cameras, pipes and network streams."""

import os
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import av
from av.container import InputContainer

from world360.engine.media import timing
from world360.engine.media.containers import DECODER_LIMITS, file_url
from world360.engine.media.source import Source, SourceFrame, Span
from world360.engine.media.video import Video
from world360.errors import InputError

_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "srt", "udp", "tcp", "http", "https")
_CAMERA_FORMATS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}
_QUICK_START = {"analyzeduration": "100000", "fpsprobesize": "0", **DECODER_LIMITS}  # µs, frames
_NETWORK_PATIENCE = 10.0  # seconds


def is_live(address: str) -> bool:
    """Whether an address is one for `open_live`. A file of that name comes first."""
    if os.path.exists(address):  # noqa: PTH110 (unlike Path.exists, it takes any text)
        return not Path(address).is_file() and not Path(address).is_dir()
    return address == "-" or address.isdecimal() or address.startswith("camera:") or "://" in address


def open_live(address: str) -> Source:
    """Open standard input ("-"), a named pipe, a camera ("0", "camera:NAME", "/dev/video0") or a network stream."""
    name, url, device, options, patience = address, address, None, dict(_QUICK_START), None
    if address == "-":
        name, url = "standard input", "pipe:0"
    elif "://" in address:
        scheme, _, rest = address.partition("://")
        name = f"{scheme}://{rest.rpartition('@')[2].partition('/')[0].partition('?')[0]}"  # no password or key
        if scheme not in _SCHEMES:
            raise InputError(f"{name}: a stream's address must start with one of {', '.join(_SCHEMES)}")
        options["rtsp_flags"] = "prefer_tcp"
        patience = _NETWORK_PATIENCE
    elif address.isdecimal() or address.startswith(("camera:", "/dev/video")):
        camera = address.removeprefix("camera:")
        name, url, device = f"camera {camera}", _camera_url(camera), _CAMERA_FORMATS.get(sys.platform, "v4l2")
        options["framerate"] = "30"  # AVFoundation's default, 29.97, is one that few cameras offer
    else:
        url = file_url(Path(address))
    try:
        container = av.open(url, "r", device, options, timeout=patience)
    except av.ExitError:
        raise InputError(f"{name}: no answer within {patience:g} s") from None
    except av.FFmpegError as error:  # whose own text would show the password
        raise InputError(f"{name}: cannot be opened ({error.strerror})") from None
    return LiveVideo(name, container)


def _camera_url(camera: str) -> str:
    if sys.platform == "darwin":
        return f"{camera}:none"
    if sys.platform != "win32":
        return f"/dev/video{camera}" if camera.isdecimal() else camera
    if camera.isdecimal():  # DirectShow knows only names
        cameras = [device for device in av.enumerate_input_devices("dshow") if "video" in device.media_types]
        if int(camera) >= len(cameras):
            raise InputError(f"camera {camera}: this machine has {len(cameras)}, counted from 0")
        camera = cameras[int(camera)].name
    return f"video={camera}"


class LiveVideo(Video):
    """Read once, without the frame threads that would hold frames back."""

    rereadable = False

    def __init__(self, name: str, container: InputContainer) -> None:
        super().__init__(name)
        self._container = container
        try:
            track = self._choose_track(container)
            self.fps = timing.declared_rate(container, track)
            timed = self._timed(container, track)
            first = next(timed, None)
            if first is None:
                if "mp4" in container.format.name:
                    raise self._error("gives no frame; an MP4 whose index comes last can be read only as a file")
                raise self._no_frames(Span())
            self._read_tags(track, first[1])
            self._find_sphere([first[1]])
        except BaseException:
            container.close()
            raise
        self._unread: Iterator[timing.Timed] | None = chain([first], timed)

    def frames(self) -> Iterator[SourceFrame]:
        timed, self._unread = self._unread, None
        if timed is None:
            raise self._error("can be read only once")
        with self._container:
            yield from self._present(timed)
