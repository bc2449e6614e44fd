"""The ways to train and test on one fold. Each predicts for the test subjects, site after site."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace

import numpy as np

from fedquilt.client.data.cohort import TEST, TRAIN, Cohort, Roster
from fedquilt.client.policy import Policy
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import Study, vary
from fedquilt.simulations.engine import federate
from fedquilt.simulations.experiments import baselines
from fedquilt.simulations.experiments.fine_tuning import fine_tune
from fedquilt.simulations.experiments.predictions import Predicted
from fedquilt.simulations.partition import Consortium
from fedquilt.simulations.run import test_probabilities

POOL = "all sites pooled"
MOST_POOLED_BATCHES = 4


@dataclass
class Trainer:
    """Trains each set of sites once. So it must be shared only by trials that train alike."""

    seed: int
    _fits: dict[tuple[str, ...], Fit] = field(default_factory=dict)

    def model(self, study: Study, consortium: Consortium) -> Model:
        if (sites := tuple(consortium.cohorts)) not in self._fits:
            self._fits[sites] = federate(Coordinator(study, self.seed), consortium).findings.fit
        return Model(study, self._fits[sites])


Procedure = Callable[[Study, Consortium, Trainer], Predicted]


def federated(study: Study, consortium: Consortium, trainer: Trainer) -> Predicted:
    return predictions(trainer.model(study, consortium), consortium)


def alone(study: Study, consortium: Consortium, trainer: Trainer) -> Predicted:
    """Each site trains on its own subjects. One that only tests has no model, and its subjects get NaN."""
    return _per_site(study, consortium, trainer, lambda site: [site])


def held_out(study: Study, consortium: Consortium, trainer: Trainer) -> Predicted:
    """Each site is tested on a model of the others, which has not even its scaling from that site."""
    return _per_site(study, consortium, trainer, lambda site: [s for s in consortium.cohorts if s != site])


def fine_tuned(study: Study, consortium: Consortium, trainer: Trainer) -> Predicted:
    model = trainer.model(study, consortium)
    return Predicted.joined(
        [
            predictions(fine_tune(model, cohort, trainer.seed), _only(consortium, [site]))
            for site, cohort in consortium.cohorts.items()
        ]
    )


def pooled(study: Study, consortium: Consortium, trainer: Trainer) -> Predicted:
    """One site that holds what all may use, with a batch as large as several sites' together."""
    size = study.training.batch_size * min(len(consortium.cohorts), MOST_POOLED_BATCHES)
    policy = Policy(POOL, smallest_group=study.simulation.smallest_group)
    one = replace(consortium, cohorts={POOL: pool(study, consortium)}, policies={POOL: policy})
    return federated(vary(study, {"training.batch_size": size}), one, trainer)


def on_pool(baseline: baselines.Baseline) -> Procedure:
    def procedure(study: Study, consortium: Consortium, trainer: Trainer) -> Predicted:
        everyone = pool(study, consortium)
        threshold = baselines.threshold(baseline, study, everyone, trainer.seed)
        return Predicted.of(baseline(study, everyone, trainer.seed), threshold)

    procedure.__name__ = baseline.__name__
    return procedure


def predictions(model: Model, consortium: Consortium) -> Predicted:
    return Predicted.of(test_probabilities(model, consortium), model.fit.threshold)


def can_learn(*cohorts: Cohort) -> bool:
    """Whether their training subjects that have some modality are of two classes or more."""
    labels = (c.roster.labels[(c.roster.splits == TRAIN) & c.present.any(1)].tolist() for c in cohorts)
    return len(set().union(*labels)) > 1


def pool(study: Study, consortium: Consortium) -> Cohort:
    cohorts = list(consortium.cohorts.values())
    roster = Roster(
        *(np.concatenate([getattr(c.roster, each.name) for c in cohorts]) for each in fields(Roster))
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


def _per_site(
    study: Study, consortium: Consortium, trainer: Trainer, teachers: Callable[[str], list[str]]
) -> Predicted:
    """A site gets even odds where its teachers have nothing to learn from, and NaN where none may train."""
    parts = []
    for site, cohort in consortium.cohorts.items():
        training = _only(consortium, [s for s in teachers(site) if study.terms(s).role == "train"])
        if can_learn(*training.cohorts.values()):
            parts.append(predictions(trainer.model(study, training), _only(consortium, [site])))
        else:
            odds = 1 / len(study.classes) if training.cohorts else np.nan
            shape = (cohort.roster.splits == TEST).sum(), len(study.classes)
            parts.append(Predicted.of(np.full(shape, odds)))
    return Predicted.joined(parts)


def _only(consortium: Consortium, sites: list[str]) -> Consortium:
    return replace(consortium, cohorts={site: consortium.cohorts[site] for site in sites})
