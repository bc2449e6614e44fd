"""The time and memory of a step of `paper` CERD and IMDR, beside plain PyTorch and Opacus's hooks.

python benchmarks/steps.py [--device cuda] [--turns 5] [--only WORD]...
"""

import argparse
import itertools
import multiprocessing
import re
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer

import papers
from fedquilt.client import compute, training
from fedquilt.client.data.cohort import TRAIN, Cohort, Roster
from fedquilt.client.policy import Policy
from fedquilt.client.privacy import bounded
from fedquilt.client.privacy.randomness import Secure
from fedquilt.client.workspace import Workspace
from fedquilt.server.optimiser import Optimiser, running_average
from fedquilt.server.private.scaling import declared_scaling
from fedquilt.server.private.training import AVERAGING, BLEND
from fedquilt.shared_models.inputs import Scaling
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Draws
from fedquilt.shared_models.payloads import AskGradient, Gradient
from fedquilt.shared_models.study import parse_study

PATIENTS, MODALITIES, COLUMNS, CLASSES, MISSING = 6400, 4, 64, 3, 0.3
NOISE, STEP_SIZE = 1.0, 1e-4
NETWORKS = ("CERD", "IMDR teacher", "IMDR student")

Turn = Callable[[int], None]  # takes the steps of the turn with this number


@dataclass(frozen=True)
class Case:
    network: str
    batch: int
    private: bool
    device: str = "cpu"
    float32: bool = False  # as on a CPU without bfloat16

    def __str__(self) -> str:
        kind, precision = "Private" if self.private else "Training", ", float32" * self.float32
        return f"{kind} step of {self.network}, batch {self.batch}{precision}"

    @property
    def baseline(self) -> str:
        return "Opacus's hooks" if self.private else "plain PyTorch"

    @property
    def target(self) -> float:
        return 2 if not self.private else 4 if self.batch >= 64 else 3

    @property
    def student(self) -> bool:
        return self.network == "IMDR student"

    @property
    def steps(self) -> int:
        """In a turn. A round of `paper` has 50, and a CPU takes fewer where they are slow."""
        if self.device != "cpu":
            return 10 if self.private else 50
        return max((32 if self.network == "CERD" else 256) // self.batch // (4 if self.private else 1), 1)


@dataclass(frozen=True)
class Row:
    case: Case
    seconds: float  # of a step
    baseline_seconds: float
    megabytes: float | None  # at the peak, above what the imports take
    baseline_megabytes: float | None

    @property
    def ratio(self) -> float:
        return self.baseline_seconds / self.seconds


def synthetic_site(case: Case) -> tuple[Workspace, dict[str, Scaling]]:
    columns = [f"c{column}" for column in range(COLUMNS)]
    study = parse_study(
        {
            "classes": [f"class{label}" for label in range(CLASSES)],
            "modalities": {f"m{modality}": {"columns": columns} for modality in range(MODALITIES)},
            "model": {"name": case.network[:4].lower(), "preset": "paper"},
            "training": {"device": "cpu" if case.device == "cpu" else "gpu"},
        }
        | ({"privacy": {"epsilon": 3}} if case.private else {})
    )
    rng = np.random.default_rng(0)
    present = rng.random((PATIENTS, MODALITIES)) >= [0] + [MISSING] * (MODALITIES - 1)
    values = {
        name: np.where(has[:, None], rng.uniform(-1, 1, (PATIENTS, COLUMNS)), np.nan)
        for name, has in zip(study.modalities, present.T, strict=True)
    }
    ids, labels = np.arange(PATIENTS).astype(str), rng.integers(CLASSES, size=PATIENTS)
    roster = Roster(ids, ids, labels, None, np.full(PATIENTS, TRAIN), np.zeros_like(present))
    network = Network(study, case.device)
    network.load(Network(study).initial_weights(0))
    scalings = {name: declared_scaling(modality) for name, modality in study.modalities.items()}
    return Workspace(study, Policy("site"), Cohort(roster, values, present), network), scalings


def samplings(case: Case, turn: int) -> Iterator[bounded.Sampling]:
    """Keyed by the step, so that both contenders get the same Poisson samples."""
    for step in range(turn * case.steps, (turn + 1) * case.steps):
        yield bounded.Sampling(case.batch / PATIENTS, Secure(step.to_bytes(32)))


def picks(case: Case, turn: int) -> np.ndarray:
    return np.random.default_rng(turn).choice(PATIENTS, (case.steps, case.batch), replace=False)


def fedquilt(case: Case) -> Turn:
    """A site's round of local steps, or else whole private rounds, but for the ledger and the message."""
    site, scalings = synthetic_site(case)
    network, study, averaged = site.network, site.protocol, site.network.weights()
    teacher = averaged if case.student else None
    subjects, components = site.batch(TRAIN, scalings), network.components
    local, central = training.Optimiser(network, study.training), Optimiser(averaged)

    def local_steps(turn: int) -> None:
        draws = Draws(np.random.default_rng(turn))
        with patch.object(compute, "cpu_has_bfloat16", lambda: False) if case.float32 else nullcontext():
            training.train(local, study, subjects, picks(case, turn), network.core_components, draws, teacher)

    def private_steps(turn: int) -> None:
        nonlocal central, averaged
        for drawn in samplings(case, turn):
            exact = bounded.gradient(site, AskGradient(scalings, central.weights, BLEND, teacher), drawn)
            assert isinstance(exact.answer, Gradient)
            changes = {
                name: -STEP_SIZE * drawn.secure.noised(total, NOISE * exact.sensitivity)
                for name, total in exact.answer.sums.items()
            }
            central = central.step(components.join(changes), components.mask(changes), study.federation)
            averaged = running_average(averaged, central.weights, AVERAGING, turn)

    return private_steps if case.private else local_steps


def baseline(case: Case) -> Turn:
    site, scalings = synthetic_site(case)
    subjects = site.batch(TRAIN, scalings)
    torch.manual_seed(0)

    def build(hooks: bool) -> torch.nn.Module:
        kind = papers.Cerd if case.network == "CERD" else papers.Imdr
        return kind([table.shape[1] for table in subjects.values], CLASSES, hooks).to(case.device)

    model, teacher = build(case.private), build(False).eval() if case.student else None
    optimiser = torch.optim.Adam(model.parameters(), STEP_SIZE)
    if case.private:
        model = GradSampleModule(model)
        descent = torch.optim.SGD(model.parameters(), STEP_SIZE, site.protocol.federation.momentum)
        optimiser = DPOptimizer(
            descent, noise_multiplier=NOISE, max_grad_norm=1.0, expected_batch_size=case.batch
        )

    def steps(turn: int) -> None:
        samples = (np.flatnonzero(drawn.patients(PATIENTS)) for drawn in samplings(case, turn))
        for chosen in samples if case.private else picks(case, turn):
            batch = subjects.take(torch.from_numpy(chosen).to(case.device))
            with torch.no_grad():
                taught = (teacher.view(batch.values, batch.present)[:2],) if teacher else ()
            optimiser.zero_grad(set_to_none=True)
            model(batch.values, batch.present, batch.labels, *taught)[1].mean().backward()
            optimiser.step()

    warnings.filterwarnings("ignore", "Full backward hook")
    return steps


def clock(device: str) -> float:
    """This process's CPU time, which other work disturbs least, or the time once the GPU has finished."""
    if device == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def seconds(case: Case, turns: int) -> list[float]:
    """Each contender's mean time for a step. They alternate, after a turn each to warm up."""
    contenders, times = (fedquilt(case), baseline(case)), ([], [])
    for turn in range(turns + 1):
        for contender, taken in zip(contenders, times, strict=True):
            start = clock(case.device)
            contender(turn)
            taken.append(clock(case.device) - start)
    return [statistics.mean(taken[1:]) / case.steps for taken in times]


def peak_megabytes(contender: Callable[[Case], Turn], case: Case) -> float:
    """In a process of its own: the growth of its resident size, or the GPU's allocations."""

    def resident() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    torch.set_num_threads(1)
    before = resident()
    contender(case)(0)
    return (resident() - before if case.device == "cpu" else torch.cuda.max_memory_allocated()) / 2**20


def megabytes(case: Case) -> list[float]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["opacus", "torch._dynamo", "fedquilt.client.site"])
    with context.Pool(1, maxtasksperchild=1) as pool:
        return pool.starmap(peak_megabytes, [(fedquilt, case), (baseline, case)], chunksize=1)


