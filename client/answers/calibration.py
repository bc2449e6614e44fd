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
    """Of the cases alone, since exact counts need no others. None where either class is small."""
    batch, logits, _ = outputs(site, question.fit, VALIDATION)
    bins, cases = positions(softmax(logits)[:, 1], BINS), batch.labels.numpy(force=True) == 1
    groups, histograms = Groups.of(site, VALIDATION), np.zeros((2, BINS), np.int64)
    if not groups.small(np.column_stack([~cases, cases])).any():
        histograms[1] = groups.take(cases).smoothed(bins[cases], BINS)
    return Risks(histograms)
