"""A Flower grid whose nodes are the sites that dial in to a running coordinator."""

import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from fedquilt.deployment.control import Control, NotRunning
from fedquilt.deployment.flower import envelope
from fedquilt.deployment.presence import OFFLINE
from fedquilt.server.grid import FIRST_SITE_NODE, BaseGrid
from fedquilt.shared_models.flower import Error, Message, set_message_id

RETRY_SECONDS = 0.5
# No answer is larger than this many times its question, plus this many bytes. The fleet checks it exactly.
REPLY_FACTOR, REPLY_ALLOWANCE = 4, 2**25
UNANSWERED = Error(0, "it did not answer")


@dataclass
class _Flight:
    message: Message
    outcome: bytes | tuple[int, str] | None = None
    over: threading.Event = field(default_factory=threading.Event)


class LinkGrid(BaseGrid):
    """A request is made again for as long as it lives, so a run outlasts a restart of `server start`."""

    def __init__(
        self, control: Control, sites: Callable[[], Iterable[str]], note: Callable[[str], None]
    ) -> None:
        """`sites` is asked at each roll call, so that a site can be enrolled during a run."""
        super().__init__()
        self.names: dict[int, str] = {}  # by node id
        self._control, self._sites, self._note = control, sites, note
        self._lane = uuid.uuid4().hex
        self._nodes: dict[str, int] = {}
        self._flights: dict[str, _Flight] = {}
        self._online: list[int] = []
        self.get_node_ids()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for flight in self._flights.values():
            flight.over.set()
        with suppress(NotRunning):
            self._control.withdraw(self._lane)

    def get_node_ids(self) -> list[int]:
        for site in self._sites():
            self.names[self._nodes.setdefault(site, FIRST_SITE_NODE + len(self._nodes))] = site
        try:
            states = self._control.status().sites
        except NotRunning:
            self._note("The coordinator has stopped. The run goes on when `fedquilt server start` is back.")
        else:
            self._online = [
                n for n, site in self.names.items() if site in states and states[site].state != OFFLINE
            ]
        return self._online

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """A site's earlier request is withdrawn, so that it does no stale work."""
        payloads: dict[int, bytes] = {}
        pushed = []
        for message in list(messages):
            for earlier in self._flights.values():
                if earlier.message.metadata.dst_node_id == message.metadata.dst_node_id:
                    earlier.over.set()
            if id(message.content) not in payloads:
                payloads[id(message.content)] = envelope.to_bytes(message.content)
            pushed.append(uuid.uuid4().hex)
            set_message_id(message, pushed[-1])
            flight = self._flights[pushed[-1]] = _Flight(message)
            threading.Thread(
                target=self._fly, args=(flight, payloads[id(message.content)]), daemon=True
            ).start()
        return pushed

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in message_ids:
            if (flight := self._flights.get(message_id)) and flight.over.is_set():
                del self._flights[message_id]
                if isinstance(flight.outcome, bytes):
                    yield Message(envelope.from_bytes(flight.outcome), reply_to=flight.message)
                else:
                    error = Error(*flight.outcome) if flight.outcome else UNANSWERED
                    yield Message(error, reply_to=flight.message)

    def _fly(self, flight: _Flight, payload: bytes) -> None:
        site, end = (
            self.names[flight.message.metadata.dst_node_id],
            time.monotonic() + flight.message.metadata.ttl,
        )
        most = REPLY_FACTOR * len(payload) + REPLY_ALLOWANCE
        while not flight.over.is_set() and (left := end - time.monotonic()) > 0:
            try:
                flight.outcome = self._control.ask(site, self._lane, payload, left, most)
                break
            except NotRunning:
                flight.over.wait(RETRY_SECONDS)
        flight.over.set()