def cases(device: str = "cpu") -> list[Case]:
    kinds = itertools.product((False, True), NETWORKS, (8, 64))
    found = [Case(network, batch, private, device) for private, network, batch in kinds]
    mixed = device == "cpu" and compute.cpu_has_bfloat16()
    return found + [replace(case, float32=True) for case in found if mixed and not case.private]


def rows(chosen: Iterable[Case] | None = None, turns: int = 5, memory: bool = True) -> Iterator[Row]:
    """A row per case, on one thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for case in cases() if chosen is None else chosen:
            yield Row(case, *seconds(case, turns), *(megabytes(case) if memory else (None, None)))
    finally:
        torch.set_num_threads(threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", action="append", default=[], help="Keep the cases whose names hold this.")
    parser.add_argument("--no-memory", dest="memory", action="store_false")
    options = parser.parse_args()
    chosen = [case for case in cases(options.device) if all(word in str(case) for word in options.only)]
    for row in rows(chosen, options.turns, options.memory):
        times = f"{1000 * row.seconds:7.1f} ms against {1000 * row.baseline_seconds:7.1f}"
        memory = f"{row.megabytes:6.0f} MiB against {row.baseline_megabytes:5.0f}" if options.memory else ""
        print(f"{row.case!s:50}{times}{row.ratio:6.2f}× (target {row.case.target}×){memory}", flush=True)


if __name__ == "__main__":
    main()
