"""Rounds of local training on the core, with early stopping on the sites' summed validation loss."""

from dataclasses import dataclass, replace

import numpy as np

from fedquilt.server.fleet import Replies
from fedquilt.server.optimiser import Optimiser
from fedquilt.server.stages.descent import Descending, Descent
from fedquilt.server.stages.stage import Outcome
from fedquilt.server.state import Findings
from fedquilt.shared_models.packing import Arrays
from fedquilt.shared_models.payloads import AskUpdate, Update


@dataclass(frozen=True, kw_only=True)
class Validated(Descent):
    best: np.ndarray
    squares: np.ndarray | None  # the sites' mean squared gradients, for RMSprop
    best_loss: float = np.inf
    best_round: int = 0
    validated: int = 0  # how many subjects `best_loss` was measured on


def mean_changes(total: Update, aggregation: str) -> Arrays:
    """Each trained component's change. FedAvg counts a site that did not train one as a change of zero."""
    return {
        name: change / (total.subjects if aggregation == "fedavg" else total.weights[name])
        for name, change in total.changes.items()
        if total.weights[name] > 0
    }


class TrainingStage(Descending[Validated, Update]):
    """Each round also validates the weights that the last one left, so a closing round only validates."""

    work = Validated
    answer = Update

    @property
    def most_rounds(self) -> int:
        return self.protocol.training.rounds + 1

    def begin(self, findings: Findings) -> Validated:
        weights = findings.fit.weights
        squares = np.zeros_like(weights) if self.protocol.training.optimiser == "rmsprop" else None
        return Validated(Optimiser(weights), weights, best=weights, squares=squares)

    def ask(self, findings: Findings, work: Validated) -> AskUpdate:
        settings = self.protocol.training
        return AskUpdate(
            findings.fit.scalings,
            work.optimiser.weights,
            work.averaged if settings.averaging else None,
            work.squares,
            steps=settings.local_steps if work.done < settings.rounds else 0,
            steps_so_far=settings.local_steps * work.done,
            warming_up=work.done < settings.warmup_rounds,
            teacher=self.teacher(findings),
        )

    def advance(self, findings: Findings, work: Validated, replies: Replies[Update]) -> Outcome[Validated]:
        settings, total = self.protocol.training, replies.total
        loss = total.loss / total.subjects if total.subjects else None
        validated = total.validation_subjects
        validation_loss = total.validation_loss / validated if validated else None
        # Losses over different subjects cannot be compared. A site that stays away sets a new standard.
        out_of_patience = work.done - work.best_round >= settings.patience
        comparable = validated == work.validated
        if validation_loss is None or not settings.patience:
            if not work.validated:
                work = replace(work, best=work.averaged, best_round=work.done)
        elif work.done and (
            validation_loss < work.best_loss if comparable else out_of_patience or validated > work.validated
        ):
            work = replace(
                work, best=work.averaged, best_loss=validation_loss, best_round=work.done, validated=validated
            )
        if work.done == settings.rounds or work.done - work.best_round >= max(settings.patience, 1):
            return Outcome(findings.with_fit(weights=work.best), None, loss, validation_loss)

        return Outcome(self._credited(findings, replies), self._step(work, replies), loss, validation_loss)

    def _credited(self, findings: Findings, replies: Replies[Update]) -> Findings:
        trained = dict(findings.trained)
        for site, weights in replies.trained.items():
            own = np.array([*(weights.get(name, 0.0) for name in self.network.core_components), 1.0])
            trained[site] = trained.get(site, 0) + own
        return replace(findings, trained=trained)

    def _step(self, work: Validated, replies: Replies[Update]) -> Validated:
        components, total = self.network.components, replies.total
        if self.rule is None:
            changes = mean_changes(total, self.protocol.federation.aggregation)
        else:
            sent = {site: (own.changes, own.weights) for site, own in replies.by_site.items()}
            changes = self.rule.changes(sent, work.done + 1)
        if work.squares is not None:
            squares = components.join({name: total.squares[name] / total.weights[name] for name in changes})
            work = replace(work, squares=np.where(components.mask(changes), squares, work.squares))
        return self.stepped(work, changes, self.protocol.training.averaging)


class StudentStage(TrainingStage):
    """The core starts from the stage before, whose weights stay fixed as its teacher."""

    name = "student"
    taught = True
