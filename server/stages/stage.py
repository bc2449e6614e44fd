"""What every stage provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from fedquilt.server.fleet import Answer, Replies
from fedquilt.server.state import Findings
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.payloads import Question
from fedquilt.shared_models.study import Protocol

Work = TypeVar("Work")


@dataclass(frozen=True)
class Outcome(Generic[Work]):
    findings: Findings
    work: Work | None = None  # None ends the stage
    loss: float | None = None
    validation_loss: float | None = None


class Stage(ABC, Generic[Work, Answer]):
    """A stage holds settings alone. All that changes is in its `Work`, a dataclass that `pack` can save."""

    name: str
    work: type[Work]
    answer: type[Answer]
    by_site = False  # whether it needs each site's answer, and not just their sum

    def __init__(self, protocol: Protocol, network: Network) -> None:
        self.protocol = protocol
        self.network = network

    @property
    @abstractmethod
    def most_rounds(self) -> int: ...

    def weights(self, findings: Findings) -> Mapping[str, float] | None:
        """Which sites to ask, and how much each counts in the total. None is all of them, alike."""
        return None

    @abstractmethod
    def begin(self, findings: Findings) -> Work: ...

    @abstractmethod
    def ask(self, findings: Findings, work: Work) -> Question: ...

    @abstractmethod
    def advance(self, findings: Findings, work: Work, replies: Replies[Answer]) -> Outcome[Work]: ...


@dataclass(frozen=True)
class NoWork:
    pass


class OneRound(Stage[NoWork, Answer]):
    """A stage of one question."""

    work = NoWork

    @property
    def most_rounds(self) -> int:
        return 1

    def begin(self, findings: Findings) -> NoWork:
        return NoWork()

    def ask(self, findings: Findings, work: NoWork) -> Question:
        return self.question(findings)

    def advance(self, findings: Findings, work: NoWork, replies: Replies[Answer]) -> Outcome[NoWork]:
        return Outcome(self.conclude(findings, replies))

    @abstractmethod
    def question(self, findings: Findings) -> Question: ...

    @abstractmethod
    def conclude(self, findings: Findings, replies: Replies[Answer]) -> Findings: ...


class Opening(OneRound[Answer]):
    """One of a run's first rounds. A site must have been through them all before it takes part in another."""

    by_site = True

    def conclude(self, findings: Findings, replies: Replies[Answer]) -> Findings:
        return self.admit(findings, replies.by_site, ())

    @abstractmethod
    def awaits(self, findings: Findings, site: str) -> bool: ...

    @abstractmethod
    def admit(self, findings: Findings, answers: Mapping[str, Answer], refused: Collection[str]) -> Findings:
        """Take in these sites' answers, at any point of the run."""
