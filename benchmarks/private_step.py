"""The time and memory of one step of `paper` CERD: private, without privacy, and by Opacus's hooks.

python benchmarks/private_step.py [--steps 10]
"""

import argparse
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer

from fedquilt.client import training
from fedquilt.client.data.cohort import TRAIN, Cohort, Roster
from fedquilt.client.policy import Policy
from fedquilt.client.privacy import bounded
from fedquilt.client.privacy.randomness import Secure
from fedquilt.client.workspace import Workspace
from fedquilt.server.optimiser import Optimiser, running_average
from fedquilt.server.private.survey import declared_scaling
from fedquilt.server.private.training import AVERAGING, BLEND
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Draws, Rows
from fedquilt.shared_models.payloads import AskGradient, Gradient
from fedquilt.shared_models.study import parse_study
from plain import Plain

PATIENTS, RATE, MODALITIES, COLUMNS, MISSING = 640, 0.1, 4, 64, 0.3
NOISE, STEP_SIZE, MEMORY_STEPS = 1.0, 1e-4, 2
STUDY = parse_study(
    {
        "classes": ["a", "b", "c"],
        "modalities": {f"m{m}": {"columns": [f"c{c}" for c in range(COLUMNS)]} for m in range(MODALITIES)},
        "model": {"preset": "paper"},
        "training": {"device": "cpu"},
        "privacy": {"epsilon": 3, "sample_rate": RATE},
    }
)
SCALINGS = {name: declared_scaling(modality) for name, modality in STUDY.modalities.items()}

Step = Callable[[int], None]


def synthetic_site() -> Workspace:
    rng = np.random.default_rng(0)
    present = rng.random((PATIENTS, MODALITIES)) >= [0] + [MISSING] * (MODALITIES - 1)
    values = {
        name: np.where(has[:, None], rng.uniform(-1, 1, (PATIENTS, COLUMNS)), np.nan)
        for name, has in zip(STUDY.modalities, present.T, strict=True)
    }
    ids, labels = np.arange(PATIENTS).astype(str), rng.integers(len(STUDY.classes), size=PATIENTS)
    roster = Roster(ids, ids, labels, None, np.full(PATIENTS, TRAIN), np.zeros_like(present))
    network = Network(STUDY)
    network.initial_weights(0)
    return Workspace(STUDY, Policy("site"), Cohort(roster, values, present), network)


def sampling(number: int) -> bounded.Sampling:
    """Keyed by the step, so that all three ways get the same Poisson sample."""
    return bounded.Sampling(RATE, Secure(number.to_bytes(32)))


def sample(site: Workspace, number: int) -> Batch:
    return site.batch(TRAIN, SCALINGS).take(torch.from_numpy(sampling(number).patients(PATIENTS)))


def private(site: Workspace) -> Step:
    components, averaged = site.network.components, site.network.weights()
    optimiser = Optimiser(averaged)

    def step(number: int) -> None:
        nonlocal optimiser, averaged
        drawn = sampling(number)
        exact = bounded.gradient(site, AskGradient(SCALINGS, optimiser.weights, BLEND), drawn)
        assert isinstance(exact.answer, Gradient)
        changes = {
            name: -STEP_SIZE * drawn.secure.noised(total, NOISE * exact.sensitivity)
            for name, total in exact.answer.sums.items()
        }
        optimiser = optimiser.step(components.join(changes), components.mask(changes), STUDY.federation)
        averaged = running_average(averaged, optimiser.weights, AVERAGING, number)

    return step


def without_privacy(site: Workspace) -> Step:
    network, optimiser = site.network, training.Optimiser(site.network, STUDY.training)

    def step(number: int) -> None:
        batch, draws = sample(site, number), Draws(np.random.default_rng(number))
        network.gradient.zero_()
        network(batch, Rows.of(batch.present, draws), (1, 1)).loss(batch.labels).mean().backward()
        optimiser.step()

    return step


def opacus_hooks(site: Workspace) -> Step:
    module = GradSampleModule(Plain(site.network))
    descent = torch.optim.SGD(module.parameters(), STEP_SIZE, momentum=STUDY.federation.momentum)
    optimiser = DPOptimizer(
        descent, noise_multiplier=NOISE, max_grad_norm=1.0, expected_batch_size=round(PATIENTS * RATE)
    )

    def step(number: int) -> None:
        module(sample(site, number), Draws(np.random.default_rng(number)), (1, 1)).mean().backward()
        optimiser.step()
        optimiser.zero_grad(set_to_none=True)

    return step


WAYS = {"private": private, "without privacy": without_privacy, "Opacus": opacus_hooks}


def peak_megabytes() -> float:
    """From Linux's own record, since `getrusage` starts a child at its parent's peak."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def print_memory(way: str) -> None:
    imported, step = peak_megabytes(), WAYS[way](synthetic_site())
    for number in range(MEMORY_STEPS):
        step(number)
    print(imported, peak_megabytes())


def seconds(steps: int) -> dict[str, float]:
    """The mean CPU time of a step, after one to warm up. The ways take turns."""
    ways, totals = {name: way(synthetic_site()) for name, way in WAYS.items()}, dict.fromkeys(WAYS, 0.0)
    for number in range(steps + 1):
        for name, step in ways.items():
            start = time.process_time()
            step(number)
            totals[name] += (time.process_time() - start) / steps if number else 0
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--memory-of", choices=WAYS, help="Print the peak after imports, and after steps.")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Full backward hook")
    if options.memory_of:
        print_memory(options.memory_of)
        return
    size = np.mean([sampling(number).patients(PATIENTS).sum() for number in range(1, options.steps + 1)])
    print(f"{Network(STUDY).components.size:,} parameters, and a mean batch of {size:.1f}")
    for name, took in seconds(options.steps).items():
        child = subprocess.check_output([sys.executable, __file__, "--memory-of", name], text=True)
        imported, peak = map(float, child.split())
        print(f"{name:16}{took:7.3f} s{peak:7.0f} MiB at peak{peak - imported:7.0f} MiB above the imports")


if __name__ == "__main__":
    main()
