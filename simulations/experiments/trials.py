"""Planning an experiment's trials, running them side by side, and keeping each so that it can resume."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import safetensors.numpy

from fedquilt.client.data.cohort import TEST
from fedquilt.reports.progress import Progress
from fedquilt.shared_models.errors import UserError, suggest
from fedquilt.shared_models.storage import is_occupied, read_json, write_json, write_whole
from fedquilt.shared_models.study import Study, resolved, vary
from fedquilt.simulations.budgets import budget_settings, check_budgets, idle_settings
from fedquilt.simulations.cluster import check_engine
from fedquilt.simulations.experiments.methods import METHODS
from fedquilt.simulations.partition import Consortium, load_sites

FORMAT = 1
RECORD = "experiment.json"
MOST_TRIALS = 100_000
SEEDS_FOR_OWN_SPLIT = 5


@dataclass(frozen=True)
class Tested:
    """The test subjects of one fold, site after site."""

    ids: np.ndarray
    sites: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Trial:
    varied: dict[str, str]  # the value of each varied key, as text
    method: str
    seed: int
    fold: int
    study: Study
    tested: Tested
    key: str  # a hash of all that decides the result


@dataclass(frozen=True)
class Design:
    methods: Sequence[str]
    varied: Mapping[str, Sequence[Any]]
    folds: int | None = None  # None takes the study's
    seeds: int | None = None  # None is one, or five where the cohort has its own split
    epsilons: Sequence[float] = ()  # budgets to cross with the rest; infinity is no privacy

    def __post_init__(self) -> None:
        if self.epsilons and "privacy.epsilon" in self.varied:
            raise UserError("--vary: the sweep sets privacy.epsilon. Give the budgets as --epsilon.")
        for method in self.methods:
            if method not in METHODS:
                raise UserError(f"--methods: there is no method '{method}'. {suggest(method, METHODS)}")
        if not (self.methods and all(self.varied.values())) or any(
            n is not None and n < 1 for n in (self.folds, self.seeds)
        ):
            raise UserError(
                "Give at least one method, one fold, one seed, and one value for each varied key."
            )


def plan(study: Study, design: Design, progress: Progress) -> list[Trial]:
    """Every trial, after reading the data for each, so that bad input is refused before any training.

    One fold is the study's own split. So is any number, where `subjects.csv` marks the test subjects.
    """
    trials: list[Trial] = []
    sources: dict[str, tuple[Tested, str, bool]] = {}

    def source(study: Study) -> tuple[Tested, str, bool]:
        key = study.model_dump_json(exclude={"model", "federation"})
        if key not in sources:
            sources[key] = _read(study, progress)
        return sources[key]

    budgets: Sequence[Any] = design.epsilons or [None]
    for epsilon, *values in itertools.product(budgets, *design.varied.values()):
        settings = dict(zip(design.varied, values, strict=True))
        variant, shown = vary(study, settings), {key: _as_text(value) for key, value in settings.items()}
        if epsilon is not None:
            variant, shown = (
                vary(variant, budget_settings(variant, epsilon)),
                shown | {"epsilon": f"{epsilon:g}"},
            )
        own_split = source(variant)[2]
        folds = 1 if own_split else design.folds or variant.split.folds
        if folds > 1 and any(key.partition(".")[0] == "split" for key in design.varied):
            raise UserError("--vary: the folds already set 'split'. Add --folds 1 to vary it yourself.")
        seeds = design.seeds or (SEEDS_FOR_OWN_SPLIT if own_split else 1)
        if len(trials) + folds * seeds * len(design.methods) > MOST_TRIALS:
            raise UserError(f"That is more than {MOST_TRIALS:,} runs. Use fewer folds, seeds or values.")
        for fold, method in itertools.product(range(folds), dict.fromkeys(design.methods)):
            if not METHODS[method].suits(variant):
                raise UserError(
                    f"--methods: '{method}' needs frozen features, and '{variant.end_to_end[0]}' has "
                    "'frozen: false'. List the methods without it, or freeze the encoder."
                )
            split = {"split": {"folds": folds, "fold": fold}} if folds > 1 else {}
            budget = {} if METHODS[method].private else budget_settings(variant, math.inf)
            final = vary(variant, split | METHODS[method].settings | budget)
            tested, fingerprint, _ = source(final)
            for seed in range(seeds):
                identity = json.dumps([resolved(final) | {"data": fingerprint}, method, seed])
                key = hashlib.sha256(identity.encode()).hexdigest()[:20]
                trials.append(Trial(shown, method, seed, final.split.fold, final, tested, key))
    return trials


def run_trials(
    trials: Sequence[Trial], out: Path, resume: bool, progress: Progress, engine: str = "local"
) -> list[np.ndarray]:
    """Each trial's test probabilities. Those that `out` already holds are not run again."""
    check_engine(engine)
    keys = [trial.key for trial in trials]
    if (out / RECORD).is_file():
        if read_json(out / RECORD, FORMAT)["trials"] != keys and not resume:
            raise UserError(
                f"{out} holds another experiment. Give another --out, or add --resume to reuse the runs "
                "that the two share and replace its tables."
            )
    elif is_occupied(out):
        raise UserError(f"{out} exists, and is not an experiment. Give a new or empty folder as --out.")
    write_json(out / RECORD, {"format": FORMAT, "trials": keys})

    files = {trial.key: out / "trials" / f"{trial.key}.safetensors" for trial in trials}
    waiting = {trial.key: trial for trial in trials if not files[trial.key].is_file()}
    progress.update("runs", len(files) - len(waiting), len(files))
    if pending := list(waiting.values()):
        for done, _ in enumerate((_on_ray if engine == "ray" else _on_cores)(pending, files), 1):
            progress.update("runs", len(files) - len(waiting) + done, len(files))
    return [_load(files[key]) for key in keys]


