"""DP-SGD with the optimiser at the coordinator: one noised gradient sum per site and round."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from fedquilt.server.fleet import Replies
from fedquilt.server.optimiser import Optimiser
from fedquilt.server.own_rule import OwnRule
from fedquilt.server.private.weighting import Voice, voices, weights_of
from fedquilt.server.stages.descent import Descending, Descent
from fedquilt.server.stages.stage import Outcome
from fedquilt.server.state import Findings
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.contract import Batch, can_train
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.packing import Arrays
from fedquilt.shared_models.payloads import AskGradient, Gradient
from fedquilt.shared_models.privacy.plan import clip_norm, count_columns

AVERAGING = 0.97
# Beside a direct path the core counts for little: its many weights take up more noise than they repay.
BLEND = np.array([1.0, 0.3])


@dataclass(frozen=True)
class Pace:
    """A step size is the one at which noise alone would move a weight by `walk` over the whole run.

    So it grows with the budget and the patients, up to the `most` that descent is stable at.
    """

    walk: float
    most: float


DIRECT = Pace(walk=0.6, most=1.0)  # its walk is shared among the columns
CORE_BESIDE_DIRECT = Pace(walk=0.03, most=1.0)
CORE_ALONE = Pace(walk=0.3, most=10.0)


class PrivateTraining(Descending[Descent, Gradient]):
    """The direct path and the core train together. There is no early stopping, which would cost privacy."""

    work = Descent
    answer = Gradient

    @property
    def most_rounds(self) -> int:
        return self.protocol.training.rounds

    def weights(self, findings: Findings) -> dict[str, float]:
        return weights_of(voices(self.protocol, findings, AskGradient))

    def begin(self, findings: Findings) -> Descent:
        return Descent(Optimiser(findings.fit.weights), findings.fit.weights)

    def ask(self, findings: Findings, work: Descent) -> AskGradient:
        return AskGradient(findings.fit.scalings, work.optimiser.weights, BLEND, self.teacher(findings))

    def advance(self, findings: Findings, work: Descent, replies: Replies[Gradient]) -> Outcome[Descent]:
        speakers = voices(self.protocol, findings, AskGradient)
        heard = [voice for site, voice in speakers.items() if site not in replies.left_out]
        sums = (
            replies.total.sums
            if self.rule is None
            else self._ruled(self.rule, speakers, replies, work.done + 1)
        )
        changes = {name: -self._step_size(name, heard) * total for name, total in sums.items()}
        work = self.stepped(work, changes, AVERAGING)
        if work.done < self.most_rounds:
            return Outcome(findings, work)
        return Outcome(self._centred(findings.with_fit(weights=work.averaged, blend=BLEND)))

    @staticmethod
    def _ruled(rule: OwnRule, speakers: dict[str, Voice], replies: Replies[Gradient], number: int) -> Arrays:
        """In place of the weighted total. The rule sees each site's noised descent per patient."""
        sent = {}
        for site, own in replies.by_site.items():
            voice = speakers[site]
            descents = {name: -voice.weight * part for name, part in own.sums.items()}
            sent[site] = descents, dict.fromkeys(descents, voice.weight * voice.patients)
        return {
            name: -descent * sum(weights.get(name, 0) for _, weights in sent.values())
            for name, descent in rule.changes(sent, number).items()
        }

    def _step_size(self, component: str, heard: list[Voice]) -> float:
        """What to multiply the weighted total by: one over the patients expected in it, times a step size."""
        privacy, federation = self.protocol.privacy, self.protocol.federation
        assert privacy is not None
        holders = [voice for voice in heard if can_train(component, voice.modalities)]
        counted = heard if federation.aggregation == "fedavg" else holders
        patients = privacy.sample_rate * sum(voice.weight * voice.patients for voice in counted)
        noise = (
            clip_norm(self.protocol)
            * math.hypot(*(voice.weight * voice.noise for voice in holders))
            / patients
        )
        if component in self.network.core_components:
            pace = CORE_BESIDE_DIRECT if self.network.direct else CORE_ALONE
        else:
            pace = replace(DIRECT, walk=DIRECT.walk / math.sqrt(count_columns(self.protocol)))
        rate = min(pace.walk / (noise * math.sqrt(self.most_rounds * self.protocol.model.stages)), pace.most)
        if federation.optimiser == "adam":
            return 1 / patients
        return privacy.pace * (1 - federation.momentum) * rate / patients

    def _centred(self, findings: Findings) -> Findings:
        """Evidence is centred on a subject who is average in every input, which needs no release.

        A refused modality's offset is what that subject's logits lose without it.
        """
        shapes = [Shape.of(modality) for modality in self.protocol.modalities.values()]
        present = torch.tensor([[name in findings.fit.scalings for name in self.protocol.modalities]])
        average = Batch(tuple(torch.zeros(1, shape.inputs) for shape in shapes), present, torch.zeros(1))
        self.network.load(findings.fit.weights)
        views = [average, *map(average.without, range(len(shapes)))]
        with torch.no_grad():
            output, *lacking = (self.network(v, Rows.of(v.present), BLEND.tolist()) for v in views)
        offsets = (output.logits - torch.cat([each.logits for each in lacking])).double().numpy()
        logits, evidence = (part[0].double().numpy() for part in (output.logits, output.evidence))
        return findings.with_fit(
            baseline=logits - logits.mean(),
            centres=evidence - evidence.mean(1, keepdims=True),
            offsets=offsets,
        )


class PrivateStudent(PrivateTraining):
    """The teacher's weights came from noised sums, so teaching by them costs nothing more."""

    name = "student"
    taught = True
