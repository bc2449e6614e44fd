"""A study trained on pooled data, with no Flower, message, aggregation, smallest group or checkpoint.

    python benchmarks/pooled.py STUDY [KEY=VALUE...]     # one study, in CPU seconds

Both sides go from the files to a saved model and its test predictions, with their imports done and no page.
The pooled run asks each stage's questions of one table of all subjects, so its direct path takes as many
gradients. Its core trains in a plain loop, for as many rounds as the simulation's, and is validated as often:

- `same` takes a step for each step of each site, on a batch of that site's subjects.
- `joined` takes one step where the sites take one each, on a batch as large as theirs together.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from fedquilt.client.compute import in_chunks, mixes_precision, threads_for
from fedquilt.client.data.cohort import TEST, TRAIN, VALIDATION
from fedquilt.client.policy import Policy
from fedquilt.client.site import ANSWERS
from fedquilt.client.training import Optimiser, pick_batches
from fedquilt.client.workspace import Workspace
from fedquilt.reports.progress import Progress
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.fleet import Replies
from fedquilt.server.run_folder import open_run
from fedquilt.server.stages.training import TrainingStage
from fedquilt.shared_models.metrics import metrics, tally
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Draws, Rows
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import load_study, parse_setting, vary
from fedquilt.simulations.experiments.procedures import pool
from fedquilt.simulations.partition import load_sites
from fedquilt.simulations.run import run_simulation, test_probabilities
from harness import CLOCKS

POOL = Policy("pool", smallest_group=1)


class Laps(Progress):
    """Adds the time since the last update to the stage that makes the next."""

    def __init__(self, clock):
        super().__init__(False)
        self.seconds, self._clock, self._last = {}, clock, clock()

    def update(self, name, done, most, remark=""):
        before, self._last = self._last, self._clock()
        self.seconds[name] = self.seconds.get(name, 0) + self._last - before


def compare(path, settings, out, clock):
    study, out, clock = load_study(path, settings), Path(out), CLOCKS[clock]
    simulation(vary(study, {"training.rounds": 1, "training.local_steps": 1}), out / "imports", clock)
    ours = simulation(study, out / "simulation", clock)
    pools = {
        way: pooled(study, ours["rounds"], way == "joined", out / way, clock) for way in ("same", "joined")
    }
    return {"simulation": ours, **pools}


def simulation(study, out, clock):
    start, laps = clock(), Laps(clock)
    consortium = load_sites(study)
    run = run_simulation(study, consortium, open_run(out, study, 0, consortium.fingerprint, False), laps)
    rounds = int((run.history["stage"] == TrainingStage.name).sum()) - 1  # the last only validates
    seconds, core = clock() - start, laps.seconds[TrainingStage.name]
    return {"seconds": seconds, "core": core, "rounds": rounds, "auc": run.metrics["test"]["auc"]}


def pooled(study, rounds, joined, out, clock):
    start, consortium, coordinator = clock(), load_sites(study), Coordinator(study, 0)
    network, findings = Network(study), coordinator.first_state().findings
    everyone = Workspace(study, POOL, pool(study, consortium), network)
    with threads_for(network):
        for stage in coordinator.stages[1:]:  # the first agrees on terms
            if not isinstance(stage, TrainingStage):
                findings = _answered(stage, findings, everyone)
                continue
            begun, fit = clock(), findings.fit
            sites = [Workspace(study, POOL, cohort, network) for cohort in consortium.cohorts.values()]
            sizes = [min(len(site.subjects(TRAIN)), study.training.batch_size) for site in sites]
            sources = [(everyone, sum(sizes))] if joined else list(zip(sites, sizes, strict=True))
            findings = findings.with_fit(weights=_descend(everyone, sources, fit, rounds))
            core = clock() - begun
    model = Model(study, findings.fit)
    model.save(out)
    labels = np.concatenate([c.roster.labels[c.roster.splits == TEST] for c in consortium.cohorts.values()])
    auc = metrics(tally(test_probabilities(model, consortium), labels))["auc"]
    steps = rounds * study.training.local_steps * len(sources)
    return {"seconds": clock() - start, "core": core, "steps": steps, "auc": auc}


def _answered(stage, findings, everyone):
    work = stage.begin(findings)
    while work is not None:
        question = stage.ask(findings, work)
        answer = ANSWERS[type(question)](everyone, question)
        outcome = stage.advance(findings, work, Replies(answer, {POOL.site: answer}, {}))
        findings, work = outcome.findings, outcome.work
    return findings


def _descend(everyone, sources, fit, rounds):
    """Adam on each source's batches in turn. Gives the weights with the least validation loss."""
    network, study, generator = everyone.network, everyone.protocol, np.random.default_rng(0)
    network.load(fit.weights)
    optimiser = Optimiser(network, study.training.model_copy(update={"optimiser": "adam"}))
    tables = [(site.batch(TRAIN, fit.scalings), size) for site, size in sources if size]
    if study.model.stand_in:
        tables = [(replace(table, direct_worth=network.direct.worth(table)), size) for table, size in tables]
    validation, draws = everyone.batch(VALIDATION, fit.scalings), Draws(generator)
    least, best, mixed = np.inf, fit.weights, mixes_precision(network, study)
    for _ in range(rounds):
        for table, size in tables:
            for picks in pick_batches(table.present, size, study.training.local_steps, False, generator):
                batch = table.take(torch.from_numpy(picks))
                rows = replace(Rows.of(batch.present, draws), mixed=mixed)
                loss = network.through_core(batch, rows).loss(batch.labels).mean()
                network.gradient.zero_()
                loss.backward()
                optimiser.step()
        if (held_out := _loss(network, study, validation)) < least:
            least, best = held_out, network.weights()
    direct = network.components.mask(network.components.slices.keys() - set(network.core_components))
    return np.where(direct, fit.weights, best)  # weight decay has worn the direct path


@torch.inference_mode()
def _loss(network, study, subjects):
    parts = ((network.through_core(b, Rows.of(b.present)), b.labels) for b in in_chunks(subjects, study))
    return sum(float(functional.cross_entropy(out.logits, labels, reduction="sum")) for out, labels in parts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for way, run in compare(sys.argv[1], dict(map(parse_setting, sys.argv[2:])), scratch, "cpu").items():
            print(way, {name: round(figure, 3) for name, figure in run.items()})
