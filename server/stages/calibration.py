"""Calibrating the probabilities, and fitting a threshold, on the validation subjects."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedquilt.server.fleet import Replies
from fedquilt.server.private.weighting import mechanisms
from fedquilt.server.stages.direct import with_direct
from fedquilt.server.stages.stage import OneRound, Outcome, Stage
from fedquilt.server.state import Findings
from fedquilt.shared_models import calibration
from fedquilt.shared_models.fit import Calibration, Fit
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.payloads import AskCalibrationSums, AskRisks, CalibrationSums, Question, Risks
from fedquilt.shared_models.study import Protocol

ROUNDS = 5
SETTLED = 0.02  # a step this short leaves an error of about its square


@dataclass(frozen=True)
class Correction:
    point: np.ndarray  # the log of the scale, then each class's shift
    trust: float = 1.0
    done: int = 0


class Calibrate(Stage[Correction, CalibrationSums]):
    """Newton's method on summed derivatives. A private study takes one step, from one release."""

    name = "calibration"
    work = Correction
    answer = CalibrationSums

    @property
    def most_rounds(self) -> int:
        return 1 if self.protocol.privacy else ROUNDS

    def weights(self, findings: Findings) -> dict[str, float] | None:
        return _releasing(self.protocol, findings, AskCalibrationSums)

    def begin(self, findings: Findings) -> Correction:
        return Correction(np.zeros(1 + len(self.protocol.classes)))

    def ask(self, findings: Findings, work: Correction) -> AskCalibrationSums:
        return AskCalibrationSums(replace(_held_out(findings), calibration=_at(work.point)))

    def advance(
        self, findings: Findings, work: Correction, replies: Replies[CalibrationSums]
    ) -> Outcome[Correction]:
        noise = calibration.SENSITIVITY * _noise(self.protocol, findings, AskCalibrationSums, replies)
        trust = work.trust if work.done else calibration.trust(replies.total, noise)
        if noise:
            step = calibration.noised_step(replies.total, noise)
        else:
            step = calibration.newton_step(replies.total, work.point)
        # The step scales the logits as they were asked about, with the shifts so far in them.
        point = step + np.append(work.point[0], math.exp(step[0]) * work.point[1:])
        if trust and work.done + 1 < self.most_rounds and np.abs(step).max() > SETTLED:
            return Outcome(findings, Correction(point, trust, work.done + 1))
        fitted, fit = _at(trust * point), findings.fit
        baseline = fitted.scale * fit.baseline + fitted.shift
        return Outcome(
            findings.with_fit(calibration=fitted, baseline=baseline, centres=fitted.scale * fit.centres)
        )


class Threshold(OneRound[Risks]):
    name = "threshold"
    answer = Risks

    def weights(self, findings: Findings) -> dict[str, float] | None:
        return _releasing(self.protocol, findings, AskRisks)

    def question(self, findings: Findings) -> AskRisks:
        return AskRisks(_held_out(findings))

    def conclude(self, findings: Findings, replies: Replies[Risks]) -> Findings:
        target, noise = (
            self.protocol.calibration.sensitivity,
            _noise(self.protocol, findings, AskRisks, replies),
        )
        assert target is not None
        prevalence = float(softmax(findings.fit.prior)[1])
        return findings.with_fit(
            threshold=calibration.threshold(replies.total.histograms, target, prevalence, noise)
        )


def _at(point: np.ndarray) -> Calibration:
    return Calibration(math.exp(point[0]), point[1:])


def _held_out(findings: Findings) -> Fit:
    """The fit, with the direct path that never saw the validation subjects."""
    fit, direct = findings.fit, findings.held_out_direct
    return fit if direct is None else replace(fit, weights=with_direct(fit.weights, direct))


def _releasing(protocol: Protocol, findings: Findings, question: type[Question]) -> dict[str, float] | None:
    return dict.fromkeys(mechanisms(protocol, findings, question), 1.0) if protocol.privacy else None


def _noise(protocol: Protocol, findings: Findings, question: type[Question], replies: Replies[Any]) -> float:
    """The deviation of the noise in the total, in units of the release's sensitivity."""
    planned = mechanisms(protocol, findings, question) if protocol.privacy else {}
    return math.hypot(*(each.noise for site, each in planned.items() if site not in replies.left_out))
