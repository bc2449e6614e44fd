"""`server check`: whether each site would take part in a study."""

import uuid
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedquilt.deployment.control import Control
from fedquilt.deployment.grid import LinkGrid
from fedquilt.deployment.server_home import ServerHome
from fedquilt.deployment.status import members, settled_status
from fedquilt.server.conduct import Reporter
from fedquilt.server.fleet import Call, Fleet
from fedquilt.server.forms import Slot
from fedquilt.shared_models.payloads import AskReadiness, Readiness, Request
from fedquilt.shared_models.study import Study


def check_sites(
    home: ServerHome, study: Study, chosen: Sequence[str] | None, progress: Reporter
) -> pd.DataFrame:
    """Each site's answer on whether it would take part. It spends none of its runs or its budget."""
    sites, names = members(home, study, chosen), np.array(list(study.modalities), dtype=object)
    form = {
        "modalities": Slot((len(names),), "|b1"),
        "unbounded": Slot((), "|b1"),
        "epsilon_left": Slot((), "<f8"),
        **dict.fromkeys(["runs_left", "days_left"], Slot((), "<i8")),
    }
    request = Request(AskReadiness(), study.protocol_json(), 0, 0, uuid.uuid4().hex)
    with Control(home.path) as control, LinkGrid(control, sites, progress.note) as grid:
        status = settled_status(home, control, sites())
        call = Call(request, Readiness, lambda site: form, sites(), study.federation.deadline, by_site=True)
        found = Fleet(grid, grid.names).gather(call, lambda heard: True)
    rows = []
    for site in call.sites:
        row: dict[str, object] = {
            "site": site,
            "version": site in status.sites and status.sites[site].version,
        }
        if ready := found.by_site.get(site):
            row |= {
                "ready": "yes",
                "runs left": ready.runs_left,
                "days left": ready.days_left,
                "epsilon left": f"{ready.epsilon_left:g}{' (has run without privacy)' * ready.unbounded}",
                "modalities": ", ".join(names[ready.modalities]),
            }
        rows.append({"ready": f"no: {found.left_out.get(site)}"} | row)
    columns = ["site", "version", "ready", "runs left", "days left", "epsilon left", "modalities"]
    return pd.DataFrame(rows, columns=columns, dtype=object)
