"""The methods that `compare` knows. Each gives the test subjects' probabilities, site after site."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedquilt.client.data.cohort import TEST, TRAIN, Cohort, Roster
from fedquilt.client.policy import Policy
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import Study, vary
from fedquilt.simulations.engine import federate
from fedquilt.simulations.experiments import baselines
from fedquilt.simulations.partition import Consortium
from fedquilt.simulations.run import test_probabilities

POOL = "all sites pooled"
MOST_POOLED_BATCHES = 4
NO_DIRECT_PATH = {"model.direct": False, "model.stand_in": False}

Predict = Callable[[Study, Consortium, int], np.ndarray]


def federated(study: Study, consortium: Consortium, seed: int) -> np.ndarray:
    state = federate(Coordinator(study, seed), consortium)
    return test_probabilities(Model(study, state.findings.fit), consortium)


def alone(study: Study, consortium: Consortium, seed: int) -> np.ndarray:
    """Each site trains on its own subjects. One with a single class predicts even odds.

    A site that only tests has nothing to be compared with, and its subjects get NaN.
    """
    parts = []
    for site, cohort in consortium.cohorts.items():
        roster = cohort.roster
        odds = 1 / len(study.classes) if study.terms(site).role == "train" else np.nan
        if len(np.unique(roster.labels[(roster.splits == TRAIN) & cohort.present.any(1)])) < 2:
            parts.append(np.full(((roster.splits == TEST).sum(), len(study.classes)), odds))
        else:
            parts.append(federated(study, replace(consortium, cohorts={site: cohort}), seed))
    return np.concatenate(parts)


def pooled(study: Study, consortium: Consortium, seed: int) -> np.ndarray:
    """One site that holds what all may use, with a batch as large as several sites' together."""
    size = study.training.batch_size * min(len(consortium.cohorts), MOST_POOLED_BATCHES)
    policy = Policy(POOL, smallest_group=study.simulation.smallest_group)
    one = replace(consortium, cohorts={POOL: pool(study, consortium)}, policies={POOL: policy})
    return federated(vary(study, {"training.batch_size": size}), one, seed)


def pool(study: Study, consortium: Consortium) -> Cohort:
    cohorts = list(consortium.cohorts.values())
    roster = Roster(
        **{k: np.concatenate([vars(c.roster)[k] for c in cohorts]) for k in vars(cohorts[0].roster)}
    )
    values = {
        name: np.concatenate([c.values.get(name, np.full((len(c), m.width), np.nan)) for c in cohorts])
        for name, m in study.modalities.items()
        if any(name in cohort.values for cohort in cohorts)
    }
    noised = {
        name: np.concatenate([c.noised.get(name, np.full((len(c), table.shape[1]), np.nan)) for c in cohorts])
        for name, table in values.items()
        if any(name in cohort.noised for cohort in cohorts)
    }
    paths = {
        name: np.concatenate([c.paths.get(name, np.full(len(c), None)) for c in cohorts])
        for name in values
        if study.modalities[name].is_image
    }
    present = np.concatenate([cohort.present for cohort in cohorts])
    return Cohort(roster, values, present, noised=noised, paths=paths)


def _on_pool(baseline: Callable[[Study, Cohort, int], np.ndarray]) -> Predict:
    return lambda study, consortium, seed: baseline(study, pool(study, consortium), seed)


@dataclass(frozen=True)
class Method:
    description: str
    predict: Predict = federated
    settings: dict[str, Any] = field(default_factory=dict)  # changes to the study
    by_default: bool = True
    private: bool = True  # False where nothing leaves a site, or all is pooled, so that no budget applies
    trains_encoders: bool = True  # False where it needs an image as a table of frozen features

    def suits(self, study: Study) -> bool:
        return self.trains_encoders or not study.end_to_end


METHODS = {
    "federated": Method("the study as it is"),
    "fedavg": Method("with FedAvg", settings={"federation.aggregation": "fedavg"}),
    "linear": Method(
        "the direct path alone",
        settings={"model.name": "linear", "model.direct": True},
        trains_encoders=False,
    ),
    "network": Method("without the direct path", settings=NO_DIRECT_PATH, by_default=False),
    "mlp": Method("a plain network", settings={"model.name": "mlp", **NO_DIRECT_PATH}, by_default=False),
    "local": Method("each site alone", alone, private=False),
    "pooled": Method("the study on pooled data", pooled, private=False),
    "logistic": Method(
        "pooled logistic regression", _on_pool(baselines.logistic), private=False, trains_encoders=False
    ),
    "boosting": Method(
        "pooled gradient boosting", _on_pool(baselines.boosting), private=False, trains_encoders=False
    ),
}
