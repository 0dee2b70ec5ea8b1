"""A client's two sockets, and whether the publisher is still at the other end."""

import time
import weakref
from contextlib import suppress
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

from world360.errors import StreamError
from world360.stream.endpoints import Endpoint
from world360.stream.keys import read_client_keys
from world360.stream.messages import MAX_PAYLOAD

_REFUSALS: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "the publisher does not allow this client's key",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "refused; both sides need keys, or neither",
}
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | sum(_REFUSALS)
_STUCK = 1.0  # seconds for which only the broadcast is down before it is made anew


class Link:
    """Connects at once and keeps reconnecting, so either side may start first or restart."""

    def __init__(self, endpoint: str, topics: list[str], keys: str | Path | None) -> None:
        self.endpoint = address = Endpoint.of_publisher(endpoint)
        self._keys = read_client_keys(keys) if keys else None
        self._context: zmq.Context = zmq.Context()
        self._poller = zmq.Poller()
        self._monitors: dict[zmq.Socket, zmq.Socket] = {}
        # Left to the garbage collector, a context may wait for ever for sockets that are collected after it.
        self.close = weakref.finalize(self, _close, self._context, self._monitors)
        self.close.atexit = False
        self._up: dict[zmq.Socket, float] = {}  # since when
        self._down: dict[zmq.Socket, float] = {}
        self.connections = 0  # counts the request socket's, whose unanswered requests are lost with each
        self.broadcast, self.requests = self._socket(zmq.SUB), self._socket(zmq.DEALER)
        for topic in topics:
            self.broadcast.subscribe(topic)
        # ZeroMQ's own thread makes this client known and pings, however busy either program is. Pings on the broadcast
        # would wait behind a slow reader's frames.
        self.requests.probe_router = True
        self.requests.heartbeat_ivl, self.requests.heartbeat_timeout = 2000, 10000
        try:
            self.broadcast.connect(str(address))
            self.requests.connect(str(address.requests))
        except zmq.ZMQError as error:
            self.close()
            raise StreamError(f"{endpoint}: {error.strerror}") from error

    def _socket(self, kind: int) -> zmq.Socket:
        socket = self._context.socket(kind)
        socket.maxmsgsize, socket.linger, socket.ipv6 = MAX_PAYLOAD, 0, self.endpoint.is_ipv6
        if self._keys:
            socket.curve_publickey, socket.curve_secretkey = (
                self._keys.public_key.encode(),
                self._keys.secret_key.encode(),
            )
            socket.curve_serverkey = self._keys.server_key.encode()
        monitor = self._monitors[socket] = self._context.socket(zmq.PAIR)
        monitor.rcvhwm = 0  # a full monitor would block ZeroMQ's thread
        socket.monitor(f"inproc://events-{kind}", _EVENTS)
        monitor.connect(f"inproc://events-{kind}")
        for each in (socket, monitor):
            self._poller.register(each, zmq.POLLIN)
        return socket

    @property
    def is_up(self) -> bool:
        return self.broadcast in self._up

    @property
    def seconds_lost(self) -> float:
        """How long ago the publisher went away; 0 while it is there, or before it first was."""
        return time.monotonic() - min(self._down.values()) if self._down else 0.0

    def wait(self, seconds: float) -> list[zmq.Socket]:
        """The sockets with a message waiting, the broadcast first."""
        self._poller.poll(round(seconds * 1000))
        for socket, monitor in self._monitors.items():
            while monitor.poll(0):
                self._note(socket, recv_monitor_message(monitor)["event"])
        ready = [socket for socket in (self.broadcast, self.requests) if socket.poll(0)]
        if not ready and self.broadcast in self._down and self.requests in self._up:
            self._revive_broadcast()
        return ready

    def ask(self, parts: list[bytes]) -> None:
        with suppress(zmq.Again):
            self.requests.send_multipart(parts, zmq.NOBLOCK)

    def _note(self, socket: zmq.Socket, event: int) -> None:
        if event in _REFUSALS:
            raise StreamError(f"{self.endpoint}: {_REFUSALS[event]}")
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._up[socket] = time.monotonic()
            self._down.pop(socket, None)
            self.connections += socket is self.requests
        else:
            self._up.pop(socket, None)
            self._down.setdefault(socket, time.monotonic())

    def _revive_broadcast(self) -> None:
        """ZeroMQ never reconnects after an oversized message."""
        if time.monotonic() - max(self._down[self.broadcast], self._up[self.requests]) > _STUCK:
            self._up[self.requests] = time.monotonic()
            with suppress(zmq.ZMQError):  # it may have forgotten the endpoint too
                self.broadcast.disconnect(str(self.endpoint))
            self.broadcast.connect(str(self.endpoint))


def _close(context: zmq.Context, monitors: dict[zmq.Socket, zmq.Socket]) -> None:
    for socket in monitors:
        socket.monitor(None, 0)
    context.destroy(0)
