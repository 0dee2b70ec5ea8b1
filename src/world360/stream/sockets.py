"""The publisher's two sockets: who may connect, what they want, and what they ask."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import zmq
from zmq.auth.thread import ThreadAuthenticator

from world360.errors import StreamError
from world360.stream.endpoints import Endpoint, is_loopback
from world360.stream.keys import read_server_keys
from world360.stream.messages import HEADERS, MAX_REQUEST, Packet

QUEUE = 256  # messages held for a client that is not reading; later ones are dropped for it alone
_KNOWN_CLIENTS = 4096
_BATCH = 256  # incoming messages handled at one go, so that a flood cannot hold up the frames


class ServerSockets:
    """`broadcast` and `read_subscriptions` may run in one thread while `requests` and `reply` run in another."""

    def __init__(self, endpoint: str, keys: str | Path | None, insecure: bool) -> None:
        address = Endpoint.parse(endpoint)
        self.is_local = is_loopback(address.host)
        if not (self.is_local or keys or insecure):
            raise StreamError(
                f"{endpoint}: other machines could read this stream; give --keys (see `world360 keys`) or --insecure"
            )
        self._keys = read_server_keys(keys) if keys else None
        self._prefixes: set[bytes] = set()
        self._clients: dict[bytes, None] = {}  # of the request socket, oldest first
        self._context: zmq.Context = zmq.Context()
        self._authenticator = None
        if self._keys:  # CURVE alone admits anyone who knows the server's public key
            self._authenticator = ThreadAuthenticator(self._context)
            self._authenticator.configure_curve_callback("*", self._keys)
            self._authenticator.start()
        self._broadcast, self._requests = self._socket(zmq.XPUB, address), self._socket(zmq.ROUTER, address)
        self._broadcast.xpub_verbose = True
        try:
            self.endpoint = self._bind(address) if address.port else self._bind_anywhere(address)
        except BaseException:
            self.close(0)
            raise

    def _socket(self, kind: int, address: Endpoint) -> zmq.Socket:
        socket = self._context.socket(kind)
        socket.sndhwm, socket.rcvhwm, socket.maxmsgsize = QUEUE, QUEUE, MAX_REQUEST
        socket.ipv6, socket.linger, socket.backlog = address.is_ipv6, 0, 512
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 30, 5
        if self._keys:
            socket.curve_secretkey, socket.curve_server = self._keys.secret_key.encode(), True
        return socket

    def _bind(self, address: Endpoint) -> Endpoint:
        _bind(self._broadcast, address, "")
        _bind(self._requests, address.requests, f" (requests use the port after {address.port})")
        return address

    def _bind_anywhere(self, address: Endpoint) -> Endpoint:
        """Take any two free ports in a row."""
        for _ in range(100):
            _bind(self._broadcast, address, "")
            bound = self._broadcast.getsockopt_string(zmq.LAST_ENDPOINT)
            chosen = replace(address, port=int(bound.rpartition(":")[2]))
            with suppress(zmq.ZMQError):
                self._requests.bind(str(chosen.requests))
                return chosen
            self._broadcast.unbind(bound)
        raise StreamError(f"{address}: found no two free ports in a row")

    def wants(self, topic: str) -> bool:
        return topic.encode().startswith(tuple(self._prefixes))

    def read_subscriptions(self) -> set[str]:
        """The topics that gained a subscriber since the last call."""
        joined: set[str] = set()
        for message, *_ in _waiting(self._broadcast):
            action, prefix = message[:1], message[1:]
            topics = {topic for topic in HEADERS if topic.encode().startswith(prefix)}
            if action == b"\x01" and topics:
                self._prefixes.add(prefix)
                joined |= topics
            elif action == b"\x00":  # ZeroMQ reports only the last subscriber's leaving
                self._prefixes.discard(prefix)
        return joined

    def broadcast(self, packet: Packet) -> None:
        # All clients' queues share one buffer.
        self._broadcast.send_multipart(packet.parts(), copy=False)

    def requests(self, seconds: float) -> Iterator[tuple[bytes, list[bytes]]]:
        """Each client and what it sent, after waiting this long for the first."""
        self._requests.poll(round(seconds * 1000))
        for client, *parts in _waiting(self._requests):
            self._clients.pop(client, None)
            self._clients[client] = None
            if len(self._clients) > _KNOWN_CLIENTS:
                del self._clients[next(iter(self._clients))]
            if parts != [b""]:  # an empty message only makes the client known
                yield client, parts

    def reply(self, client: bytes, packets: Sequence[Packet]) -> None:
        for packet in packets:
            self._requests.send_multipart([client, *packet.parts()], copy=False)

    def tell_all(self, packet: Packet) -> None:
        """Reach clients through the request socket, even those whose other queue is full."""
        for client in self._clients:
            self.reply(client, [packet])

    def close(self, linger: float) -> None:
        """Give clients up to `linger` seconds to take what is queued."""
        for socket in (self._broadcast, self._requests):
            socket.close(round(linger * 1000))
        if self._authenticator:
            self._authenticator.stop()
        self._context.term()


def _bind(socket: zmq.Socket, address: Endpoint, note: str) -> None:
    try:
        socket.bind(str(address))
    except zmq.ZMQError as error:
        causes = {zmq.EADDRINUSE: "the port is in use", errno.ENODEV: "not an IP address of this machine"}
        raise StreamError(f"{address}: {causes.get(error.errno or 0, zmq.strerror(error.errno or 0))}{note}") from error


def _waiting(socket: zmq.Socket) -> Iterator[list[bytes]]:
    for _ in range(_BATCH):
        if not socket.poll(0):
            return
        yield socket.recv_multipart()
