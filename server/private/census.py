"""Site sizes and the class prior, from noised counts."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from fedquilt.server.fleet import Replies
from fedquilt.server.private.scaling import counted_numbers, declared_scaling
from fedquilt.server.private.weighting import mechanisms
from fedquilt.server.stages.stage import Opening
from fedquilt.server.state import Findings
from fedquilt.shared_models.payloads import AskClassCounts, ClassCounts


class PrivateCensus(Opening[ClassCounts]):
    name = "census"
    answer = ClassCounts

    def weights(self, findings: Findings) -> dict[str, float]:
        return dict.fromkeys(mechanisms(self.protocol, findings, AskClassCounts), 1.0)

    def question(self, findings: Findings) -> AskClassCounts:
        return AskClassCounts()

    def conclude(self, findings: Findings, replies: Replies[ClassCounts]) -> Findings:
        classes = np.zeros(len(self.protocol.classes))
        for site, mechanism in mechanisms(self.protocol, findings, AskClassCounts).items():
            if answer := replies.by_site.get(site):
                size = _size(answer.classes.sum(), mechanism.noise)
                classes += answer.classes * size / (size + mechanism.noise**2)
        prior = np.log(classes.clip(min=max(0.01 * classes.sum(), 1e-9)))
        return super().conclude(findings.with_fit(prior=prior), replies)

    def awaits(self, findings: Findings, site: str) -> bool:
        return site not in findings.patients and self.protocol.terms(site).role == "train"

    def admit(
        self, findings: Findings, answers: Mapping[str, ClassCounts], refused: Collection[str]
    ) -> Findings:
        """A site that will not repeat its counts is taken to be small. One that comes after the census can
        add a modality only where the study's ranges give its scaling.
        """
        patients, scalings = dict(findings.patients), dict(findings.fit.scalings)
        on_time = not findings.patients
        together = np.zeros_like(findings.fit.together)
        for site, mechanism in mechanisms(self.protocol, findings, AskClassCounts).items():
            if site in answers or site in refused:
                size = _size(answers[site].classes.sum() if site in answers else 0, mechanism.noise)
                patients[site] = float(self.protocol.terms(site).patients or size)
                together |= np.outer(findings.terms[site].modalities, findings.terms[site].modalities)
        for (name, modality), held in zip(self.protocol.modalities.items(), together.diagonal(), strict=True):
            if held and name not in scalings and (on_time or not len(counted_numbers(modality))):
                scalings[name] = declared_scaling(modality)
        counted = replace(findings, patients=dict(sorted(patients.items()))).with_fit(scalings=scalings)
        return counted.with_together(self.protocol, together)


def _size(count: float, noise: float) -> float:
    """A count that is lost in its noise says only that the site is no larger than that."""
    return max(float(count), noise, 1.0)
