"""Running the coordinator's app and the sites' apps together."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from fedquilt.client.app import client_app
from fedquilt.client.privacy.door import Door
from fedquilt.client.privacy.ledger import Ledger
from fedquilt.client.site import Site, network_builder
from fedquilt.server.app import server_app
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.state import ServerState
from fedquilt.shared_models.storage import safe_name
from fedquilt.simulations.budgets import capped
from fedquilt.simulations.grid import FIRST_SITE_NODE, LocalGrid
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
) -> ServerState:
    """Take a run to its end on the in-process grid.

    Without `doors`, the ledgers last only as long as the run.
    """
    if doors is None:
        with tempfile.TemporaryDirectory() as scratch:
            return federate(coordinator, consortium, start, on_round, open_doors(consortium, Path(scratch)))
    state = start or coordinator.first_state()

    def keep(latest: ServerState) -> None:
        nonlocal state
        state = latest
        if on_round:
            on_round(latest)

    builder = network_builder()
    names = dict(enumerate(consortium.cohorts, FIRST_SITE_NODE))
    sites = {
        node: Site(
            capped(consortium.policies[name], coordinator.study),
            consortium.cohorts[name],
            builder,
            doors[name],
        )
        for node, name in names.items()
    }
    grid = LocalGrid({node: client_app(site) for node, site in sites.items()})
    grid.serve(server_app(coordinator, state, names, keep))
    return state
