"""Choosing a simulation's study and folder. All input is read before anything is written."""

import itertools
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedquilt.reports.progress import Progress
from fedquilt.reports.reporting import report_if_possible
from fedquilt.server.run_folder import as_begun, earlier_study, open_run
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import Study, load_study, vary
from fedquilt.simulations.budgets import check_budgets, idle_settings
from fedquilt.simulations.cluster import check_engine
from fedquilt.simulations.own import check_own
from fedquilt.simulations.partition import load_sites
from fedquilt.simulations.run import Run, run_simulation
from fedquilt.simulations.synthetic import write_demo

RUNS = Path("runs")
DEMO_DATA = "synthetic-data"


def launch(
    study: Study | None,
    settings: Mapping[str, Any],
    out: Path | None,
    seed: int | None,
    resume: bool,
    progress: Progress,
    engine: str = "local",
) -> Run:
    """With no study, it is that of the run to resume, or else the demo, with `settings` over it."""
    check_engine(engine)
    demo = study is None
    earlier = earlier_study(out) if demo and out and resume else None
    if demo and out and resume and not earlier:
        raise UserError(f"{out} holds no run to resume. Check --out, or name the study to start one.")
    if earlier and out and earlier.data != (out / DEMO_DATA).resolve():
        study, demo = vary(earlier, settings), False
    elif demo and "data" in settings:
        raise UserError("--set data needs a study. Draft one with: fedquilt init DATA --out study.yaml")
    with tempfile.TemporaryDirectory() as scratch:
        if study is None:
            template = load_study(write_demo(Path(scratch)))
            study = vary(vary(earlier, {"data": scratch}) if earlier else template, settings)
        out = out or _default_folder(study, resume)
        study = as_begun(study, out)
        consortium = load_sites(study)
    progress.note(*consortium.notes, *idle_settings(study))
    check_budgets(study, consortium.policies.values())
    progress.note(*check_own(study, earlier_study(out) if resume else None))
    if demo:
        study = vary(study, {"data": str((out / DEMO_DATA).resolve())})
    folder = open_run(out, study, seed, consortium.fingerprint, resume)
    if demo:
        write_demo(out / DEMO_DATA)
    run = run_simulation(study, consortium, folder, progress, engine)
    report_if_possible(out, progress.note)
    return run


def _default_folder(study: Study, resume: bool) -> Path:
    """The first free `runs/NAME-N` or, to resume, the one before it."""
    name = re.sub(r"[^\w-]+", "-", study.name)[:60]
    free = next(number for number in itertools.count(1) if not (RUNS / f"{name}-{number}").exists())
    if resume and free == 1:
        raise UserError(f"There is no {RUNS / name}-1 to resume. Name the run's folder with --out.")
    return RUNS / f"{name}-{free - resume}"
