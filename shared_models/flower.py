"""The one place that imports Flower, after turning its outbound calls off."""

import os
from typing import Any

NO_OUTBOUND_CALLS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
os.environ.update(NO_OUTBOUND_CALLS)

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = [
    "Array",
    "ArrayRecord",
    "ClientApp",
    "ConfigRecord",
    "Context",
    "Error",
    "Grid",
    "Message",
    "MessageType",
    "RecordDict",
    "Run",
    "ServerApp",
    "adopt_run",
    "client_app_actor",
    "set_message_id",
]


def adopt_run(run_id: int, node_id: int) -> None:
    """Set the identity without which `Message` cannot be built. Flower's own runtimes do this privately."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, node_id, 0


def set_message_id(message: Message, message_id: str) -> None:
    """Name a message, as a SuperLink would. Flower has no public way."""
    message.metadata.__dict__["_message_id"] = message_id


def client_app_actor() -> Any:
    """The Ray actor in which Flower's simulation engine runs a `ClientApp`. It needs the ray extra."""
    from flwr.simulation.ray_transport.ray_actor import ClientAppActor

    return ClientAppActor
