"""An empirical lower bound on ε, from gradient canaries (Steinke, Nasr and Jagielski, 2023).

A canary is a patient whose gradient is huge, and lies along one parameter. A coin decides whether each is at
its site. Those that are go through the site's own sampling, clipping, noise and ledger. The auditor sees the
replies as the coordinator does, knows all that the real patients added, and guesses the coins.
"""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import optimize, special, stats

from fedquilt.client.privacy import bounded
from fedquilt.client.privacy.clipping import clip_factors
from fedquilt.client.privacy.door import BOUNDED_ANSWERS, Door
from fedquilt.client.privacy.ledger import Account
from fedquilt.client.workspace import Workspace
from fedquilt.reports.progress import Progress
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.packing import Arrays, unpack
from fedquilt.shared_models.payloads import AskGradient, Gradient, Request
from fedquilt.shared_models.privacy.plan import clip_norm, plan_for
from fedquilt.shared_models.storage import require_free, write_json
from fedquilt.shared_models.study import Study
from fedquilt.simulations.budgets import check_budgets
from fedquilt.simulations.engine import IN_PROCESS, federate, open_doors
from fedquilt.simulations.partition import Consortium, load_sites

FORMAT = 1
MOST_CANARIES = 10_000  # per site and run
LEAST_CANARIES = 1_000  # per site: a network with fewer parameters is run again
MOST_RUNS = 20
CANARY_NORM = 100.0  # in clip norms, before clipping
GUESSED_SHARES = (0.02, 0.1, 0.4, 1.0)
DOUBT = 0.05


@dataclass
class Canaries:
    """One site's, in one run."""

    generator: np.random.Generator
    places: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # in the site's flattened reply
    present: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def gradient(self, site: Workspace, question: AskGradient, sampling: bounded.Sampling) -> bounded.Bounded:
        real = bounded.gradient(site, question, sampling)
        assert isinstance(real.answer, Gradient)
        flat, clip = _flatten(real.answer), clip_norm(site.protocol)
        if not len(self.places):
            self.places = self.generator.choice(len(flat), min(len(flat), MOST_CANARIES), replace=False)
            self.present, self.scores = (
                self.generator.random(len(self.places)) < 0.5,
                np.zeros(len(self.places)),
            )
        self.scores -= flat[self.places]
        norm = torch.tensor(CANARY_NORM * clip)
        sampled = self.present & sampling.patients(len(self.places))
        flat[self.places[sampled]] += float(norm * clip_factors(norm, clip))
        names = sorted(real.answer.sums)
        parts = np.split(flat, np.cumsum([len(real.answer.sums[name]) for name in names])[:-1])
        return replace(real, answer=Gradient(dict(zip(names, parts, strict=True))))


@dataclass(frozen=True, kw_only=True)
class WatchedDoor(Door):
    canaries: Canaries

    def release(self, site: Workspace, account: Account, request: Request) -> Arrays:
        reply = super().release(site, account, request)
        if isinstance(request.question, AskGradient):
            self.canaries.scores += _flatten(unpack(Gradient, reply))[self.canaries.places]
        return reply


def run_audit(study: Study, out: Path, progress: Progress) -> pd.DataFrame:
    if study.privacy is None:
        raise UserError(
            "The study claims no privacy, so there is nothing to audit. Add --set privacy.epsilon=3."
        )
    require_free(out)
    consortium = load_sites(study)
    progress.note(*consortium.notes)
    check_budgets(study, consortium.policies.values())

    runs: list[dict[str, Canaries]] = []
    while len(runs) < MOST_RUNS and (
        not runs or len(runs) * min(len(c.places) for c in runs[0].values()) < LEAST_CANARIES
    ):
        runs.append(
            _run_with_canaries(
                study,
                consortium,
                lambda done, most: progress.update("audit", done, most, f"run {len(runs) + 1}"),
            )
        )

    rows, doubt = [], DOUBT / len(runs[0])
    for site in runs[0]:
        plan = plan_for(study, site)
        present = np.concatenate([run[site].present for run in runs])
        scores = np.concatenate([run[site].scores for run in runs])
        bound, ceiling = (lower_bound(seen, present, plan.delta, doubt) for seen in (scores, present * 1.0))
        rows.append(
            {
                "site": site,
                "canaries": len(present),
                "claimed": plan.epsilon,
                "lower_bound": bound,
                "ceiling": ceiling,
                "holds": bound <= plan.epsilon,
            }
        )
    table = pd.DataFrame(rows)
    write_table(table, out / "audit.csv")
    overall = {"claimed": float(table["claimed"].max()), "lower_bound": float(table["lower_bound"].max())}
    summary = {"format": FORMAT, **overall, "holds": bool(table["holds"].all()), "confidence": 1 - DOUBT}
    write_json(out / "audit.json", summary | {"delta": study.privacy.delta, "sites": rows})
    return table


def _run_with_canaries(
    study: Study, consortium: Consortium, on_round: Callable[[int, int], None]
) -> dict[str, Canaries]:
    coordinator = Coordinator(study, seed=0)
    rounds = sum(stage.most_rounds for stage in coordinator.stages)
    canaries = {
        site: Canaries(np.random.default_rng())
        for site in consortium.cohorts
        if study.terms(site).role == "train"
    }
    with tempfile.TemporaryDirectory() as scratch:
        doors = open_doors(consortium, Path(scratch))
        for site, own in canaries.items():
            doors[site] = WatchedDoor(
                doors[site].ledger, answers={**BOUNDED_ANSWERS, AskGradient: own.gradient}, canaries=own
            )
        federate(
            coordinator,
            consortium,
            None,
            lambda state: on_round(len(state.history), rounds),
            doors,
            IN_PROCESS,
        )
    return canaries


def lower_bound(scores: np.ndarray, present: np.ndarray, delta: float, doubt: float) -> float:
    """Guess the highest scores present and the lowest absent, for each of a few shares fixed beforehand."""
    ranked, bounds = present[scores.argsort()], [0.0]
    for share in GUESSED_SHARES:
        each = max(int(share * len(ranked) / 2), 1)
        right = int((~ranked[:each]).sum() + ranked[-each:].sum())

        def excess(epsilon: float, right: int = right, guesses: int = 2 * each) -> float:
            return _chance_of(right, guesses, len(ranked), epsilon, delta) - doubt / len(GUESSED_SHARES)

        if excess(0.0) < 0:
            bounds.append(optimize.brentq(excess, 0.0, math.log(len(ranked)) + 10, xtol=1e-3))
    return max(bounds)


def _chance_of(right: int, guesses: int, canaries: int, epsilon: float, delta: float) -> float:
    """At most how likely so many right guesses are under (ε, δ)-differential privacy."""
    at_least = stats.binom.sf(right - 1 - np.arange(right + 1), guesses, special.expit(epsilon))
    slack = ((at_least[1:] - at_least[0]) / np.arange(1, right + 1)).max(initial=0)
    return float(at_least[0] + 2 * canaries * delta * slack)


def _flatten(gradient: Gradient) -> np.ndarray:
    return np.concatenate([gradient.sums[name] for name in sorted(gradient.sums)])
