"""The one door of a private study: all that depends on a patient is noised and charged here."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import safetensors.numpy

from fedquilt.client.privacy import bounded
from fedquilt.client.privacy.bounded import Bounded, Sampling
from fedquilt.client.privacy.ledger import Account, Ledger
from fedquilt.client.privacy.randomness import Secure
from fedquilt.client.privacy.shapes import require_shapes
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models import payloads
from fedquilt.shared_models.errors import Refusal
from fedquilt.shared_models.packing import Arrays, pack

Answers = Mapping[type[payloads.Question], Callable[[Workspace, Any, Sampling], Bounded]]

BOUNDED_ANSWERS: Answers = {
    payloads.AskClassCounts: bounded.class_counts,
    payloads.AskColumnCounts: bounded.column_counts,
    payloads.AskGradient: bounded.gradient,
    payloads.AskCalibrationSums: bounded.calibration_sums,
    payloads.AskRisks: bounded.risks,
    payloads.AskScores: bounded.scores,
}


@dataclass(frozen=True)
class Door:
    ledger: Ledger
    # Set only by a simulation's own --seed, never by a message. It voids the guarantee.
    noise_seed: str | None = None
    answers: Answers = field(default_factory=lambda: BOUNDED_ANSWERS)

    def release(self, site: Workspace, account: Account, request: payloads.Request) -> Arrays:
        assert account.plan is not None
        kind = type(request.question)
        if kind not in account.plan.releases:
            raise Refusal("that question is not in its plan for this private study")
        require_shapes(site, request.question)
        release, digest = account.plan.releases[kind], _digest(request)
        reply = self.ledger.earlier_reply(account, digest, release)
        if reply is None:
            secure = self._generator(digest)
            exact = self.answers[kind](site, request.question, Sampling(release.mechanism.rate, secure))
            deviation = release.mechanism.noise * exact.sensitivity
            noised = {name: secure.noised(array, deviation) for name, array in pack(exact.answer).items()}
            reply = self.ledger.charge(account, digest, release, safetensors.numpy.save(noised))
        return dict(sorted(safetensors.numpy.load(reply).items()))

    def _generator(self, digest: str) -> Secure:
        if self.noise_seed is None:
            return Secure.fresh()
        return Secure(hashlib.sha256(f"{self.noise_seed}\0{digest}".encode()).digest())


def _digest(request: payloads.Request) -> str:
    digest = hashlib.sha256(f"{type(request.question).__name__} {request.round}".encode())
    for name, array in sorted(pack(request.question).items()):
        digest.update(f"\0{name} {array.dtype.str} {array.shape}\0".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
