"""A simulation with its sites and data in another process, so that this one's memory is the coordinator's."""

import multiprocessing
import resource
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from fedquilt.client.site import network_builder
from fedquilt.server.app import server_app
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.grid import FIRST_SITE_NODE, RUN_ID
from fedquilt.shared_models.flower import adopt_run
from fedquilt.shared_models.study import load_study
from fedquilt.simulations.engine import open_doors
from fedquilt.simulations.grid import LocalGrid, Recipe
from fedquilt.simulations.partition import load_sites
from measure import KIB_IN_MB


def coordinate(path, settings):
    study, imports = load_study(path, settings), _peak()
    pipe, far_end = multiprocessing.Pipe()
    sites = multiprocessing.get_context("fork").Process(target=_serve, args=(study, far_end), daemon=True)
    sites.start()
    far_end.close()
    names, coordinator = pipe.recv(), Coordinator(study, 0)
    state = coordinator.first_state()
    weights = state.findings.fit.weights.nbytes

    def require_all(state):
        assert not state.history[-1].left_out

    LocalGrid(dict.fromkeys(names, partial(_ask, pipe))).serve(
        server_app(coordinator, state, names, require_all)
    )
    pipe.send(None)
    sites.join()
    return {"Weights, MB": weights / 1e6, "Peak, MB": _peak(), "Above its imports, MB": _peak() - imports}


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * KIB_IN_MB


def _ask(pipe, message, context):
    pipe.send((message, context))
    return pipe.recv()


def _serve(study, pipe):
    consortium, builder = load_sites(study), network_builder()
    names = dict(enumerate(consortium.cohorts, FIRST_SITE_NODE))
    adopt_run(RUN_ID, FIRST_SITE_NODE)
    with TemporaryDirectory() as ledgers:
        doors = open_doors(consortium, Path(ledgers))
        apps = {
            node: Recipe(consortium.policies[name], consortium.cohorts[name], doors[name]).app(builder)
            for node, name in names.items()
        }
        pipe.send(names)
        while asked := pipe.recv():
            message, context = asked
            pipe.send(apps[context.node_id](message, context))
