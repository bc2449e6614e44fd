"""How well a fitted network's probabilities suit a site's validation subjects."""

import numpy as np

from fedquilt.client.answers.evaluation import outputs
from fedquilt.client.answers.groups import Groups
from fedquilt.client.data.cohort import VALIDATION
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models import calibration
from fedquilt.shared_models.metrics import BINS, positions, softmax
from fedquilt.shared_models.payloads import AskCalibrationSums, AskRisks, CalibrationSums, Risks


def calibration_sums(site: Workspace, question: AskCalibrationSums) -> CalibrationSums:
    batch, logits, _ = outputs(site, question.fit, VALIDATION)
    weights = np.full(len(batch), float(not Groups.of(site, VALIDATION).too_few))
    return calibration.sums(logits, batch.labels.numpy(force=True), weights)


def risks(site: Workspace, question: AskRisks) -> Risks:
    batch, logits, _ = outputs(site, question.fit, VALIDATION)
    bins, labels = positions(softmax(logits)[:, 1], BINS), batch.labels.numpy(force=True)
    groups = Groups.of(site, VALIDATION)
    return Risks(np.array([groups.take(own).smoothed(bins[own], BINS) for own in (labels == 0, labels == 1)]))
