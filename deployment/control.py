"""The coordinator's commands talk to `server start` over a socket that only its own account can open."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import httpx

from fedquilt.deployment.server_home import SOCKET

LONGEST_SOCKET_PATH = 100
SITE_ERROR = 422


class NotRunning(Exception):
    """`server start` does not answer."""


@dataclass(frozen=True)
class SiteStatus:
    state: str
    version: str | None
    silence: float | None  # seconds since it was last heard
    working: bool


@dataclass(frozen=True)
class Status:
    version: str
    sites: dict[str, SiteStatus]


def socket_path(home: Path, handle: int) -> str:
    """A socket's path must be short. Linux can name a deep folder by `handle`, its descriptor."""
    path = str(home.resolve() / SOCKET)
    return path if len(os.fsencode(path)) <= LONGEST_SOCKET_PATH else f"/proc/self/fd/{handle}/{SOCKET}"


class Control:
    def __init__(self, home: Path) -> None:
        self._handle = os.open(home, os.O_RDONLY)
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        transport = httpx.HTTPTransport(uds=socket_path(home, self._handle), limits=limits)
        self._client = httpx.Client(base_url="http://control", transport=transport, trust_env=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._client.close()
        os.close(self._handle)

    def status(self) -> Status:
        found = self._post("/status", {}).json()
        return Status(found["version"], {name: SiteStatus(**each) for name, each in found["sites"].items()})

    def ask(self, site: str, lane: str, payload: bytes, seconds: float, most: int) -> bytes | tuple[int, str]:
        """Wait for a site's reply, or for an error's code and reason."""
        asked = {"site": site, "lane": lane, "seconds": str(seconds), "most_bytes": str(most)}
        response = self._post("/ask", asked, payload, seconds)
        return tuple(response.json()) if response.status_code == SITE_ERROR else response.content

    def withdraw(self, lane: str) -> None:
        self._post("/withdraw", {"lane": lane})

    def _post(
        self, path: str, query: dict[str, str], body: bytes = b"", seconds: float = 0
    ) -> httpx.Response:
        try:
            response = self._client.post(path, params=query, content=body, timeout=seconds + 30)
        except (httpx.TransportError, RuntimeError) as error:  # the second, once the client is closed
            raise NotRunning from error
        if response.status_code not in (httpx.codes.OK, SITE_ERROR):
            raise NotRunning
        return response
