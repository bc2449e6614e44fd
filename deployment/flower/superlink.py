"""Flower's SuperLink as an ASGI app."""

from dataclasses import dataclass, fields
from typing import Any

from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME
from flwr.superlink.auth_plugin import NoOpControlAuthnPlugin
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan
from flwr.superlink.config_loader import SuperLinkLifespanConfig
from flwr.superlink.main import create_app
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fedquilt.deployment.flower.link import Link
from fedquilt.deployment.versions import VERSION_HEADER


@dataclass(frozen=True)
class _Caller:
    """Runs after Flower has checked the caller's signature. Flower does not check whose reply it pushes."""

    app: ASGIApp
    link: Link

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = scope.get("state", {}).get("protobuf_request")
        if node := getattr(request, "node", None):
            self.link.heard(node.node_id, Headers(scope=scope).get(VERSION_HEADER, ""))
        if isinstance(request, PushMessagesRequest) and (
            [message.metadata.src_node_id for message in request.messages_list] != [request.node.node_id]
        ):
            await JSONResponse({"detail": "A site sends one reply, as itself."}, 403)(scope, receive, send)
        else:
            await self.app(scope, receive, send)


def superlink_app(link: Link) -> ASGIApp:
    """With node keys required, and no SuperExec, so that it can start no code. Serve it behind `Gate`."""
    config: dict[str, Any] = dict.fromkeys(each.name for each in fields(SuperLinkLifespanConfig))
    config |= {
        "authn_plugin": NoOpControlAuthnPlugin(),
        "enable_supernode_auth": True,
        "database": FLWR_IN_MEMORY_DB_NAME,
        "isolation": "process",
    }
    app = create_app(SuperLinkLifespanConfig(**config), SuperLinkLifespan)
    app.state.linkstate_factory.state_instance = link
    # These serve only the control API and event logs, and each costs time on every request.
    unused = ("Control", "FleetEventLog")
    kept = [each for each in app.user_middleware if not getattr(each.cls, "__name__", "").startswith(unused)]
    app.user_middleware = [*kept, Middleware(_Caller, link)]
    return app
