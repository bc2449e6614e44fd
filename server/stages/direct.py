"""The direct path: ridge logistic regression on summed gradients, tuned by federated cross-validation."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from fedquilt.server.fleet import Replies
from fedquilt.server.lbfgs import Search
from fedquilt.server.stages.stage import Outcome, Stage
from fedquilt.server.state import Findings
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.networks.direct import INTERCEPT
from fedquilt.shared_models.packing import Arrays
from fedquilt.shared_models.payloads import DIRECT_FOLDS, AskDirectGradients, DirectGradients

FITS = DIRECT_FOLDS + 2
FIRST_PENALTIES = np.logspace(0, 3.5, 6)
LATER_FACTORS = np.logspace(-1, 1, len(FIRST_PENALTIES))
PASSES = 3
ROUNDS_PER_PASS = 22
CONSTANT_PENALTY = 1e-2
TYPICAL_VARIANCE = 0.1  # of a predicted class, for the preconditioner
# Candidates within about this much summed held-out loss of the best are averaged with it.
LOSS_TOLERANCE = 2.0
# A later pass has more freedom, and must gain this much to displace the one before.
LOSS_TO_BEAT = 5.0


@dataclass(frozen=True)
class Ridge:
    search: Search  # over [fits * penalties, classes * features]
    strengths: np.ndarray  # [penalties]
    penalty: np.ndarray  # [fits, penalties, 1, features]
    held_out_loss: np.ndarray  # [fits, penalties], at the search's best points
    start: np.ndarray  # [fits, classes, features]: the result of the passes before, which stays a candidate
    start_loss: float
    absentees: int = 0  # a checksum of the sites left out of the last round
    done: int = 0


class DirectStage(Stage[Ridge, DirectGradients]):
    """The first pass penalises all modalities alike. Each later one penalises each by the inverse of its mean
    squared weight, so that a wide and weak modality cannot drown a narrow and strong one.

    Each fold sets those penalties from its own weights, which keeps its held-out loss honest.
    """

    name = "direct path"
    work = Ridge
    answer = DirectGradients

    @property
    def most_rounds(self) -> int:
        return PASSES * self._rounds_per_pass

    @property
    def _rounds_per_pass(self) -> int:
        return min(ROUNDS_PER_PASS, self.protocol.training.rounds + 1)

    @property
    def _blocks(self) -> dict[str, int]:
        assert self.network.direct is not None
        return self.network.direct.blocks

    def begin(self, findings: Findings) -> Ridge:
        start = np.zeros((FITS, len(self.protocol.classes), sum(self._blocks.values())), dtype=np.float32)
        return _new_pass(start, FIRST_PENALTIES, np.ones_like(start[:, :1]), np.inf, done=0)

    def ask(self, findings: Findings, work: Ridge) -> AskDirectGradients:
        return AskDirectGradients(findings.fit.scalings, self._split(_by_fit(work.search.trial, work)))

    def advance(self, findings: Findings, work: Ridge, replies: Replies[DirectGradients]) -> Outcome[Ridge]:
        total, trial = replies.total, _by_fit(work.search.trial, work)
        loss = (total.loss + (work.penalty * trial**2).sum((2, 3), dtype=np.float64) / 2).ravel()
        gradient = self._join(total.gradients) + work.penalty * trial
        squares = self._join(total.squares)
        diagonal = np.broadcast_to(1 / (work.penalty + TYPICAL_VARIANCE * squares), trial.shape)

        absentees = zlib.crc32("\0".join(sorted(replies.left_out)).encode())
        if absentees != work.absentees:  # sums over other subjects cannot be compared with those before
            work = replace(work, search=work.search.restarted(), start_loss=np.inf)
        search = work.search
        held_out = np.where((loss <= search.loss).reshape(FITS, -1), total.held_out_loss, work.held_out_loss)
        search = search.step(loss, gradient.reshape(len(loss), -1), diagonal.reshape(len(loss), -1))
        work = replace(work, search=search, held_out_loss=held_out, absentees=absentees, done=work.done + 1)
        validation_loss = float(held_out.sum(0).min() / max(squares[-1], 1))
        if work.done % self._rounds_per_pass:
            return Outcome(findings, work, validation_loss=validation_loss)

        losses = np.append(held_out.sum(0), work.start_loss - LOSS_TO_BEAT)
        candidates = np.concatenate([_by_fit(search.best, work), work.start[:, None]], axis=1)
        weights = np.einsum("fpcn,p->fcn", candidates, softmax(-losses / LOSS_TOLERANCE)).astype(np.float32)
        if work.done < self.most_rounds:
            strengths = (
                np.exp(softmax(-losses[:-1] / LOSS_TOLERANCE) @ np.log(work.strengths)) * LATER_FACTORS
            )
            relative = self._relative_penalties(weights, squares > 0)
            work = _new_pass(
                weights, strengths, relative, min(float(losses[:-1].min()), work.start_loss), work.done
            )
            work = replace(work, absentees=absentees)
            return Outcome(findings, work, validation_loss=validation_loss)
        # Until the blend is fitted, the network keeps the direct path that never saw the validation subjects.
        findings = replace(findings, final_direct=weights[-1].T.ravel(), held_out_direct=weights[0].T.ravel())
        fitted = with_direct(findings.fit.weights, weights[0 if self.network.core else -1].T.ravel())
        return Outcome(findings.with_fit(weights=fitted), validation_loss=validation_loss)

    def _relative_penalties(self, weights: np.ndarray, varying: np.ndarray) -> np.ndarray:
        squares = np.square(weights).sum(1, keepdims=True)  # [fits, 1, features]
        overall = squares[..., :-1].sum(-1, keepdims=True) / varying[:-1].sum().clip(min=1)
        relative = {}
        for (name, block), used in zip(
            self._split(squares).items(), self._split(varying).values(), strict=True
        ):
            own = block.sum(-1, keepdims=True) / used.sum().clip(min=1)
            ratio = 1 if name == INTERCEPT else ((overall + 1e-12) / (own + 1e-12)).clip(1e-3, 1e3)
            relative[name] = ratio * np.ones_like(block)
        return self._join(relative)

    def _split(self, matrix: np.ndarray) -> Arrays:
        parts = np.split(matrix, np.cumsum(list(self._blocks.values()))[:-1], axis=-1)
        return dict(zip(self._blocks, parts, strict=True))

    def _join(self, blocks: Arrays) -> np.ndarray:
        """Side by side, with zeros for a block that no site holds."""
        leading = blocks[INTERCEPT].shape[:-1]
        parts = [
            blocks.get(name, np.zeros((*leading, size), np.float32)) for name, size in self._blocks.items()
        ]
        return np.concatenate(parts, axis=-1)


def with_direct(weights: np.ndarray, direct: np.ndarray) -> np.ndarray:
    """A network's flat vector with another direct path."""
    return np.concatenate([direct, weights[len(direct) :]])


def _new_pass(
    start: np.ndarray, strengths: np.ndarray, relative: np.ndarray, loss: float, done: int
) -> Ridge:
    penalty = (strengths[:, None, None] * relative[:, None]).astype(np.float32)
    penalty[..., -1] = CONSTANT_PENALTY
    search = Search.at(np.repeat(start.reshape(FITS, -1), len(strengths), axis=0))
    return Ridge(search, strengths, penalty, np.zeros(penalty.shape[:2]), start, loss, done=done)


def _by_fit(points: np.ndarray, work: Ridge) -> np.ndarray:
    """[fits, penalties, classes, features]"""
    return points.reshape(FITS, len(work.strengths), -1, work.penalty.shape[-1])
