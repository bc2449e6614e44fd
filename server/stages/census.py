"""Counting the sites' subjects, classes and pairs of modalities."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from fedquilt.server.fleet import Replies
from fedquilt.server.stages.stage import Opening
from fedquilt.server.state import Findings
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.payloads import AskCensus, Census


class CensusStage(Opening[Census]):
    name = "census"
    answer = Census

    def question(self, findings: Findings) -> AskCensus:
        return AskCensus()

    def conclude(self, findings: Findings, replies: Replies[Census]) -> Findings:
        # Sites hide their small classes, and absent ones may hold the rest.
        classes, subjects = replies.total.classes, replies.total.splits[0]
        if np.count_nonzero(classes) == 1 and classes.sum() == subjects and not replies.left_out:
            raise UserError("The training subjects that have a modality hold fewer than two classes.")
        return super().conclude(findings, replies)

    def awaits(self, findings: Findings, site: str) -> bool:
        return site not in findings.census

    def admit(self, findings: Findings, answers: Mapping[str, Census], refused: Collection[str]) -> Findings:
        findings = replace(findings, census=dict(sorted({**findings.census, **answers}.items())))
        total = findings.counted()
        return findings.with_fit(prior=np.log(total.classes + 0.5)).with_together(
            self.protocol, total.together > 0
        )
