"""CURVE keys: one file for the server, which lists the allowed clients, and one for each client."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import zmq

from world360.errors import OutputError, StreamError
from world360.files import replacing

SERVER_FILE = "server.json"
Key = Annotated[str, msgspec.Meta(pattern=r"^[-0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]  # Z85


class ServerKeys(msgspec.Struct):
    public_key: Key
    secret_key: Key
    clients: dict[str, Key]  # name -> public key

    def callback(self, domain: str, client_key: bytes) -> bool:
        """Whether to admit a client; the name is the one that pyzmq's authenticator calls."""
        return client_key.decode() in self.clients.values()


class ClientKeys(msgspec.Struct):
    public_key: Key
    secret_key: Key
    server_key: Key


Keys = TypeVar("Keys", ServerKeys, ClientKeys)


def read_server_keys(path: str | Path) -> ServerKeys:
    """From the folder that `make_keys` wrote, or its server file."""
    path = Path(path)
    return _read(path / SERVER_FILE if path.is_dir() else path, ServerKeys, "server")


def read_client_keys(path: str | Path) -> ClientKeys:
    return _read(Path(path), ClientKeys, "client")


def make_keys(folder: str | Path, clients: Iterable[str] = ("client",)) -> list[Path]:
    """Add the named clients to a folder of keys, making it if need be, and return their files. No key is replaced."""
    folder, names = Path(folder), list(clients)
    server_file = folder / SERVER_FILE
    server = read_server_keys(server_file) if server_file.exists() else ServerKeys(*_new_pair(), {})
    files: dict[Path, ClientKeys] = {}
    for name in names:
        path = folder / f"{name}.json"
        if not re.fullmatch(r"\w[\w.-]{0,63}", name) or path.name.lower() == SERVER_FILE:
            raise OutputError(f"{name!r}: not a client name; use letters, digits, '-' and '.', and not 'server'")
        if name.lower() in map(str.lower, server.clients) or path.exists():
            raise OutputError(f"{path}: this client has keys already; choose another name")
        files[path] = ClientKeys(*_new_pair(), server.public_key)
        server.clients[name] = files[path].public_key
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path, keys in files.items():
            _write(path, keys)
        _write(server_file, server)
    except OSError as error:
        raise OutputError(f"{folder}: {error.strerror}") from error
    return list(files)


def remove_keys(folder: str | Path, clients: Iterable[str]) -> None:
    """Shut the named clients out, from the publisher's next start. Their files are deleted, so the names are free."""
    folder, server = Path(folder), read_server_keys(Path(folder, SERVER_FILE))
    names = set(clients)
    if unknown := sorted(names - set(server.clients)):
        raise OutputError(f"{folder}: has no client {unknown[0]!r}, only {', '.join(server.clients) or 'none'}")
    server.clients = {name: key for name, key in server.clients.items() if name not in names}
    try:
        _write(folder / SERVER_FILE, server)
        for path in folder.glob("*.json"):
            if path.stem in names:
                path.unlink()
    except OSError as error:
        raise OutputError(f"{folder}: {error.strerror}") from error


def _new_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


def _read(path: Path, kind: type[Keys], role: str) -> Keys:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=kind)
    except OSError as error:
        raise StreamError(f"{path}: {error.strerror}; give a {role} file that `world360 keys` made") from error
    except ValueError as error:
        raise StreamError(f"{path}: not a {role}'s key file ({error})") from error


def _write(path: Path, keys: ServerKeys | ClientKeys) -> None:
    with (
        replacing(path) as partial,
        open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        file.write(msgspec.json.format(msgspec.json.encode(keys)) + b"\n")
