"""The SuperLink's state, which follows the enrolment file and outlasts a site's faults."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from flwr.app import Metadata
from flwr.app.message import make_message
from flwr.common.constant import (
    HEARTBEAT_DEFAULT_INTERVAL,
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
)
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager

from fedquilt.deployment.flower import envelope
from fedquilt.deployment.flower.bundle import BUNDLE
from fedquilt.deployment.presence import Presence
from fedquilt.deployment.versions import VERSION, mismatch
from fedquilt.shared_models.flower import Error, Message, MessageType

HOLD_SECONDS = 10.0  # how long a site's poll waits for a request
MOST_OFFERS = 5
LINK_FAULT = 102


@dataclass(eq=False)
class Ask:
    """A request on its way to one site. It is offered again if the site comes back without an answer."""

    site: str
    lane: str  # who asks. A newer request on a lane withdraws the older one to the same site
    payload: bytes
    seconds: float
    most_bytes: int  # of the reply
    message_id: str = ""
    offers: int = 0
    reply: ObjectTree | None = None
    session: str = ""
    outcome: bytes | Error | None = None

    def fail(self, reason: str) -> None:
        self.outcome = self.outcome if self.outcome is not None else Error(LINK_FAULT, reason)


@dataclass
class _Node:
    id: int
    key: bytes
    presence: Presence = field(default_factory=Presence)
    polls: int = 0


class Link(InMemoryLinkState):
    """Nothing here is kept on disk. A restart needs only the enrolment file and a run's checkpoint."""

    def __init__(self, enrolled: Callable[[], Mapping[str, bytes]], bundle: bytes = BUNDLE) -> None:
        """`enrolled` gives each site's public key, as things stand."""
        super().__init__(NoOpFederationManager(), InMemoryObjectStore())
        self._enrolled = enrolled
        self._sites: dict[str, _Node] = {}
        self._asks: list[Ask] = []
        self._changed = threading.Condition(self.lock)
        self._closed = False
        self._run_id = self._standing_run(bundle)
        self._follow_enrolment(Presence.awaited)

    def presence(self) -> dict[str, Presence]:
        with self.lock:
            self._follow_enrolment()
            return {site: node.presence for site, node in self._sites.items()}

    def working(self) -> set[str]:
        with self.lock:
            return {ask.site for ask in self._asks if ask.offers}

    def post(self, ask: Ask) -> None:
        with self.lock:
            self.withdraw(ask.lane, ask.site)
            self._asks.append(ask)
            self._changed.notify_all()

    def wait(self, ask: Ask, seconds: float) -> bytes | Error | None:
        with self.lock:
            self._follow_enrolment()
            if ask.site not in self._sites:
                ask.fail("it is not enrolled")
            self._changed.wait_for(lambda: self._closed or self._settle(ask), seconds)
            return ask.outcome

    def forget(self, ask: Ask) -> None:
        with self.lock:
            self._take_back(ask)
            self._asks.remove(ask)

    def withdraw(self, lane: str, site: str | None = None) -> None:
        with self.lock:
            for ask in self._asks:
                if ask.lane == lane and site in (None, ask.site):
                    ask.fail("the request was withdrawn")
            self._changed.notify_all()

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._changed.notify_all()

    @property
    def closed(self) -> bool:
        return self._closed

    def heard(self, node_id: int, version: str) -> None:
        if found := self._find(node_id):
            found[1].presence = Presence.now(version)

    # Flower's own handlers call the methods below.

    def get_node_id_by_public_key(self, public_key: bytes) -> int | None:
        with self.lock:
            self._follow_enrolment()
            return super().get_node_id_by_public_key(public_key)

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """Flower refuses a site that restarts within a minute, since it still counts as online."""
        return self.acknowledge_node_heartbeat(node_id, heartbeat_interval)

    def deactivate_node(self, node_id: int) -> bool:
        with self.lock:
            if found := self._find(node_id):
                found[1].presence = found[1].presence.stopped()
                found[1].polls += 1
            return found is not None

    def get_message_ins(self, node_id: int, limit: int | None, *, run_id: int | None = None) -> list[Message]:
        """Waits for a request. A site polls only when it is idle, so one that it took and left is lost."""
        with self.lock:
            if not (found := self._find(node_id)):
                return []
            site, node = found
            node.polls += 1
            poll, end = node.polls, time.monotonic() + HOLD_SECONDS
            while poll == node.polls and not self._closed and time.monotonic() < end:
                if self._offer(site, node):
                    return super().get_message_ins(node_id, limit)
                self._changed.wait(end - time.monotonic())
            return []

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        """Only a first reply to an open request. Flower would also pass on one site's request to another."""
        with self.lock:
            answered = message.metadata.reply_to_message_id
            ask = next((each for each in self._asks if answered and each.message_id == answered), None)
            if ask and not ask.reply and self._sites[ask.site].id == message.metadata.src_node_id:
                self._changed.notify_all()
                if not envelope.fits(object_tree, ask.most_bytes):
                    ask.fail(f"its reply was larger than {ask.most_bytes:,} bytes")
                elif (stored := super().store_message_and_object_tree(message, object_tree, session_id))[0]:
                    ask.reply, ask.session = object_tree, session_id
                    return stored
            self._cleanup_push_session(session_id, cleanup_messages=False)
            return False, []

    def store_object(self, run_id: int, session_id: str, object_id: str, object_content: bytes) -> bool:
        with self.lock:
            self._changed.notify_all()
            return super().store_object(run_id, session_id, object_id, object_content)

    def get_object(self, run_id: int, object_id: str) -> bytes | None:
        return self.object_store.get(object_id)

    def _standing_run(self, bundle: bytes) -> int:
        """One Flower run carries every request. No process serves it, so its task must not expire."""
        fab = self.store_fab(Fab("", bundle, {}))
        run = self.create_run(
            None, None, fab, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        task = self.run_ids[run].run.primary_task_id or 0
        self.claim_task(task)
        self.activate_task(task)
        self.task_token_store[task].active_until = datetime.max.replace(tzinfo=UTC)
        return run

    def _follow_enrolment(self, presence: Callable[[], Presence] = Presence) -> None:
        enrolled = self._enrolled()
        for site, node in list(self._sites.items()):
            if enrolled.get(site) != node.key:
                for ask in self._asks:
                    if ask.site == site:
                        ask.fail("it was revoked")
                        self._take_back(ask)
                self.delete_node(NOOP_FLWR_AID, node.id)
                del self._sites[site], self.node_public_key_to_node_id[node.key]
                node.polls += 1
                self._changed.notify_all()
        for site in enrolled.keys() - self._sites.keys():
            node_id = self.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, enrolled[site], 0)
            self.acknowledge_node_heartbeat(node_id, HEARTBEAT_DEFAULT_INTERVAL)
            self._sites[site] = _Node(node_id, enrolled[site], presence())

    def _find(self, node_id: int) -> tuple[str, _Node] | None:
        return next(((site, node) for site, node in list(self._sites.items()) if node.id == node_id), None)

    def _offer(self, site: str, node: _Node) -> bool:
        for ask in self._asks:
            if ask.site != site or self._settle(ask):
                continue
            if reason := mismatch(node.presence.version, VERSION):
                ask.fail(reason)
            elif ask.offers >= MOST_OFFERS:
                ask.fail(f"it took the request {MOST_OFFERS} times, and never answered")
            else:
                self._take_back(ask)
                metadata = Metadata(
                    self._run_id,
                    "",
                    SUPERLINK_NODE_ID,
                    node.id,
                    "",
                    "",
                    time.time(),
                    ask.seconds,
                    MessageType.TRAIN,
                )
                message = make_message(metadata, envelope.sealed(ask.payload))
                metadata.delivered_at = ""
                ask.message_id = self.store_message_ins(envelope.put(self.object_store, message)) or ""
                ask.offers += 1
                return True
            self._changed.notify_all()
        return False

    def _settle(self, ask: Ask) -> bool:
        if ask.outcome is None and ask.reply:
            contents = {name: self.object_store.get(name) or b"" for name in envelope.object_ids(ask.reply)}
            if all(contents.values()):
                try:
                    ask.outcome = envelope.opened(contents, ask.reply.object_id, ask.most_bytes)
                except envelope.Unreadable:
                    ask.fail("its reply was too large, or could not be decoded")
        return ask.outcome is not None

    def _take_back(self, ask: Ask) -> None:
        self.delete_messages({ask.message_id})
        self._cleanup_push_session(ask.session, cleanup_messages=False)
        for root in ask.message_id, ask.reply.object_id if ask.reply else "":
            self.object_store.delete(root)
        ask.message_id, ask.reply, ask.session = "", None, ""
