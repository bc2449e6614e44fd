"""`server run`: the coordinator's side of a study, over the link."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedquilt.deployment.control import Control, Status
from fedquilt.deployment.folders import alone
from fedquilt.deployment.grid import LinkGrid
from fedquilt.deployment.server_home import ServerHome
from fedquilt.deployment.status import members, settled_status
from fedquilt.deployment.versions import mismatch
from fedquilt.reports.reporting import report_if_possible
from fedquilt.server.app import server_app
from fedquilt.server.conduct import Reporter, Result, keeper, result_of
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.fleet import Call, Fleet, NoQuorum, reasons
from fedquilt.server.run_folder import CHECKPOINT, RECORD, STUDY, as_begun, earlier_study, open_run
from fedquilt.server.state import ServerState
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.folders import CHOSEN_SITES, NO_DATA
from fedquilt.shared_models.payloads import AskToKeep, Request
from fedquilt.shared_models.storage import read_json, write_json
from fedquilt.shared_models.study import Study

FORMAT = 1


@dataclass(frozen=True)
class _Kept:
    pass


def run_study(
    home: ServerHome,
    study: Study,
    out: Path,
    progress: Reporter,
    *,
    chosen: Sequence[str] | None = None,
    seed: int | None = None,
    resume: bool = False,
) -> Result:
    """`seed` draws the first weights and the batches. It has no part in any site's noise."""
    if resume and not earlier_study(out):
        raise UserError(f"{out} holds no run to resume. Check --out, or leave out --resume to start one.")
    if study.simulation != type(study.simulation)():
        progress.note("'simulation' has no effect between machines, where each site has its own policy.")
    if resume and chosen is None and (out / CHOSEN_SITES).is_file():
        chosen = [site for site in read_json(out / CHOSEN_SITES, FORMAT)["sites"] if site in home.enrolled()]
    study = as_begun(study, out)
    sites = members(home, study, chosen)
    with linked(home, sites, progress) as grid:
        folder = open_run(out, study, seed, NO_DATA, resume)
        with (
            alone(out, f"Another `server run` is using {out}. Wait for it, or stop it."),
            _unmade_if_refused(out),
        ):
            if chosen is not None:
                write_json(out / CHOSEN_SITES, {"format": FORMAT, "sites": list(chosen)})
            coordinator = Coordinator(study, folder.seed or 0, folder.name)
            state, keep = folder.start(coordinator), keeper(coordinator, folder, progress)
            online = [grid.names[node] for node in grid.get_node_ids()]
            if absent := [site for site in sites() if site not in online]:
                progress.note(f"Not connected yet: {', '.join(absent)}. A site joins when it dials in.")

            def on_round(latest: ServerState) -> None:
                nonlocal state
                state = latest
                keep(latest)

            grid.serve(server_app(coordinator, state, grid.names, on_round))
            result = result_of(study, state, out, seeded=False)
            result.save()
            report_if_possible(out, progress.note)
            _hand_out(Fleet(grid, grid.names), coordinator, state, progress)
    return result


@contextmanager
def linked(home: ServerHome, sites: Callable[[], list[str]], progress: Reporter) -> Iterator[LinkGrid]:
    """The grid of these sites, if all run the coordinator's version."""
    with Control(home.path) as control, LinkGrid(control, sites, progress.note) as grid:
        _require_one_version(settled_status(home, control, sites()), sites())
        yield grid


def _require_one_version(status: Status, sites: Sequence[str]) -> None:
    differing = {
        name: reason
        for name, each in status.sites.items()
        if name in sites and (reason := mismatch(each.version, status.version))
    }
    if differing:
        raise UserError(
            f"The run has not begun ({reasons(differing)}). "
            "Install one release everywhere, or name the other sites with --sites."
        )


@contextmanager
def _unmade_if_refused(out: Path) -> Iterator[None]:
    """A run refused in round 1 cost no site anything, so its folder is left free for another try."""
    try:
        yield
    except UserError as error:
        if not isinstance(error, NoQuorum) and not (out / CHECKPOINT).exists():
            for name in RECORD, STUDY, CHOSEN_SITES:
                (out / name).unlink(missing_ok=True)
        raise


def _hand_out(fleet: Fleet, coordinator: Coordinator, state: ServerState, progress: Reporter) -> None:
    study, findings = coordinator.study, state.findings
    question = AskToKeep(findings.fit, findings.terms)
    request = Request(question, study.protocol_json(), len(state.history), coordinator.seed, coordinator.run)
    sites = [site for site in fleet.sites() if site in findings.terms]
    call = Call(request, _Kept, lambda site: {}, sites, study.federation.deadline)
    if missed := fleet.gather(call, lambda heard: True).left_out:
        progress.note(f"Not every site has the model ({reasons(missed)}). --resume hands it out again.")
