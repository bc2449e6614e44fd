"""Flower's SuperNode, with the installed `ClientApp` as its only worker.

Its loop runs in this process, so it listens on no port and starts no child. It is given a client that bounds
what it fetches and never fetches a bundle, and a state that answers each message as it arrives.
"""

import logging
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app.message import make_message
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL
from flwr.proto import fab_pb2, fleet_pb2, heartbeat_pb2
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, TaskType
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode import fleet_http_connection
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.nodestate import NodeStateFactory
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState
from flwr.supernode.start_client_internal import start_client_internal

from fedquilt.deployment.flower import envelope
from fedquilt.deployment.flower.bundle import BUNDLE, BUNDLE_HASH
from fedquilt.deployment.versions import VERSION, VERSION_HEADER
from fedquilt.shared_models.errors import Refusal
from fedquilt.shared_models.flower import ClientApp, Context, Error, Message, MessageType, RecordDict, Run
from fedquilt.shared_models.records import REFUSED, request_from_record

TIMEOUT = httpx.Timeout(30.0, connect=10.0)
SECONDS_BETWEEN_POLLS = 1.0


@dataclass(frozen=True)
class Route:
    """How a site reaches its coordinator."""

    address: str  # HOST:PORT
    key: ec.EllipticCurvePrivateKey
    trust: ssl.SSLContext
    proxy: httpx.Proxy | None


@dataclass(frozen=True)
class Worker:
    app: ClientApp
    most_bytes: Callable[[], int]  # of a request
    on_refusal: Callable[[str], None]


class Disconnected(BaseException):
    """Not an `Exception`, so it passes Flower's handlers, which would drop a reply or end the process."""


