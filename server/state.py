"""The coordinator's state: one value, and saving it is the checkpoint."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.payloads import Census, Scores, Terms
from fedquilt.shared_models.study import Protocol


@dataclass(frozen=True)
class Findings:
    """What the stages so far have established."""

    fit: Fit
    terms: dict[str, Terms] = field(default_factory=dict)  # by site
    patients: dict[str, float] = field(default_factory=dict)  # by site, in training: declared or noised
    census: dict[str, Census] = field(default_factory=dict)  # by site
    scores: dict[str, Scores] = field(default_factory=dict)  # by site
    # By site, [core components + 1]: its weights summed over the rounds of training, then those rounds.
    trained: dict[str, np.ndarray] = field(default_factory=dict)
    final_direct: np.ndarray | None = None  # the direct path, fitted on the validation subjects too
    held_out_direct: np.ndarray | None = None  # and without them

    def declared(self, protocol: Protocol, site: str) -> tuple[str, ...]:
        pairs = zip(protocol.modalities, self.terms[site].modalities, strict=True)
        return tuple(name for name, has in pairs if has)

    def counted(self) -> Census:
        """The census of all sites together."""
        parts = zip(*(vars(each).values() for each in self.census.values()), strict=True)
        return Census(*(np.sum(part, axis=0) for part in parts))

    def with_together(self, protocol: Protocol, together: np.ndarray) -> Self:
        """Once there are scalings, a modality without one is never trained, and so meets no other."""
        scaled = [name in self.fit.scalings or not self.fit.scalings for name in protocol.modalities]
        return self.with_fit(together=(self.fit.together | together) & np.outer(scaled, scaled))

    def with_fit(self, **changes: Any) -> Self:
        return replace(self, fit=replace(self.fit, **changes))


@dataclass(frozen=True)
class RoundRecord:
    round: int
    stage: str
    left_out: dict[str, str]  # the reason, by site
    loss: float | None = None
    validation_loss: float | None = None
    ignored: dict[str, str] = field(default_factory=dict)  # by site: a reply that was late or repeated


@dataclass(frozen=True)
class ServerState:
    findings: Findings
    stage: int = 0  # an index into the run's stages
    work: Any = None  # the stage's own state, once it has begun
    history: tuple[RoundRecord, ...] = ()
