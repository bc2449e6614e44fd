"""A run's stages, and the loop that takes the state through them a round at a time."""

import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedquilt.server.asking import Round
from fedquilt.server.fleet import Fleet
from fedquilt.server.private.census import PrivateCensus
from fedquilt.server.private.scaling import PrivateScaling
from fedquilt.server.private.training import PrivateStudent, PrivateTraining
from fedquilt.server.stages import closing, scaling
from fedquilt.server.stages.agree import Agree
from fedquilt.server.stages.calibration import Calibrate, Threshold
from fedquilt.server.stages.census import CensusStage
from fedquilt.server.stages.direct import DirectStage
from fedquilt.server.stages.stage import Stage
from fedquilt.server.stages.training import StudentStage, TrainingStage
from fedquilt.server.state import Findings, RoundRecord, ServerState
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.payloads import Request
from fedquilt.shared_models.privacy.plan import histogram_rounds
from fedquilt.shared_models.study import Study


def stages_of(study: Study, network: Network) -> list[type[Stage[Any, Any]]]:
    calibrating: list[type[Stage[Any, Any]]] = [Calibrate] * (study.calibration.method != "none")
    cutting = [Threshold] * bool(study.calibration.sensitivity)
    if study.privacy:
        histograms = [PrivateScaling] * bool(histogram_rounds(study))
        return [
            Agree,
            PrivateCensus,
            *histograms,
            *[PrivateTraining, PrivateStudent][: study.model.stages],
            *calibrating,
            *cutting,
            closing.Test,
        ]
    kinds: list[type[Stage[Any, Any]]] = [Agree, CensusStage, scaling.Quartiles, scaling.Standardise]
    if network.direct:
        kinds.append(DirectStage)
    if network.core:
        kinds += [TrainingStage, StudentStage][: study.model.stages]
    if network.direct and network.core:
        kinds.append(closing.Blend)
    # The threshold comes after the offsets, so that it sees a refusal's risk as `predict` does.
    return [*kinds, *calibrating, closing.Centres, *cutting, closing.Test]


class Coordinator:
    def __init__(self, study: Study, seed: int, run: str | None = None) -> None:
        """`run` names the run in the sites' ledgers. A resumed run must keep its name."""
        self.study = study
        self.seed = seed
        self.run = run or uuid.uuid4().hex
        self._network = Network(study)
        self.stages = [kind(study, self._network) for kind in stages_of(study, self._network)]

    def first_state(self) -> ServerState:
        nothing = np.zeros(len(self.study.classes))
        centres = np.zeros((len(self.study.modalities), len(nothing)))
        together = np.zeros((len(centres), len(centres)), dtype=bool)
        weights = self._network.initial_weights(self.seed)
        return ServerState(Findings(Fit({}, weights, np.ones(2), nothing, nothing, centres, together)))

    def rounds(self, state: ServerState, fleet: Fleet) -> Iterator[ServerState]:
        """The state after each round that remains."""
        protocol = self.study.protocol_json()
        while state.stage < len(self.stages):
            stage, number = self.stages[state.stage], len(state.history) + 1
            work = stage.begin(state.findings) if state.work is None else state.work
            request = Request(stage.ask(state.findings, work), protocol, number, self.seed, self.run)
            findings, replies = Round(fleet, self.stages[: state.stage], stage, request).hold(state.findings)
            outcome = stage.advance(findings, work, replies)
            record = RoundRecord(
                number, stage.name, replies.left_out, outcome.loss, outcome.validation_loss, replies.ignored
            )
            next_stage = state.stage + (outcome.work is None)
            state = ServerState(outcome.findings, next_stage, outcome.work, (*state.history, record))
            yield state
