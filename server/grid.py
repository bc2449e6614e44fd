"""What the grids of a simulation and of a deployment have in common."""

import time
from collections.abc import Iterable, Iterator

from fedquilt.shared_models.flower import Context, Grid, Message, RecordDict, Run, ServerApp, adopt_run

POLL_SECONDS = 0.01
RUN_ID = 1
COORDINATOR_NODE = 1
FIRST_SITE_NODE = 2


def node_context(node: int) -> Context:
    return Context(run_id=RUN_ID, node_id=node, node_config={}, state=RecordDict(), run_config={})


class BaseGrid(Grid):
    def __init__(self) -> None:
        self._run = Run.create_empty(RUN_ID)
        adopt_run(RUN_ID, COORDINATOR_NODE)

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

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        end = None if timeout is None else time.monotonic() + timeout
        for message_id in self.push_messages(messages):
            while not (replies := list(self.pull_messages([message_id]))):
                if end is not None and time.monotonic() >= end:
                    break
                time.sleep(POLL_SECONDS)
            yield from replies