def _on_cores(trials: Sequence[Trial], files: Mapping[str, Path]) -> Iterator[None]:
    jobs = (joblib.delayed(_run)(t.study, t.method, t.seed, files[t.key]) for t in trials)
    workers = min(joblib.cpu_count(), len(trials))
    yield from joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)(jobs)


def _on_ray(trials: Sequence[Trial], files: Mapping[str, Path]) -> Iterator[None]:
    """Data is read and results are written here, so the cluster's machines need share no folder."""
    from fedquilt.simulations.on_ray import spread

    jobs = ((t.study, load_sites(t.study), t.method, t.seed) for t in trials)
    gpu = any(trial.study.training.device == "auto" for trial in trials)
    for number, probabilities in spread(_predict, jobs, len(trials), gpu):
        _save(files[trials[number].key], probabilities)
        yield None


def _predict(study: Study, consortium: Consortium, method: str, seed: int) -> np.ndarray:
    return METHODS[method].predict(study, consortium, seed)


def _run(study: Study, method: str, seed: int, file: Path) -> None:
    _save(file, _predict(study, load_sites(study), method, seed))


def _save(file: Path, probabilities: np.ndarray) -> None:
    write_whole(file, safetensors.numpy.save({"probabilities": np.ascontiguousarray(probabilities)}))


def _load(file: Path) -> np.ndarray:
    try:
        return safetensors.numpy.load_file(file)["probabilities"]
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"{file} is damaged. Remove it, and its run will be done again.") from error


def _read(study: Study, progress: Progress) -> tuple[Tested, str, bool]:
    try:
        consortium = load_sites(study)
    except UserError as error:
        raise UserError(f"In fold {study.split.fold}: {error}" if study.split.fold else str(error)) from error
    progress.note(*consortium.notes, *idle_settings(study))
    check_budgets(study, consortium.policies.values())
    if consortium.own_split:
        progress.note("subjects.csv marks the test subjects, so that one split is used, with several seeds.")
    rosters = [cohort.roster.take(cohort.roster.splits == TEST) for cohort in consortium.cohorts.values()]
    ids, labels = np.concatenate([r.ids for r in rosters]), np.concatenate([r.labels for r in rosters])
    if not len(ids):
        raise UserError(
            f"Fold {study.split.fold} has no test subject. Use fewer folds, or mark some as 'test'."
        )
    sites = np.repeat(np.array(list(consortium.cohorts), dtype=object), [len(roster) for roster in rosters])
    return Tested(ids, sites, labels), consortium.fingerprint, consortium.own_split


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_as_text(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_text, value)) + "]"
    return "null" if value is None else str(value)