class _Bounded(httpx.SyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._stream:
            if (size := size + len(chunk)) > envelope.LARGEST_BODY:
                raise httpx.ProtocolError("the response is larger than any that a coordinator sends")
            yield chunk

    def close(self) -> None:
        self._stream.close()


class Client(FleetHttpClient):
    """Follows no redirect, and takes no proxy or authority from the environment."""

    def __init__(self, route: Route, most_bytes: Callable[[], int] = int) -> None:
        self._public_key = route.key.public_key()
        signer = NodeAuthHttpInterceptor(route.key, self._public_key)
        super().__init__(f"https://{route.address}", interceptors=[signer], verify=route.trust)
        self._client.close()
        self._client = httpx.Client(
            verify=route.trust,
            proxy=route.proxy,
            trust_env=False,
            timeout=TIMEOUT,
            headers={VERSION_HEADER: VERSION, "accept-encoding": "identity"},
            event_hooks={"response": [self._bound]},
        )
        self._most_bytes = most_bytes
        self._lost = False
        self.headers = httpx.Headers()  # of the last response

    def is_enrolled(self) -> bool:
        """This changes nothing for a site that is running. It raises httpx's own errors."""
        key = public_key_to_bytes(self._public_key)
        try:
            self.ActivateNode(
                fleet_pb2.ActivateNodeRequest(public_key=key, heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL)
            )
        except Disconnected as lost:
            cause = lost.args[0]
            if isinstance(cause, httpx.HTTPStatusError):
                error = FlowerError.from_json(cause.response.text)
                if error and error.code == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
                    return False
            raise cause from cause.__cause__
        return True

    def PullMessages(self, request: fleet_pb2.PullMessagesRequest) -> fleet_pb2.PullMessagesResponse:
        """The link holds a poll until it has a request. After an empty one, Flower would sleep for 3 s."""
        while True:
            again = time.monotonic() + SECONDS_BETWEEN_POLLS
            if (response := super().PullMessages(request)).message_object_trees:
                break
            time.sleep(max(again - time.monotonic(), 0))
        if not envelope.fits(tree := response.message_object_trees[0], self._most_bytes()):
            del tree.children[:]  # so nothing of it is fetched, and the worker refuses it
        return response

    def GetFab(self, request: fab_pb2.GetFabRequest) -> fab_pb2.GetFabResponse:
        return fab_pb2.GetFabResponse(fab=fab_pb2.Fab(hash_str=BUNDLE_HASH, content=BUNDLE))

    def SendNodeHeartbeat(self, request: Any) -> heartbeat_pb2.SendNodeHeartbeatResponse:
        """A fault is left for the main loop to find."""
        with suppress(Disconnected):
            super().SendNodeHeartbeat(request)
        return heartbeat_pb2.SendNodeHeartbeatResponse(success=True)

    def DeactivateNode(self, request: fleet_pb2.DeactivateNodeRequest) -> fleet_pb2.DeactivateNodeResponse:
        """A site that is about to dial again does not give up its place."""
        if not self._lost:
            with suppress(Disconnected):
                super().DeactivateNode(request)
        return fleet_pb2.DeactivateNodeResponse()

    def _unary_unary(self, **call: Any) -> Any:
        try:
            response = super()._unary_unary(**call)
        except (httpx.HTTPError, ValueError) as error:
            self._lost = True
            raise Disconnected(error) from error
        self._lost = False
        return response

    def _bound(self, response: httpx.Response) -> None:
        self.headers = response.headers
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx.ProtocolError("the response is compressed, so its size cannot be bounded")
        response.stream = _Bounded(response.stream)


class _State(InMemoryNodeState):
    """Holds one message and one run at a time, and makes no tasks."""

    def __init__(self, store: Any, worker: Worker) -> None:
        super().__init__(store)
        self._worker = worker

    def store_run(self, run: Run) -> None:
        self.run_store = {run.run_id: run}

    def set_run_series_context(self, series_id: int, context: Context) -> None:
        """A site keeps nothing between rounds."""

    def create_task(self, *task: Any, **settings: Any) -> int:
        return 1

    def get_message_processing_duration(self, message_id: str) -> float:
        return 0.0

    def get_messages_legacy(self, **filters: Any) -> Sequence[Message]:
        """Flower calls this to wait for the reply to the message that it has just stored."""
        (stub,) = super().get_messages_legacy(is_reply=False)
        try:
            request = make_message(stub.metadata, self._open(stub))
        except Refusal as refusal:
            self._worker.on_refusal(str(refusal))
            reply = Message(Error(REFUSED, str(refusal)), reply_to=stub)
        else:
            reply = self._worker.app(request, Context(0, self.get_node_id(), {}, RecordDict(), {}))
            if reply.has_content():
                reply.content = envelope.sealed(envelope.to_bytes(reply.content), reply_to=stub)
        self.object_store.clear()
        return [envelope.put(self.object_store, reply)]

    def _open(self, stub: Message) -> RecordDict:
        run, root = self.get_run(stub.metadata.run_id), stub.metadata.message_id
        if not run or run.fab_hash != BUNDLE_HASH:
            raise Refusal("the run came with a bundle of its own, and a site runs no code that it is sent")
        if (run.primary_task_type, stub.metadata.message_type) != (TaskType.SERVER_APP, MessageType.TRAIN):
            raise Refusal("that is not a kind of task that a site takes")
        try:
            names = envelope.object_ids(self.object_store.get_object_tree(root))
            contents = {name: self.object_store.get(name) or b"" for name in names}
            payload = envelope.opened(contents, root, self._worker.most_bytes())
            if isinstance(payload, Error):
                raise envelope.Unreadable
            content = envelope.from_bytes(payload)
            request_from_record(content)
            return content
        except Exception as error:
            raise Refusal("the request is larger than its bounds.message_mb, or cannot be decoded") from error


def run_supernode(route: Route, worker: Worker) -> None:
    """Answer requests until the connection fails. On a signal to stop, Flower raises `SystemExit`."""
    stores = ObjectStoreFactory(FLWR_IN_MEMORY_DB_NAME)
    stores.store_instance = InMemoryObjectStore(verify=False)  # TLS has checked all that it will hold
    states = NodeStateFactory(stores)
    states.state_instance = _State(stores.store(), worker)
    # Flower has no way to pass it a client.
    clients = SimpleNamespace(from_server_address=lambda *given, **more: Client(route, worker.most_bytes))
    fleet_http_connection.FleetHttpClient = clients  # type: ignore[misc, assignment]
    try:
        start_client_internal(
            state_factory=states,
            server_address=route.address,
            node_config={},
            insecure=False,
            authentication_keys=(route.key, route.key.public_key()),
            isolation="process",
        )
    except Disconnected as lost:
        logging.getLogger(__name__).warning("Lost the coordinator (%s).", type(lost.args[0]).__name__)
