"""A simulation holds all the data, so its figures can be exact, whatever its sites released."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedquilt.client.answers import evaluation
from fedquilt.client.compute import threads_for
from fedquilt.client.data.cohort import SPLITS, TEST
from fedquilt.client.prediction import fitted_network
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.figures import RunFigures
from fedquilt.shared_models.outcomes import Outcomes
from fedquilt.shared_models.payloads import AskScores, Scores
from fedquilt.shared_models.saved_model import Model
from fedquilt.simulations.partition import Consortium


def exact_scores(model: Model, consortium: Consortium) -> dict[str, Scores]:
    """What each site would release with no noise and no smallest group."""
    network, scores = fitted_network(model), {}
    with threads_for(network):
        for site, cohort in consortium.cohorts.items():
            policy = replace(consortium.policies[site], smallest_group=1)
            scores[site] = evaluation.scores(
                Workspace(model.study, policy, cohort, network), AskScores(model.fit)
            )
    return scores


def with_predictions(
    figures: RunFigures, model: Model, consortium: Consortium, subjects: pd.DataFrame
) -> RunFigures:
    """`subjects` has a row for each of the consortium's, site after site, and ends with the probabilities."""
    cohorts, tested = consortium.cohorts.values(), (subjects["split"] == SPLITS[TEST]).to_numpy()
    outcomes = Outcomes(
        model,
        subjects.iloc[tested, -len(figures.classes) :].to_numpy(float),
        np.concatenate([cohort.roster.labels for cohort in cohorts])[tested],
        np.concatenate([cohort.roster.patients for cohort in cohorts])[tested],
        np.concatenate([cohort.present for cohort in cohorts])[tested],
    )
    sites = subjects["site"].to_numpy()[tested]
    return replace(
        figures,
        basis="exact",
        overall=outcomes.performance(),
        sites={site: outcomes.performance(sites == site) for site in consortium.cohorts},
        combinations=outcomes.combinations(),
    )
