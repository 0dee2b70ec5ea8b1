"""The web server: the viewer's page, a world's files, and the WebSocket."""

import asyncio
import os
import re
import socket
import threading
from collections.abc import Coroutine
from pathlib import Path
from typing import Self

from aiohttp import web

from world360.errors import StreamError
from world360.stream.access import Access, reachable_hosts
from world360.stream.endpoints import Endpoint
from world360.stream.keys import read_client_keys
from world360.stream.relay import Relay
from world360.stream.tls import load_certificate, self_signed

VIEWER = Path(__file__).with_name("viewer")
WORLD_FILES = (
    "world.json",
    "panorama.mp4",
    "panorama.jpg",
    "observed.mp4",
    "observed.png",
    "splats.spz",
    "splats.ply",
    "skybox.png",
    "mesh.glb",
)
# Windows' registry often gets these wrong, and browsers refuse a module of the wrong type.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' blob:; script-src 'self' 'wasm-unsafe-eval'; worker-src blob:; "
    "object-src 'none'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Bridge:
    """Relays `endpoint` to WebSocket clients and serves the viewer, from a thread of its own, until closed.

    With `folder`, the page plays that world's files instead of the stream. Off loopback, a token is made unless one is
    given, and `https` is the default. `keys` is a client's file for the publisher. Port 0 takes any free one.
    """

    def __init__(
        self,
        endpoint: str,
        *,
        folder: str | Path | None = None,
        host: str = "127.0.0.1",
        port: int = 8360,
        token: str | None = None,
        https: bool | None = None,
        certificate: str | Path | None = None,
        keys: str | Path | None = None,
    ) -> None:
        Endpoint.of_publisher(endpoint)
        if keys:
            read_client_keys(keys)
        if token is not None and not re.fullmatch(r"[A-Za-z0-9_-]{8,200}", token):
            raise StreamError("a token is 8 to 200 letters, digits, '-' and '_'")
        self._folder = None if folder is None else Path(folder).resolve()
        access, hosts = Access.for_host(host, token), reachable_hosts(host)
        self._tls = None
        if certificate:
            self._tls = load_certificate(certificate)
        elif https or (https is None and not access.is_local):
            self._tls = self_signed({*hosts, *access.names})
        listener = _listen(host, port)
        self.port: int = listener.getsockname()[1]
        query = f"?token={access.token}" if access.token else ""
        self.urls = [
            f"{'https' if self._tls else 'http'}://{f'[{name}]' if ':' in name else name}:{self.port}/{query}"
            for name in hosts
        ]
        self._stop = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        serving = self._serve(self._application(access, Relay(endpoint, keys)), listener)
        self._thread = threading.Thread(target=self._run, args=[serving], name="world360 bridge", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    def _run(self, serving: Coroutine[None, None, None]) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serving)

    async def _serve(self, application: web.Application, listener: socket.socket) -> None:
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=self._tls).start()
        await self._stop.wait()
        await runner.cleanup()

    def _application(self, access: Access, relay: Relay) -> web.Application:
        application = web.Application(middlewares=[access.guard], client_max_size=4096)
        application.router.add_get("/ws", relay.handle)
        application.router.add_get("/files.json", self._list_files)
        application.router.add_get("/world/{name}", self._world_file)
        application.router.add_get("/{name:.*}", _viewer_file)
        application.on_response_prepare.append(_add_headers)
        application.on_shutdown.append(relay.close)
        return application

    def _world_files(self) -> dict[str, Path]:
        """Only a world's own names, and no link that leads out of its folder."""
        if self._folder is None:
            return {}
        paths = {name: Path(os.path.realpath(self._folder / name)) for name in WORLD_FILES}
        return {name: path for name, path in paths.items() if path.is_relative_to(self._folder) and path.is_file()}

    async def _list_files(self, _: web.Request) -> web.Response:
        return web.json_response(None if self._folder is None else list(self._world_files()))

    async def _world_file(self, request: web.Request) -> web.FileResponse:
        if (path := self._world_files().get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        return web.FileResponse(path)


async def _viewer_file(request: web.Request) -> web.FileResponse:
    files = {path.relative_to(VIEWER).as_posix(): path for path in VIEWER.rglob("*.*")}
    if (path := files.get(request.match_info["name"] or "index.html")) is None:
        raise web.HTTPNotFound
    return web.FileResponse(path, headers={"Content-Type": _TYPES.get(path.suffix, "text/plain") + "; charset=utf-8"})


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise StreamError(f"{host} port {port}: {cause}; choose another with --host or --port") from error
