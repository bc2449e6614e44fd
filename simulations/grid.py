"""Flower grids of simulated sites, and the one whose nodes live in this process."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from fedquilt.client.app import client_app
from fedquilt.client.data.cohort import Cohort
from fedquilt.client.policy import Policy
from fedquilt.client.privacy.door import Door
from fedquilt.client.site import Builder, Site
from fedquilt.shared_models.flower import (
    ClientApp,
    Context,
    Grid,
    Message,
    RecordDict,
    Run,
    ServerApp,
    adopt_run,
    set_message_id,
)

RUN_ID = 1
COORDINATOR_NODE = 1
FIRST_SITE_NODE = 2


def node_context(node: int) -> Context:
    return Context(run_id=RUN_ID, node_id=node, node_config={}, state=RecordDict(), run_config={})


@dataclass(frozen=True)
class Recipe:
    """All that makes a site, in a form that can go to another process."""

    policy: Policy
    cohort: Cohort
    door: Door

    def app(self, builder: Builder) -> ClientApp:
        return client_app(Site(self.policy, self.cohort, builder, self.door))


class SimulatedGrid(Grid):
    """Its nodes are always connected."""

    def __init__(self, nodes: Iterable[int]) -> None:
        self._nodes = list(nodes)
        self._run = Run.create_empty(RUN_ID)
        self._ids = map(str, itertools.count())

    def serve(self, app: ServerApp) -> None:
        adopt_run(RUN_ID, COORDINATOR_NODE)
        app(self, node_context(COORDINATOR_NODE))

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {next(self._ids): message for message in messages}
        for message_id, message in pushed.items():
            set_message_id(message, message_id)
            self.deliver(message_id, message)
        return list(pushed)

    @abstractmethod
    def deliver(self, message_id: str, message: Message) -> None: ...

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))


class LocalGrid(SimulatedGrid):
    """Runs a node's app when its reply is pulled, so that only one reply need be in memory at a time."""

    def __init__(self, apps: Mapping[int, ClientApp]) -> None:
        super().__init__(apps)
        self._apps = {node: (app, node_context(node)) for node, app in apps.items()}
        self._waiting: dict[str, Message] = {}

    def deliver(self, message_id: str, message: Message) -> None:
        self._waiting[message_id] = message

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in message_ids:
            message = self._waiting.pop(message_id)
            app, context = self._apps[message.metadata.dst_node_id]
            yield app(message, context)
