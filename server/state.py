"""The coordinator's state: one value, and saving it is the checkpoint."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.payloads import Census, Scores, Terms


@dataclass(frozen=True)
class Findings:
    """What the stages so far have established."""

    fit: Fit
    terms: dict[str, Terms] = field(default_factory=dict)  # by site
    patients: dict[str, float] = field(default_factory=dict)  # by site, in training: declared or noised
    census: dict[str, Census] = field(default_factory=dict)  # by site
    scores: dict[str, Scores] = field(default_factory=dict)  # by site
    final_direct: np.ndarray | None = None  # the direct path, fitted on the validation subjects too

    def with_fit(self, **changes: Any) -> Self:
        return replace(self, fit=replace(self.fit, **changes))


@dataclass(frozen=True)
class RoundRecord:
    round: int
    stage: str
    left_out: dict[str, str]  # the reason, by site
    loss: float | None = None
    validation_loss: float | None = None


@dataclass(frozen=True)
class ServerState:
    findings: Findings
    stage: int = 0  # an index into the run's stages
    work: Any = None  # the stage's own state, once it has begun
    history: tuple[RoundRecord, ...] = ()
