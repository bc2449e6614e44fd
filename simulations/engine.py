"""Running the coordinator's app and the sites' apps together."""

from collections.abc import Callable

from fedquilt.client.app import client_app
from fedquilt.client.site import Site, network_builder
from fedquilt.server.app import server_app
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.state import ServerState
from fedquilt.simulations.grid import FIRST_SITE_NODE, LocalGrid
from fedquilt.simulations.partition import Consortium


def federate(
    coordinator: Coordinator,
    consortium: Consortium,
    start: ServerState | None = None,
    on_round: Callable[[ServerState], None] | None = None,
) -> ServerState:
    """Take a run to its end on the in-process grid."""
    state = start or coordinator.first_state()

    def keep(latest: ServerState) -> None:
        nonlocal state
        state = latest
        if on_round:
            on_round(latest)

    builder = network_builder()
    names = dict(enumerate(consortium.cohorts, FIRST_SITE_NODE))
    sites = {
        node: Site(consortium.policies[name], consortium.cohorts[name], builder)
        for node, name in names.items()
    }
    grid = LocalGrid({node: client_app(site) for node, site in sites.items()})
    grid.serve(server_app(coordinator, state, names, keep))
    return state
