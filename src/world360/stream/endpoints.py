"""Addresses of the form tcp://HOST:PORT. Requests use the next port."""

import ipaddress
import re
from dataclasses import dataclass, replace

from world360.errors import StreamError

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5360"
_FORM = re.compile(r"tcp://(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9_.-]+|\*):([0-9]{1,5})")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int  # 0 lets a publisher choose

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        match = _FORM.fullmatch(text)
        if not match or int(match[2]) > 65534:
            raise StreamError(f"{text!r}: not an endpoint; write tcp://HOST:PORT, such as {DEFAULT_ENDPOINT}")
        # ZeroMQ cannot bind a name.
        return cls("127.0.0.1" if match[1].lower() == "localhost" else match[1], int(match[2]))

    @classmethod
    def of_publisher(cls, text: str) -> "Endpoint":
        """One that a client can connect to."""
        endpoint = cls.parse(text)
        if endpoint.host == "*" or not endpoint.port:
            raise StreamError(f"{text}: a client needs the publisher's own address and port")
        return endpoint

    def __str__(self) -> str:
        return f"tcp://{self.host}:{self.port}"

    @property
    def requests(self) -> "Endpoint":
        return replace(self, port=self.port + 1)

    @property
    def is_ipv6(self) -> bool:
        return self.host.startswith("[")
