"""What training shares with and without privacy: each round ends in a step of the coordinator's."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from fedquilt.server.fleet import Answer
from fedquilt.server.optimiser import Optimiser, running_average
from fedquilt.server.own_rule import OwnRule
from fedquilt.server.stages.stage import Stage
from fedquilt.server.state import Findings
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.packing import Arrays
from fedquilt.shared_models.study import Protocol
from fedquilt.shared_models.study.own import Own


@dataclass(frozen=True)
class Descent:
    optimiser: Optimiser
    averaged: np.ndarray  # the running average of the optimiser's weights
    done: int = 0


Work = TypeVar("Work", bound=Descent)


class Descending(Stage[Work, Answer]):
    """A user's own rule needs each site's answer, and the built-in ones only the total."""

    name = "training"
    taught = False  # whether the weights that the stage before left stay fixed, as its teacher

    def __init__(self, protocol: Protocol, network: Network) -> None:
        super().__init__(protocol, network)
        rule = protocol.federation.aggregation
        self.rule = OwnRule(rule) if isinstance(rule, Own) else None
        self.by_site = self.rule is not None

    def teacher(self, findings: Findings) -> np.ndarray | None:
        return findings.fit.weights if self.taught else None

    def stepped(self, work: Work, changes: Arrays, memory: float) -> Work:
        """Move the components in `changes`, and leave the others. `memory` is the running average's."""
        components, federation = self.network.components, self.protocol.federation
        optimiser = work.optimiser.step(components.join(changes), components.mask(changes), federation)
        averaged = running_average(work.averaged, optimiser.weights, memory, work.done)
        return replace(work, optimiser=optimiser, averaged=averaged, done=work.done + 1)
