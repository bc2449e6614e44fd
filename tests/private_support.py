"""Private studies, sites and requests for the tests, all in memory but for the ledger."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from fedquilt.client.data.cohort import TRAIN, Cohort, Roster
from fedquilt.client.policy import Policy
from fedquilt.client.privacy.door import Door
from fedquilt.client.privacy.ledger import Ledger
from fedquilt.client.site import Site, network_builder
from fedquilt.server.private.scaling import FIRST_EDGES, declared_scaling
from fedquilt.server.private.training import BLEND
from fedquilt.shared_models import payloads
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.networks.rows import Draws
from support import NETWORKS, random_network, tiny_study

PHOTO = {"kind": "image", "stage": 1, "training_noise": 0.1}
# With dropout and bins on, so that every random draw and every layer takes part.
PRIVATE_NETWORKS = {
    name: settings | {"model.dropout": 0.2, "model.bins": 4}
    for name, settings in (NETWORKS | {"images": {"model.name": "imdr", "modalities.photo": PHOTO}}).items()
}
LINEAR = {"model.name": "linear"}


def private_study(settings=None):
    return tiny_study({"privacy.epsilon": 3} | (settings or {}))


class TiedDraws(Draws):
    """A subject gets the same numbers wherever it stands in a batch, and whoever else is there."""

    def __init__(self, subjects=()):
        self.start(subjects)

    def start(self, subjects):
        self._own = [Draws(np.random.default_rng(int(subject))) for subject in subjects]

    def bytes(self, shape):
        return torch.stack([own.bytes(shape[1:]) for own in self._own])

    def normal(self, shape):
        return torch.stack([own.normal(shape[1:]) for own in self._own])


def random_cohort(study, rows_per_patient, split=TRAIN, seed=0):
    """Subjects and patients are named by their numbers. Everybody has the first modality."""
    rng, patients = np.random.default_rng(seed), np.repeat(np.arange(len(rows_per_patient)), rows_per_patient)
    count = len(patients)
    present = (rng.random((count, len(study.modalities))) < 0.7) | (np.arange(len(study.modalities)) == 0)
    values = {}
    for (name, modality), has in zip(study.modalities.items(), present.T, strict=True):
        cells = [rng.integers(n, size=count) if n else rng.standard_normal(count) for n in modality.levels]
        values[name] = np.where(has[:, None], np.transpose(cells), np.nan)
    noised = {name: values[name] + 0.5 for name, m in study.modalities.items() if m.training_noise}
    ids, labels = np.arange(count).astype(str), rng.integers(len(study.classes), size=count)
    roster = Roster(ids, patients.astype(str), labels, None, np.full(count, split), np.zeros_like(present))
    return Cohort(roster, values, present, noised=noised)


def questions(study):
    """One of each kind that a private study asks, by a short name."""
    scalings = {name: declared_scaling(modality) for name, modality in study.modalities.items()}
    weights, teacher = (random_network(study, seed).weights().astype(np.float32) for seed in (0, 1))
    edges = {
        name: np.tile(FIRST_EDGES, (sum(not (c.levels or c.range) for c in modality.columns.values()), 1))
        for name, modality in study.modalities.items()
    }
    classes, modalities = np.zeros(len(study.classes)), len(study.modalities)
    fit = Fit(scalings, weights, BLEND, classes, classes, np.zeros((modalities, 2)), np.eye(modalities))
    return {
        "classes": payloads.AskClassCounts(),
        "columns": payloads.AskColumnCounts(edges),
        "gradient": payloads.AskGradient(
            scalings, weights, BLEND, teacher if study.model.stages > 1 else None
        ),
        "scores": payloads.AskScores(fit),
        "calibration": payloads.AskCalibrationSums(fit),
        "risks": payloads.AskRisks(fit),
    }


def open_site(study, ledger, cohort=None, **policy):
    """A site on the ledger at this path, which is made if it is not there."""
    door = Door(Ledger(ledger) if ledger.exists() else Ledger.create(ledger))
    cohort = random_cohort(study, [1] * 20) if cohort is None else cohort
    return Site(Policy("north", **policy), cohort, network_builder(), door)


def request(study, question, number=1, run="run", **changes):
    question = questions(study)[question] if isinstance(question, str) else question
    return payloads.Request(
        replace(question, **changes) if changes else question, study.protocol_json(), number, 0, run
    )


def charges(ledger):
    """Each charge in a ledger's file: the release, whose patients, the noise and the sampling rate."""
    with closing(sqlite3.connect(ledger)) as database:
        return database.execute("SELECT release, patients, noise, rate FROM charges ORDER BY id").fetchall()


def flat(arrays):
    return np.concatenate([np.zeros(0), *(np.ravel(arrays[name]) for name in sorted(arrays))])


def independent_epsilon(mechanisms, delta, interval=1e-3):
    """By Google's privacy loss distributions, which share no code with Opacus."""
    import dp_accounting

    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=interval)
    for each in mechanisms:
        gaussian = dp_accounting.GaussianDpEvent(each.noise)
        accountant.compose(dp_accounting.PoissonSampledDpEvent(each.rate, gaussian), each.count)
    return accountant.get_epsilon(delta)
