"""A site: its policy, its data, and the one way by which anything leaves it."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fedquilt.client.answers import direct, evaluation, statistics, update
from fedquilt.client.compute import choose_device, threads_for
from fedquilt.client.data.cohort import Cohort
from fedquilt.client.policy import Policy
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models import payloads
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.packing import Arrays, pack
from fedquilt.shared_models.study import Protocol

ANSWERS: dict[type[payloads.Question], Callable[[Workspace, Any], object]] = {
    payloads.AskCensus: statistics.census,
    payloads.AskHistograms: statistics.histograms,
    payloads.AskMoments: statistics.moments,
    payloads.AskDirectGradients: direct.direct_gradients,
    payloads.AskBlendLosses: evaluation.blend_losses,
    payloads.AskEvidenceSums: evaluation.evidence_sums,
    payloads.AskScores: evaluation.scores,
}

Builder = Callable[[str], tuple[Protocol, Network]]


def network_builder() -> Builder:
    """Builds a protocol's network once. Sites that take turns may share a builder: each round loads anew."""

    @functools.lru_cache(maxsize=1)
    def build(protocol_json: str) -> tuple[Protocol, Network]:
        protocol = Protocol.model_validate_json(protocol_json)
        return protocol, Network(protocol, choose_device(protocol))

    return build


class Site:
    def __init__(self, policy: Policy, cohort: Cohort, builder: Builder) -> None:
        self.policy = policy
        self._cohort = cohort
        self._build = builder
        self._workspace: Workspace | None = None

    def release(self, request: payloads.Request) -> Arrays:
        """Answer a request. The answer depends on the request and the data alone, never on earlier rounds."""
        protocol, network = self._build(request.protocol)
        if self._workspace is None or self._workspace.network is not network:
            self._workspace = Workspace(protocol, self.policy, self._cohort, network)
        question = request.question
        with threads_for(network):
            if isinstance(question, payloads.AskUpdate):
                seed = request.seed, request.round, zlib.crc32(self.policy.site.encode())
                return pack(update.update(self._workspace, question, np.random.default_rng(seed)))
            return pack(ANSWERS[type(question)](self._workspace, question))
