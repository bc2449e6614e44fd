"""A saved model's predictions and evidence for new subjects."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch

from fedquilt.client.compute import choose_device, threads_for, to_batch
from fedquilt.client.data.cohort import Cohort
from fedquilt.client.inference import infer
from fedquilt.shared_models.errors import listing
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.metrics import decide, softmax
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study.document import EVIDENCE_SOURCES

SUBJECTS_AT_ONCE = 8_192
MOST_THREADS = 4


@dataclass(frozen=True)
class Prediction:
    model: Model
    ids: np.ndarray
    logits: np.ndarray  # [subjects, classes]
    contributions: np.ndarray  # [subjects, modalities, classes], centred, and zero where there is no row
    measured: np.ndarray  # bool [subjects, modalities]
    reconstructed: np.ndarray  # bool [subjects, modalities]
    notes: tuple[str, ...]

    def batches(self) -> Iterator[Self]:
        """A part at a time, so that a large table need never be whole in memory."""
        arrays = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        for part in _batches(len(self.ids)):
            yield replace(self, **{name: each[part] for name, each in arrays.items()})  # type: ignore[arg-type]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per subject: `subject_id`, `prediction` and `p_<class>`."""
        classes, probabilities = self.model.study.classes, softmax(self.logits)
        chosen = np.array(classes, dtype=object)[decide(probabilities, self.model.fit.threshold)]
        columns = {f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
        return pd.DataFrame({"subject_id": self.ids, "prediction": chosen, **columns})

    @cached_property
    def evidence(self) -> pd.DataFrame:
        """A row per subject, source and class. A subject's rows of one class sum to its logit."""
        study = self.model.study
        baseline = np.broadcast_to(self.model.fit.baseline, self.logits.shape)
        shared = self.logits - baseline - self.contributions.sum(1)
        values = np.concatenate([self.contributions, shared[:, None], baseline[:, None]], axis=1)
        always = ((0, 0), (0, len(EVIDENCE_SOURCES)))
        status = np.pad(self.measured + 2 * self.reconstructed, always, constant_values=3)
        subject, source, label = np.broadcast_to(status[..., None], values.shape).nonzero()
        return pd.DataFrame(
            {
                "subject_id": self.ids[subject],
                "source": np.array([*study.modalities, *EVIDENCE_SOURCES], dtype=object)[source],
                "status": np.array(["measured", "reconstructed", ""], dtype=object)[
                    status[subject, source] - 1
                ],
                "class": np.array(study.classes, dtype=object)[label],
                "logit": values[subject, source, label],
            }
        )


def fitted_network(model: Model) -> Network:
    network = Network(model.study, choose_device(model.study))
    network.require_fit(model.fit.weights)
    network.load(model.fit.weights)
    return network


class Predictor:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.network = fitted_network(model)

    def predict(self, cohort: Cohort) -> Prediction:
        study, fit, network = self._model.study, self._model.fit, self.network
        trained = np.array([name in fit.scalings for name in study.modalities])
        measured = cohort.present & trained
        logits = np.empty((len(cohort), len(study.classes)))
        evidence = np.empty((*measured.shape, len(study.classes)))

        def fill(part: slice) -> None:
            batch = to_batch(cohort.take(part), study, fit.scalings)
            logits[part], evidence[part] = infer(network, study, fit, batch)

        # The threads that a small network cannot use each take a batch of their own.
        threads = min(torch.get_num_threads(), MOST_THREADS if network.reentrant else 1)
        with threads_for(network), ThreadPoolExecutor(max(threads // torch.get_num_threads(), 1)) as pool:
            list(pool.map(fill, _batches(len(cohort))))

        reconstructed = attribute(network, fit, measured, cohort.roster.withheld, evidence)
        notes = _notes(cohort, np.array(list(study.modalities), object), trained, fit.offsets is not None)
        return Prediction(self._model, cohort.roster.ids, logits, evidence, measured, reconstructed, notes)


def _batches(subjects: int) -> list[slice]:
    return [slice(start, start + SUBJECTS_AT_ONCE) for start in range(0, subjects, SUBJECTS_AT_ONCE)]


def reconstructible(network: Network, fit: Fit, measured: np.ndarray) -> np.ndarray:
    """bool [subjects, modalities]: the missing ones whose evidence the network can infer from the rest."""
    generates = network.core is not None and network.core.reconstructs
    return generates & (measured @ fit.together > 0) & ~measured


def attribute(
    network: Network, fit: Fit, measured: np.ndarray, withheld: np.ndarray, evidence: np.ndarray
) -> np.ndarray:
    """Turn `evidence` into contributions, in place, and give which modalities are reconstructed.

    What the network holds for a modality that is withheld, or was never learned from these, is `shared`.
    """
    reconstructed = reconstructible(network, fit, measured) & ~withheld
    evidence -= fit.centres
    evidence *= (measured | reconstructed)[..., None]
    return reconstructed


def _notes(cohort: Cohort, names: np.ndarray, trained: np.ndarray, neutral: bool) -> tuple[str, ...]:
    withheld = (
        "Withheld for some subjects, so predicted from their other modalities"
        if neutral
        else "Withheld for some subjects. This older model takes that as not measured, which can shift their "
        "risk, so train it again"
    )
    found = {
        "No modality to use, so predicted by the class shares in training": cohort.roster.ids[
            ~(cohort.present & trained).any(1)
        ],
        "No site trained on this, so the model ignores it": names[cohort.present.any(0) & ~trained],
        withheld: names[cohort.roster.withheld.any(0)],
    }
    return tuple(f"{what}: {listing(which)}." for what, which in found.items() if len(which))
