"""The last rounds: blending the two paths, centring the evidence, and scoring the test subjects."""

from dataclasses import replace

import numpy as np
import torch

from fedquilt.server.fleet import Replies
from fedquilt.server.stages.direct import with_direct
from fedquilt.server.stages.stage import OneRound
from fedquilt.server.state import Findings
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.payloads import (
    AskBlendLosses,
    AskEvidenceSums,
    AskScores,
    BlendLosses,
    EvidenceSums,
    Scores,
)

SHARES = np.linspace(0, 1, 41)
PRIOR_DEVIATION = 0.1
# Before validation is heard, the core earns half of its even share with this many training subjects.
HALF_TRUST_SUBJECTS = 500
STAND_IN_FADING = 4


class Blend(OneRound[BlendLosses]):
    """The posterior mean of the direct path's share, from subjects that neither path was fitted on."""

    name = "blend"
    answer = BlendLosses

    def question(self, findings: Findings) -> AskBlendLosses:
        return AskBlendLosses(replace(findings.fit, weights=self._tempered(findings)), SHARES)

    def conclude(self, findings: Findings, replies: Replies[BlendLosses]) -> Findings:
        subjects = findings.counted().splits[0]
        prior = 1 - subjects / (subjects + HALF_TRUST_SUBJECTS) / 2
        share = SHARES @ softmax(-replies.total.losses - ((SHARES - prior) / PRIOR_DEVIATION) ** 2 / 2)
        assert findings.final_direct is not None
        weights = with_direct(self._tempered(findings), findings.final_direct)
        return findings.with_fit(weights=weights, blend=np.array([share, 1 - share]))

    def _tempered(self, findings: Findings) -> np.ndarray:
        """The direct path has learned to do without a modality that is often missing, and a stand-in for
        such a one only adds noise. So each stand-in fades with the share of subjects that lack it.
        """
        assert self.network.core is not None
        census = findings.counted()
        holders, subjects = census.together.diagonal(), max(census.splits[0], 1)
        self.network.load(findings.fit.weights)
        self.network.core.scale_stand_ins(torch.tensor((holders / subjects).clip(max=1) ** STAND_IN_FADING))
        return self.network.weights()


class Centres(OneRound[EvidenceSums]):
    name = "evidence"
    answer = EvidenceSums

    def question(self, findings: Findings) -> AskEvidenceSums:
        return AskEvidenceSums(findings.fit)

    def conclude(self, findings: Findings, replies: Replies[EvidenceSums]) -> Findings:
        means = replies.total.sums / replies.total.subjects.clip(min=1)[:, None]
        scale = findings.fit.calibration.scale if findings.fit.calibration else 1.0
        offsets = replies.total.offsets / max(replies.total.subjects[-1], 1) / scale
        return findings.with_fit(centres=means[:-1], baseline=means[-1], offsets=offsets)


class Test(OneRound[Scores]):
    name = "test"
    answer = Scores
    by_site = True

    def question(self, findings: Findings) -> AskScores:
        return AskScores(findings.fit)

    def conclude(self, findings: Findings, replies: Replies[Scores]) -> Findings:
        return replace(findings, scores=replies.by_site)
