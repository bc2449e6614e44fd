"""Sites as `ClientApp`s in the actors of Flower's Ray engine."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import ray
import torch
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedquilt.client.privacy.ledger import Ledger
from fedquilt.client.site import network_builder
from fedquilt.server.grid import RUN_ID, node_context
from fedquilt.shared_models.flower import NO_OUTBOUND_CALLS, ClientApp, Message, adopt_run, client_app_actor
from fedquilt.simulations.cluster import ray_running, shares
from fedquilt.simulations.grid import Recipe, SimulatedGrid
from fedquilt.simulations.ray_tasks import result_of

_log = logging.getLogger(__name__)
_builder = functools.cache(network_builder)
_apps: dict[str, ClientApp] = {}  # in an actor, which lasts for one run


@dataclass(frozen=True)
class HomeLedger:
    """A ledger that stays in the run's folder, on the coordinator's machine, wherever its site runs."""

    path: Path
    home: str  # Ray's id of that machine

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def _call(self, method: str, *arguments: Any, **named: Any) -> Any:
        if ray.get_runtime_context().get_node_id() == self.home:
            return call_ledger(self.path, method, *arguments, **named)
        home = NodeAffinitySchedulingStrategy(self.home, soft=False)
        task = ray.remote(call_ledger).options(num_cpus=0, max_retries=0, scheduling_strategy=home)
        return result_of(task.remote(self.path, method, *arguments, **named))


def call_ledger(path: Path, method: str, *arguments: Any, **named: Any) -> Any:
    return getattr(Ledger(path), method)(*arguments, **named)


@dataclass(frozen=True)
class Hosted:
    """Gives a site's app in its actor. The data crosses once, and the app is kept between rounds."""

    node: int
    recipe: Any  # a reference to it in Ray's store
    threads: int

    def __call__(self) -> ClientApp:
        adopt_run(RUN_ID, self.node)
        if (key := self.recipe.hex()) not in _apps:
            torch.set_num_threads(self.threads)
            recipe = ray.get(self.recipe)
            _apps[key] = recipe.app(_builder(recipe.network))
        return _apps[key]


class RayGrid(SimulatedGrid):
    """Each site stays with one actor. A pull waits for its reply, so no deadline can change a result."""

    def __init__(self, recipes: Mapping[int, Recipe], actors: Sequence[Any], threads: int) -> None:
        super().__init__(recipes)
        home = ray.get_runtime_context().get_node_id()
        self._hosts = {}
        self._running: dict[str, Any] = {}
        for (node, recipe), actor in zip(recipes.items(), itertools.cycle(actors)):
            ledger = cast(Ledger, HomeLedger(recipe.door.ledger.path.resolve(), home))
            stored = ray.put(replace(recipe, door=replace(recipe.door, ledger=ledger)))
            self._hosts[node] = actor, Hosted(node, stored, threads)

    def deliver(self, message_id: str, message: Message) -> None:
        node = message.metadata.dst_node_id
        actor, hosted = self._hosts[node]
        self._running[message_id] = actor.run.remote(hosted, message, str(node), node_context(node))

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in message_ids:
            try:
                _, reply, _ = ray.get(self._running.pop(message_id))
            except RayError as error:
                _log.error("%s", error)
                self.lost = True
                raise
            yield reply


@contextmanager
def ray_grid(recipes: Mapping[int, Recipe], gpu: bool, threads: int) -> Iterator[RayGrid]:
    """A large network's bits depend on its `threads`, so each worker gets as many as it would locally."""
    with ray_running():
        count, each = shares(len(recipes), gpu, threads)
        actors = [
            client_app_actor().options(**each, runtime_env={"env_vars": NO_OUTBOUND_CALLS}).remote()
            for _ in range(count)
        ]
        try:
            yield RayGrid(recipes, actors, threads)
        finally:
            for actor in actors:
                ray.kill(actor)
