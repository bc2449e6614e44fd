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
from fedquilt.server.grid import BaseGrid, node_context
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.flower import (
    ClientApp,
    Message,
    set_message_id,
)

WORKER_LOST = (
    "A worker was lost, most often for want of memory. Free some, or run in one process with "
    "OMP_NUM_THREADS=1 and --engine local, and continue with --resume."
)


@dataclass(frozen=True)
class Recipe:
    """All that makes a site, in a form that can go to another process."""

    policy: Policy
    cohort: Cohort
    door: Door
    network: str = ""  # its name in the study, which carries the code of a user's own

    def app(self, builder: Builder) -> ClientApp:
        return client_app(Site(self.policy, self.cohort, builder, self.door))


class SimulatedGrid(BaseGrid):
    """Its nodes are always connected."""

    def __init__(self, nodes: Iterable[int]) -> None:
        super().__init__()
        self._nodes = list(nodes)
        self._ids = map(str, itertools.count())
        self.lost = False

    def get_node_ids(self) -> list[int]:
        """A lost worker ends the run, where a lost hospital would be left out."""
        if self.lost:
            raise UserError(WORKER_LOST)
        return list(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {next(self._ids): message for message in messages}
        for message_id, message in pushed.items():
            set_message_id(message, message_id)
            self.deliver(message_id, message)
        return list(pushed)

    @abstractmethod
    def deliver(self, message_id: str, message: Message) -> None: ...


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
