"""Running the coordinator's app and the sites' apps together."""

import itertools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from fedquilt.client.compute import devices, wants_gpu
from fedquilt.client.privacy.door import Door
from fedquilt.client.privacy.ledger import Ledger
from fedquilt.client.site import network_builder
from fedquilt.server.app import server_app
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.grid import FIRST_SITE_NODE
from fedquilt.server.state import ServerState
from fedquilt.shared_models.storage import safe_name
from fedquilt.simulations.budgets import capped
from fedquilt.simulations.grid import LocalGrid, Recipe
from fedquilt.simulations.partition import Consortium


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
    """Take a run to its end on the in-process grid, or on Ray.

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
    app = server_app(coordinator, state, names, keep)
    if engine == "ray":
        from fedquilt.simulations.on_ray import ray_grid

        with ray_grid(recipes, wants_gpu(study), state.findings.fit.weights.size) as grid:
            grid.serve(app)
    else:
        places = range(len(devices(study)))
        builders = itertools.cycle([network_builder(study.model.name, place) for place in places])
        LocalGrid({node: recipe.app(next(builders)) for node, recipe in recipes.items()}).serve(app)
    return state
