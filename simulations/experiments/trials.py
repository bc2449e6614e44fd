"""Planning an experiment's trials: one for each variant, method, fold and seed."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedquilt.reports.progress import Progress
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import Study, resolved, vary
from fedquilt.shared_models.study.own import title_of
from fedquilt.simulations.budgets import budget_settings, check_budgets, idle_settings
from fedquilt.simulations.experiments.methods import METHODS, chosen_methods
from fedquilt.simulations.experiments.predictions import Tested
from fedquilt.simulations.experiments.procedures import federated, fine_tuned, held_out
from fedquilt.simulations.own import check_own
from fedquilt.simulations.partition import load_sites

MOST_TRIALS = 100_000
SEEDS_FOR_OWN_SPLIT = 5
NETWORK_SECTIONS = ("model", "training", "federation")
AT_TEST = ("drop_at_test", "noise_at_test")


@dataclass(frozen=True)
class Trial:
    varied: dict[str, str]  # the value of each varied key, as text
    method: str
    seed: int
    fold: int
    study: Study
    tested: Tested
    key: str  # a hash of all that decides the result, whatever the method is called
    training: str  # a hash that is the same for trials that can share their models
    first_key: str  # its key in a folder of format 1


@dataclass(frozen=True)
class Design:
    methods: Sequence[str]  # or groups of them
    varied: Mapping[str, Sequence[Any]]
    folds: int | None = None  # None takes the study's
    seeds: int | None = None  # None is one, or five where the cohort has its own split
    epsilons: Sequence[float] = ()  # budgets to cross with the rest; infinity is no privacy
    reference: str | None = None  # None is the study as it is, or else the first method

    def __post_init__(self) -> None:
        if self.epsilons and "privacy.epsilon" in self.varied:
            raise UserError("--vary: the sweep sets privacy.epsilon. Give the budgets as --epsilon.")
        if not (self.methods and all(self.varied.values())) or any(
            n is not None and n < 1 for n in (self.folds, self.seeds)
        ):
            raise UserError(
                "Give at least one method, one fold, one seed, and one value for each varied key."
            )
        for key, values in self.varied.items():
            if len(set(map(_as_text, values))) < len(values):
                raise UserError(f"--vary: two values of {key} are written alike. Give each once.")


@dataclass(frozen=True)
class _Source:
    tested: Tested
    fingerprint: str
    own_split: bool
    trainers: int  # how many sites train


def plan(study: Study, design: Design, progress: Progress) -> list[Trial]:
    """Every trial, after reading the data for each, so that bad input is refused before any training.

    One fold is the study's own split. So is any number, where `subjects.csv` marks the test subjects.
    """
    methods = chosen_methods(design.methods, study)
    trials: list[Trial] = []
    sources: dict[str, _Source] = {}

    def source(study: Study) -> _Source:
        key = study.model_dump_json(exclude={"model", "federation"})
        if key not in sources:
            sources[key] = _read(study, progress)
        return sources[key]

    for variant, shown in _variants(study, design):
        own_split = source(variant).own_split
        folds = 1 if own_split else design.folds or variant.split.folds
        if folds > 1 and any(key.partition(".")[0] == "split" for key in design.varied):
            raise UserError("--vary: the folds already set 'split'. Add --folds 1 to vary it yourself.")
        seeds = design.seeds or (SEEDS_FOR_OWN_SPLIT if own_split else 1)
        if len(trials) + folds * seeds * len(methods) > MOST_TRIALS:
            raise UserError(f"That is more than {MOST_TRIALS:,} runs. Use fewer folds, seeds or values.")
        for fold, name in itertools.product(range(folds), methods):
            method = METHODS[name]
            if objection := method.objection(variant):
                raise UserError(f"--methods: '{name}' {objection}")
            if method.procedure is held_out and source(variant).trainers < 2:
                raise UserError(f"--methods: '{name}' needs two sites that train. Leave it out.")
            split = {"split": {"folds": folds, "fold": fold}} if folds > 1 else {}
            budget = {} if method.private else budget_settings(variant, math.inf)
            final = vary(variant, split | method.changes(variant) | budget)
            if method.uses_network and not fold:
                progress.note(*check_own(final))
            trials += _seeded(final, name, shown, source(final), seeds)
    return trials


def _variants(study: Study, design: Design) -> Iterator[tuple[Study, dict[str, str]]]:
    budgets: Sequence[Any] = design.epsilons or [None]
    for epsilon, *values in itertools.product(budgets, *design.varied.values()):
        settings = dict(zip(design.varied, values, strict=True))
        variant, shown = vary(study, settings), {key: _as_text(value) for key, value in settings.items()}
        if epsilon is None:
            yield variant, shown
        else:
            yield vary(variant, budget_settings(variant, epsilon)), shown | {"epsilon": f"{epsilon:g}"}


def _seeded(study: Study, name: str, shown: dict[str, str], source: _Source, seeds: int) -> Iterator[Trial]:
    method, data = METHODS[name], {"data": source.fingerprint}
    whole = {
        key: part for key, part in resolved(study).items() if key != "calibration" or study.calibration.wanted
    }
    used = {key: part for key, part in whole.items() if method.uses_network or key not in NETWORK_SECTIONS}
    trained = used | {"simulation": {k: v for k, v in used["simulation"].items() if k not in AT_TEST}}
    first_step = federated if method.procedure is fine_tuned else method.procedure
    for seed in range(seeds):
        key = _digest(used | data, method.procedure.__name__, seed)
        training, first_key = _digest(trained, first_step.__name__, seed), _digest(whole | data, name, seed)
        yield Trial(shown, name, seed, study.split.fold, study, source.tested, key, training, first_key)


def _digest(*identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]


def _read(study: Study, progress: Progress) -> _Source:
    try:
        consortium = load_sites(study)
    except UserError as error:
        raise UserError(f"In fold {study.split.fold}: {error}" if study.split.fold else str(error)) from error
    progress.note(*consortium.notes, *idle_settings(study))
    check_budgets(study, consortium.policies.values())
    if consortium.own_split:
        progress.note("subjects.csv marks the test subjects, so that one split is used, with several seeds.")
    tested = Tested.of(consortium, study.split.fold)
    if not len(tested.ids):
        raise UserError(
            f"Fold {study.split.fold} has no test subject. Use fewer folds, or mark some as 'test'."
        )
    trainers = sum(study.terms(site).role == "train" for site in consortium.cohorts)
    return _Source(tested, consortium.fingerprint, consortium.own_split, trainers)


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_as_text(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_text, value)) + "]"
    if callable(value):
        return title_of(value)
    return "null" if value is None else str(value)
