"""The coordinator as a Flower `ServerApp`."""

from collections.abc import Callable, Mapping

from fedquilt.server.coordinator import Coordinator
from fedquilt.server.fleet import Fleet
from fedquilt.server.state import ServerState
from fedquilt.shared_models.flower import Context, Grid, ServerApp


def server_app(
    coordinator: Coordinator,
    start: ServerState,
    sites: Mapping[int, str],
    on_round: Callable[[ServerState], None],
) -> ServerApp:
    """An app that takes a run from `start` to its end, and hands over the state after each round."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        for state in coordinator.rounds(start, Fleet(grid, sites)):
            on_round(state)

    return app
