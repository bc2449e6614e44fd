"""`server evaluate`: a saved model scored at the sites, over the link."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedquilt.deployment.folders import alone
from fedquilt.deployment.run import linked
from fedquilt.deployment.server_home import ServerHome
from fedquilt.deployment.status import members
from fedquilt.reports.evaluation import Evaluation
from fedquilt.server.conduct import Reporter
from fedquilt.server.evaluation import evaluate_at_sites
from fedquilt.server.fleet import Fleet
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.storage import require_free
from fedquilt.shared_models.study import vary

MAY_SET = ("sites", "federation.deadline")


def evaluate_model(
    home: ServerHome,
    model: Model,
    out: Path,
    progress: Reporter,
    *,
    chosen: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    for key in settings or ():
        if key not in MAY_SET and not key.startswith("sites."):
            raise UserError(f"--set {key}: the model fixes that. Set only 'sites' or 'federation.deadline'.")
    model = replace(model, study=vary(model.study, settings or {}))
    require_free(out)
    sites = members(home, model.study, chosen)
    with linked(home, sites, progress) as grid:
        # Before any site spends a run or its budget on results that could not be saved.
        out.mkdir(parents=True, exist_ok=True)
        with alone(out, f"Another command is using {out}. Give another --out."):
            evaluation = Evaluation(model, evaluate_at_sites(model, Fleet(grid, grid.names)))
            evaluation.save(out)
    progress.note(*evaluation.figures.notes)
    return evaluation
