"""Running the coordinator's app and the sites' apps together."""

import itertools
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch

from fedquilt.client.compute import devices, wants_gpu
from fedquilt.client.privacy.door import Door
from fedquilt.client.privacy.ledger import Ledger
from fedquilt.client.site import network_builder
from fedquilt.server.app import server_app
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.grid import FIRST_SITE_NODE
from fedquilt.server.state import ServerState
from fedquilt.shared_models.storage import safe_name
from fedquilt.shared_models.study import Study
from fedquilt.simulations.budgets import capped
from fedquilt.simulations.forked import side_by_side
from fedquilt.simulations.grid import LocalGrid, Recipe, SimulatedGrid
from fedquilt.simulations.partition import Consortium

IN_PROCESS = "in process"  # as "local", with no workers: for a caller that watches the sites' objects


def open_doors(
    consortium: Consortium, folder: Path, begun: bool = False, seed: int | None = None
) -> dict[str, Door]:
    """Each site's door, with its ledger in `folder`. Once a run has `begun`, a missing ledger is an error."""
    doors = {}
    for site in consortium.cohorts:
        path = folder / f"{safe_name(site)}.sqlite"
        ledger = Ledger(path) if begun or path.exists() else Ledger.create(path)
        doors[site] = Door(ledger, None if seed is None else f"{seed} {site}")
    return doors


def federate(
    coordinator: Coordinator,
    consortium: Consortium,
    start: ServerState | None = None,
    on_round: Callable[[ServerState], None] | None = None,
    doors: Mapping[str, Door] | None = None,
    engine: str = "local",
) -> ServerState:
    """Take a run to its end on this machine, or on Ray.

    Without `doors`, the ledgers last only as long as the run.
    """
    if doors is None:
        with tempfile.TemporaryDirectory() as scratch:
            doors = open_doors(consortium, Path(scratch))
            return federate(coordinator, consortium, start, on_round, doors, engine)
    state = start or coordinator.first_state()

    def keep(latest: ServerState) -> None:
        nonlocal state
        state = latest
        if on_round:
            on_round(latest)

    study, names = coordinator.study, dict(enumerate(consortium.cohorts, FIRST_SITE_NODE))
    recipes = {
        node: Recipe(
            capped(consortium.policies[name], study), consortium.cohorts[name], doors[name], study.model.name
        )
        for node, name in names.items()
    }
    with _grid(study, recipes, engine) as grid:
        grid.serve(server_app(coordinator, state, names, keep))
    return state


def _grid(study: Study, recipes: Mapping[int, Recipe], engine: str) -> AbstractContextManager[SimulatedGrid]:
    """A site has one thread, unless it trains an encoder: that has work enough for all of them."""
    if engine == "ray":
        from fedquilt.simulations.on_ray import ray_grid

        return ray_grid(recipes, wants_gpu(study), torch.get_num_threads() if study.end_to_end else 1)
    usable = devices(study)
    builders = itertools.cycle([network_builder(study.model.name, place) for place in range(len(usable))])
    apps = {node: recipe.app(next(builders)) for node, recipe in recipes.items()}
    if engine == IN_PROCESS or study.end_to_end or usable[0].type != "cpu":
        return nullcontext(LocalGrid(apps))
    return side_by_side(apps, {node: len(recipe.cohort) for node, recipe in recipes.items()})
