import numpy as np
import pytest

from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.performance import exact_performance


@pytest.fixture(scope="session")
def performance_of():
    """Makes the performance of a middling model on synthetic subjects."""

    def make(classes, subjects=200, seed=0):
        rng = np.random.default_rng(seed)
        labels = rng.integers(len(classes), size=subjects)
        logits = 1.5 * (rng.standard_normal((subjects, len(classes))) + 1.5 * np.eye(len(classes))[labels])
        return exact_performance(classes, softmax(logits), labels)

    return make
