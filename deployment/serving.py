"""`server start`: the SuperLink on the public port, and the control socket, in one process."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import anyio.to_thread
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from fedquilt.deployment.control import SITE_ERROR, SiteStatus, Status, socket_path
from fedquilt.deployment.flower.link import Ask, Link
from fedquilt.deployment.flower.superlink import superlink_app
from fedquilt.deployment.folders import alone, require_private
from fedquilt.deployment.gate import Gate
from fedquilt.deployment.keys import fingerprint
from fedquilt.deployment.server_home import CERTIFICATE, SETTINGS, SOCKET, ServerHome
from fedquilt.deployment.versions import VERSION, VERSION_HEADER
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.storage import PRIVATE_FILE

MOST_CONNECTIONS = 1000
KEEP_ALIVE_SECONDS = 30  # longer than a site keeps an idle connection, so that the site closes it
_log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """`serve` stops both servers on one signal."""
        yield


def serve(home: ServerHome, link: Link | None = None) -> None:
    """Until SIGINT or SIGTERM."""
    require_private(home.path)
    with alone(home.path, f"The coordinator in {home.path} is running already."), _listeners(home) as sockets:
        home.renew()
        link = link or Link(home.enrolled)
        common: dict[str, Any] = {
            "lifespan": "off",
            "ws": "none",
            "log_level": "error",
            "proxy_headers": False,
            "server_header": False,
            "timeout_graceful_shutdown": 2,
        }
        public = uvicorn.Config(
            Gate(superlink_app(link)),
            ssl_certfile=home.path / CERTIFICATE,
            limit_concurrency=MOST_CONNECTIONS,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            headers=[(VERSION_HEADER, VERSION)],
            **common,
        )
        invite = home.invite()
        _log.info("Serving https://%s. Fingerprint: %s", invite.address, fingerprint(invite.authority))
        servers = [_Server(public), _Server(uvicorn.Config(control_app(link), **common))]
        asyncio.run(_serve(servers, sockets, link), debug=False)
    _log.info("Stopped.")


async def _serve(servers: list[_Server], sockets: list[socket.socket], link: Link) -> None:
    def stop() -> None:
        link.close()
        for server in servers:
            server.should_exit = True

    # Each waiting poll and each open request holds a thread.
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2 * MOST_CONNECTIONS
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stop)
    await asyncio.gather(*(server.serve([each]) for server, each in zip(servers, sockets, strict=True)))


@contextmanager
def _listeners(home: ServerHome) -> Iterator[list[socket.socket]]:
    settings = home.settings()
    family = socket.AF_INET6 if ":" in settings.bound_to else socket.AF_INET
    try:
        public = socket.create_server((settings.bound_to, settings.port), family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {settings.bound_to}, port {settings.port}: {os.strerror(error.errno or 0)}. "
            f"Free the port, or change 'port' or 'listen' in {home.path / SETTINGS}."
        ) from error
    public.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    (home.path / SOCKET).unlink(missing_ok=True)
    with public, socket.socket(socket.AF_UNIX) as control:
        handle = os.open(home.path, os.O_RDONLY)
        control.bind(socket_path(home.path, handle))
        os.close(handle)
        (home.path / SOCKET).chmod(PRIVATE_FILE)
        try:
            yield [public, control]
        finally:
            (home.path / SOCKET).unlink(missing_ok=True)


def control_app(link: Link) -> Starlette:
    def status(request: Request) -> Response:
        working = link.working()
        sites = {
            name: SiteStatus(each.state, each.version, each.silence, name in working)
            for name, each in sorted(link.presence().items())
        }
        return JSONResponse(asdict(Status(VERSION, sites)))

    async def ask(request: Request) -> Response:
        """The request is withdrawn when the one who asks hangs up, or its time runs out."""
        query, clock = request.query_params, asyncio.get_running_loop().time
        seconds, most = float(query["seconds"]), int(query["most_bytes"])
        asked, end = Ask(query["site"], query["lane"], await request.body(), seconds, most), clock() + seconds
        await run_in_threadpool(link.post, asked)
        try:
            while (outcome := await run_in_threadpool(link.wait, asked, 0.5)) is None:
                if link.closed or clock() > end or await request.is_disconnected():
                    return Response(status_code=503)
        finally:
            link.forget(asked)
        if isinstance(outcome, bytes):
            return Response(outcome)
        return JSONResponse([outcome.code, outcome.reason], SITE_ERROR)

    def withdraw(request: Request) -> Response:
        link.withdraw(request.query_params["lane"])
        return Response()

    return Starlette(routes=[Route(f"/{f.__name__}", f, methods=["POST"]) for f in (status, ask, withdraw)])
