"""A run's stages, and the loop that takes the state through them a round at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedquilt.server.fleet import Fleet
from fedquilt.server.stages import closing, scaling
from fedquilt.server.stages.direct import DirectStage
from fedquilt.server.stages.stage import Stage
from fedquilt.server.stages.training import TrainingStage
from fedquilt.server.state import Findings, RoundRecord, ServerState
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.payloads import Request
from fedquilt.shared_models.study import Study


class Coordinator:
    def __init__(self, study: Study, seed: int) -> None:
        self.study = study
        self.seed = seed
        self._network = network = Network(study)
        kinds: list[type[Stage[Any, Any]]] = [scaling.CensusStage, scaling.Quartiles, scaling.Standardise]
        if network.direct:
            kinds.append(DirectStage)
        if network.core:
            kinds.append(TrainingStage)
        if network.direct and network.core:
            kinds.append(closing.Blend)
        kinds += [closing.Centres, closing.Test]
        self.stages = [kind(study, network) for kind in kinds]

    def first_state(self) -> ServerState:
        nothing = np.zeros(len(self.study.classes))
        centres = np.zeros((len(self.study.modalities), len(nothing)))
        weights = self._network.initial_weights(self.seed)
        return ServerState(Findings(Fit({}, weights, np.ones(2), nothing, nothing, centres)))

    def rounds(self, state: ServerState, fleet: Fleet) -> Iterator[ServerState]:
        """The state after each round that remains."""
        protocol = self.study.protocol_json()
        while state.stage < len(self.stages):
            stage, number = self.stages[state.stage], len(state.history) + 1
            work = stage.begin(state.findings) if state.work is None else state.work
            request = Request(stage.ask(state.findings, work), protocol, number, self.seed)
            replies = fleet.ask(request, stage.answer, stage.by_site)
            outcome = stage.advance(state.findings, work, replies)
            record = RoundRecord(number, stage.name, replies.left_out, outcome.loss, outcome.validation_loss)
            next_stage = state.stage + (outcome.work is None)
            state = ServerState(outcome.findings, next_stage, outcome.work, (*state.history, record))
            yield state
