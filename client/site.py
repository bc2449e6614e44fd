"""A site: its policy, its data, and the one way by which anything leaves it."""

import functools
import hashlib
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from fedquilt.client.answers import calibration, direct, evaluation, statistics, update
from fedquilt.client.compute import choose_device, threads_for
from fedquilt.client.data.cohort import Cohort
from fedquilt.client.policy import Policy
from fedquilt.client.privacy.door import Door
from fedquilt.client.privacy.ledger import Account
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models import payloads
from fedquilt.shared_models.errors import Refusal
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.packing import Arrays, pack
from fedquilt.shared_models.privacy.plan import plan_for
from fedquilt.shared_models.study import Protocol

ANSWERS: dict[type[payloads.Question], Callable[[Workspace, Any], object]] = {
    payloads.AskCensus: statistics.census,
    payloads.AskHistograms: statistics.histograms,
    payloads.AskMoments: statistics.moments,
    payloads.AskDirectGradients: direct.direct_gradients,
    payloads.AskBlendLosses: evaluation.blend_losses,
    payloads.AskCalibrationSums: calibration.calibration_sums,
    payloads.AskRisks: calibration.risks,
    payloads.AskEvidenceSums: evaluation.evidence_sums,
    payloads.AskScores: evaluation.scores,
}

Builder = Callable[[str], tuple[Protocol, Network]]


def network_builder(own: str = "", place: int = 0) -> Builder:
    """Builds a protocol's network once. Sites that take turns may share a builder: each round loads anew.

    Only a simulation gives `own`, which may carry a user's network. No message can.
    """

    @functools.lru_cache(maxsize=1)
    def build(protocol_json: str) -> tuple[Protocol, Network]:
        protocol = Protocol.model_validate_json(protocol_json).with_network(own)
        return protocol, Network(protocol, choose_device(protocol, place))

    return build


def run_key(request: payloads.Request) -> str:
    return hashlib.sha256(f"{request.run}\0{request.protocol}".encode()).hexdigest()


def account_for(request: payloads.Request, protocol: Protocol, site: str) -> Account:
    return Account(run_key(request), protocol.name, plan_for(protocol, site) if protocol.privacy else None)


class Site:
    def __init__(self, policy: Policy, cohort: Cohort, builder: Builder, door: Door) -> None:
        self.name = policy.site
        self.policy = policy
        self._cohort = cohort
        self._build = builder
        self._door = door
        self._workspace: Workspace | None = None
        self._run: tuple[str, str] | None = None
        self._reserved = ""

    def release(self, request: payloads.Request) -> Arrays:
        """Answer a request, or raise `Refusal`.

        The ledger hears of it before anything of a patient leaves.
        """
        protocol, network = self._build(request.protocol)
        if self._run != (request.run, request.protocol):
            self._account = account_for(request, protocol, self.policy.site)
            self._run = request.run, request.protocol
        account = self._account
        if isinstance(request.question, payloads.AskTerms):
            return pack(self._terms(protocol, account))
        if account.key != self._reserved:
            self._door.ledger.reserve(account, self.policy)
            self._reserved = account.key
        if self._workspace is None or self._workspace.network is not network:
            self._workspace = Workspace(protocol, self.policy, self._cohort, network)
        with threads_for(network):
            if account.plan:
                return self._door.release(self._workspace, account, request)
            return pack(self._exact(self._workspace, request))

    def _terms(self, protocol: Protocol, account: Account) -> payloads.Terms:
        self._door.ledger.check(account, self.policy)
        others = self._door.ledger.spent(besides=account)
        declared = np.isin(list(protocol.modalities), self.policy.modalities(protocol))
        return payloads.Terms(declared, others.epsilon, others.delta, others.unbounded)

    def _exact(self, workspace: Workspace, request: payloads.Request) -> object:
        """Without privacy, an answer follows from the request and the data alone, so a run can be
        repeated.
        """
        question = request.question
        if isinstance(question, payloads.AskUpdate):
            seed = request.seed, request.round, zlib.crc32(self.policy.site.encode())
            return update.update(workspace, question, np.random.default_rng(seed))
        if type(question) not in ANSWERS:
            raise Refusal("that question belongs to a private study")
        return ANSWERS[type(question)](workspace, question)
