"""Who may use the bridge: its own pages, under its own names, and off loopback only with the token."""

import ipaddress
import secrets
import socket
from dataclasses import dataclass

import psutil
from aiohttp import web
from aiohttp.typedefs import Handler

from world360.stream.endpoints import is_loopback

_TOKEN_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # easy to type in a headset
_TOKEN_LENGTH = 12  # 59 bits


@dataclass(frozen=True)
class Access:
    names: frozenset[str]  # that a request's Host may hold, besides addresses
    is_local: bool
    token: str | None

    @classmethod
    def for_host(cls, host: str, token: str | None = None) -> "Access":
        if is_loopback(host):
            return cls(frozenset({"localhost"}), True, token or None)
        machine = socket.gethostname().lower()
        names = {"localhost", host.lower(), machine, machine.partition(".")[0] + ".local"}
        return cls(
            frozenset(names), False, token or "".join(secrets.choice(_TOKEN_LETTERS) for _ in range(_TOKEN_LENGTH))
        )

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._is_our_name(request):
            raise web.HTTPForbidden(text="This is not one of the viewer's names. Use the address that it printed.")
        # Programs other than browsers send no Origin.
        if request.headers.get("Origin") not in (None, f"{request.scheme}://{request.host}"):
            raise web.HTTPForbidden(text="Other sites' pages may not use the viewer.")
        if self.token is not None:
            self._check_token(request, self.token)
        return await handler(request)

    def _is_our_name(self, request: web.Request) -> bool:
        """Another site can point its own name at this machine, but it cannot make a browser send an address."""
        try:
            host = request.url.host or ""
            return host in self.names or ipaddress.ip_address(host).is_loopback or not self.is_local
        except ValueError:
            return False

    def _check_token(self, request: web.Request, token: str) -> None:
        cookie = f"world360-{request.url.port}"  # browsers share cookies between ports
        given = request.query.get("token") or request.cookies.get(cookie, "")
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="This needs the token. Use the whole address that the viewer printed.")
        if request.path == "/" and "token" in request.query:  # keep it out of the address bar
            redirect = web.HTTPFound(request.rel_url.without_query_params("token"))
            redirect.set_cookie(cookie, token, httponly=True, samesite="Lax", secure=request.secure)
            raise redirect


def reachable_hosts(host: str) -> list[str]:
    """What others type to reach a server bound to `host`."""
    if host not in ("0.0.0.0", "::"):
        return [host]
    family, loopback = (socket.AF_INET6, "::1") if host == "::" else (socket.AF_INET, "127.0.0.1")
    found = [entry.address for entries in psutil.net_if_addrs().values() for entry in entries if entry.family == family]
    addresses = map(ipaddress.ip_address, found)
    return [str(address) for address in addresses if not (address.is_loopback or address.is_link_local)] or [loopback]
