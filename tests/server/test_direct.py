import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from fedquilt.client.compute import to_batch
from fedquilt.client.data.cohort import TEST
from fedquilt.server.lbfgs import Search
from fedquilt.server.stages.direct import ROUNDS_PER_PASS, Ridge
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.networks.network import Network
from fedquilt.simulations.experiments.procedures import pool
from fedquilt.simulations.partition import load_sites
from support import states, tiny_tables, write_study


def test_lbfgs_solves_several_quadratics_at_once():
    rng = np.random.default_rng(0)
    roots, optimum = rng.standard_normal((3, 5, 8)), rng.standard_normal((3, 5))
    search = Search.at(np.zeros((3, 5)))
    for _ in range(40):
        gradient = np.einsum("pij,pj->pi", roots @ roots.mT, search.trial - optimum)
        search = search.step((gradient * (search.trial - optimum)).sum(1) / 2, gradient, np.ones((3, 5)))
    assert search.best == pytest.approx(optimum, abs=1e-4)


def test_the_federated_ridge_matches_scikit_learn_on_the_pooled_rows(tmp_path):
    classes = ["well", "mild", "ill"]
    settings = {"classes": classes, "model.name": "linear", "training.rounds": ROUNDS_PER_PASS}
    study = write_study(tmp_path, settings, tiny_tables(classes=classes))
    state = [state for state in states(study) if isinstance(state.work, Ridge)][ROUNDS_PER_PASS - 2]
    pooled = pool(study, load_sites(study))
    batch = to_batch(pooled.take(pooled.roster.splits != TEST), study, state.findings.fit.scalings)
    design = torch.cat(list(Network(study).direct.features(batch).values()), dim=1).double().numpy()

    # The last fit holds out nobody. Scaling each feature by its penalty's root makes the penalty 1.
    penalties = state.work.penalty[-1, :, 0]
    fitted = state.work.search.best[-len(penalties) :].reshape(len(penalties), len(classes), -1)
    for weights, penalty in zip(fitted, penalties, strict=True):
        scaled = design / np.sqrt(penalty)
        reference = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=5000).fit(scaled, batch.labels)
        assert softmax(design @ weights.T) == pytest.approx(reference.predict_proba(scaled), abs=0.02)
