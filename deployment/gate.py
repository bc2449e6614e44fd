"""What the public port serves: the fleet API, and nothing else."""

from dataclasses import dataclass

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedquilt.deployment.flower.envelope import LARGEST_BODY

# Not `get-fab`, since no site fetches a bundle, nor `register-node`, since none enrols itself.
CALLS = (
    *("activate-node", "deactivate-node", "send-node-heartbeat", "get-run", "pull-messages"),
    *("push-messages", "pull-object", "push-object", "confirm-message-received"),
)
PATHS = frozenset(f"/v1/fleet/{call}" for call in CALLS)


@dataclass(frozen=True)
class Gate:
    superlink: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in PATHS:
            return await PlainTextResponse("Not found", 404)(scope, receive, send)
        # Flower routes on a URL that it builds from the Host header, which the caller chooses.
        scope["headers"] = [(b"host", b"fleet"), *(each for each in scope["headers"] if each[0] != b"host")]
        body, more = bytearray(), True
        while more:
            if (part := await receive())["type"] != "http.request":
                return None
            body += part.get("body", b"")
            more = part.get("more_body", False)
            if len(body) > LARGEST_BODY:
                return await PlainTextResponse("Too large", 413)(scope, receive, send)
        waiting: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        return await self.superlink(scope, replay, send)
