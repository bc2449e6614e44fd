"""`compare` and `sweep` as functions. As in `commands`, heavy libraries are imported late."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from fedquilt.arguments import Code, Settings, as_study, reporting, with_own
from fedquilt.shared_models.errors import UserError

if TYPE_CHECKING:
    from fedquilt.shared_models.study import Study
    from fedquilt.simulations.experiments.comparison import Comparison
    from fedquilt.simulations.experiments.running import Results
    from fedquilt.simulations.experiments.sweep import Sweep

BUDGETS = (0.5, 1.0, 3.0, 8.0, math.inf)
SWEEP_SEEDS = 5


class Options(TypedDict, total=False):
    """What every experiment takes."""

    methods: Sequence[str] | None  # names, or groups of them
    folds: int | None
    seeds: int | None
    settings: Settings | None  # changes to the study, by dotted key
    vary: Mapping[str, Sequence[Any]] | None  # values to run each dotted key at, crossed
    network: Code | None  # your own, as `fedquilt.own` describes it
    aggregation: Code | None  # likewise
    resume: bool  # reuse the folder's runs although the options changed
    engine: str
    progress: bool


def compare(
    study: Study | Path | str, out: Path | str, *, reference: str | None = None, **options: Unpack[Options]
) -> Comparison:
    """Score methods on the same folds, and give each one's difference from `reference` with its interval.

    The options are `methods`, `folds`, `seeds`, `settings`, `vary`, `network`, `aggregation`, `resume`,
    `engine` and `progress`.
    """
    results = _run("compare", study, Path(out), _given(options), reference=reference)

    from fedquilt.simulations.experiments.comparison import compare_trials

    comparison = compare_trials(results.trials, results.predictions, results.reference)
    comparison.save(Path(out))
    _report(Path(out), options)
    return comparison


def sweep(
    study: Study | Path | str,
    out: Path | str,
    *,
    epsilon: Sequence[float] = BUDGETS,
    **options: Unpack[Options],
) -> Sweep:
    """Measure what each privacy budget costs in accuracy. `math.inf` is training without privacy.

    The options are those of `compare`.
    """
    if not (epsilon and all(budget > 0 for budget in epsilon)):
        raise UserError("--epsilon: give budgets above zero, such as 0.5,1,3,8,inf.")
    given = {"methods": ["federated"], "folds": 1, "seeds": SWEEP_SEEDS} | _given(options)
    # The other keys of privacy need a budget beside them. Each run then replaces it with its own.
    keys = [*given.get("settings", ()), *given.get("vary", ())]
    if any(key.startswith("privacy.") or key.endswith(".epsilon") for key in keys):
        given["settings"] = {"privacy.epsilon": 1, **given.get("settings", {})}
    results = _run("sweep", study, Path(out), given, epsilons=sorted(set(epsilon)))

    from fedquilt.simulations.experiments.sweep import sweep_trials

    found = sweep_trials(results.trials, results.predictions)
    found.save(Path(out), results.trials[0].study.name)
    _report(Path(out), options)
    return found


def _report(out: Path, options: Options) -> None:
    from fedquilt.reports.reporting import report_if_possible

    with reporting(options.get("progress", False)) as reporter:
        report_if_possible(out, reporter.note)


def _given(options: Options) -> Any:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument '{unknown[0]}'")
    return {name: value for name, value in options.items() if value is not None}


def _run(kind: str, study: Study | Path | str, out: Path, options: Options, **own: Any) -> Results:
    study = as_study(
        study, with_own(options.get("settings"), options.get("network"), options.get("aggregation"))
    )

    from fedquilt.simulations.experiments.methods import DEFAULT
    from fedquilt.simulations.experiments.running import run_experiment
    from fedquilt.simulations.experiments.trials import Design

    methods = options.get("methods", [DEFAULT])
    names = methods.replace(",", " ").split() if isinstance(methods, str) else methods or ()
    design = Design(names, options.get("vary") or {}, options.get("folds"), options.get("seeds"), **own)
    resume, engine = options.get("resume", False), options.get("engine", "local")
    with reporting(options.get("progress", False)) as reporter:
        return run_experiment(kind, study, design, out, resume, reporter, engine)
