"""Running the trials that a folder lacks, side by side, with each model trained once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import joblib

from fedquilt.client.compute import wants_gpu
from fedquilt.reports.progress import Progress
from fedquilt.shared_models.study import Study
from fedquilt.simulations.cluster import check_engine
from fedquilt.simulations.experiments.folder import ExperimentFolder
from fedquilt.simulations.experiments.methods import METHODS, chosen_methods, reference_among
from fedquilt.simulations.experiments.predictions import Predicted
from fedquilt.simulations.experiments.procedures import Trainer
from fedquilt.simulations.experiments.trials import Design, Trial, plan
from fedquilt.simulations.partition import Consortium, load_sites

Job = list[Trial]  # they share their models
Finished = Iterator[tuple[int, list[Predicted]]]  # each job's number and results, in any order


@dataclass(frozen=True)
class Results:
    trials: list[Trial]
    predictions: list[Predicted]
    reference: str


def run_experiment(
    kind: str, study: Study, design: Design, out: Path, resume: bool, progress: Progress, engine: str
) -> Results:
    check_engine(engine)
    folder = ExperimentFolder(out)
    study = folder.as_begun(study, progress)
    reference = reference_among(chosen_methods(design.methods, study), design.reference)
    trials = plan(study, design, progress)
    folder.open(study, trials, resume, {"kind": kind, "reference": reference})
    return Results(trials, _run_trials(trials, folder, progress, engine), reference)


def _run_trials(
    trials: Sequence[Trial], folder: ExperimentFolder, progress: Progress, engine: str
) -> list[Predicted]:
    held = {trial.key: trial for trial in trials if folder.holds(trial)}
    shared: dict[str, Job] = {}
    for trial in {trial.key: trial for trial in trials if trial.key not in held}.values():
        shared.setdefault(trial.training, []).append(trial)
    jobs, most = list(shared.values()), len({trial.key for trial in trials})
    progress.update("runs", len(held), most)
    for number, results in (_on_ray if engine == "ray" else _on_cores)(jobs) if jobs else ():
        for trial, predicted in zip(jobs[number], results, strict=True):
            folder.save(trial, predicted)
            held[trial.key] = trial
        progress.update("runs", len(held), most)
    return [folder.load(held[trial.key]) for trial in trials]


def _on_cores(jobs: Sequence[Job]) -> Finished:
    workers = min(joblib.cpu_count(), len(jobs))
    calls = (joblib.delayed(_run)(number, job) for number, job in enumerate(jobs))
    yield from joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)(calls)


def _on_ray(jobs: Sequence[Job]) -> Finished:
    """Data is read and results are written here, so the cluster's machines need share no folder."""
    from fedquilt.simulations.ray_tasks import spread

    gpu = any(wants_gpu(job[0].study) for job in jobs)
    yield from spread(_predict, ((job[0].seed, list(_read(job))) for job in jobs), len(jobs), gpu)


def _run(number: int, job: Job) -> tuple[int, list[Predicted]]:
    return number, _predict(job[0].seed, _read(job))


def _read(job: Job) -> Iterator[tuple[str, Study, Consortium]]:
    return ((trial.method, trial.study, load_sites(trial.study)) for trial in job)


def _predict(seed: int, tasks: Iterable[tuple[str, Study, Consortium]]) -> list[Predicted]:
    trainer = Trainer(seed)
    return [METHODS[method].procedure(study, consortium, trainer) for method, study, consortium in tasks]
