"""Asking the sites a question over a Flower grid, and adding up the sound answers in order of name."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from urllib.parse import unquote

from fedquilt.server.exchange import Exchange, Post
from fedquilt.server.forms import NOT_FINITE, Form, Malformed, read
from fedquilt.shared_models.errors import UserError, listing, plain
from fedquilt.shared_models.flower import Grid
from fedquilt.shared_models.packing import Arrays, unpack
from fedquilt.shared_models.payloads import Request, Update
from fedquilt.shared_models.records import request_to_record

Answer = TypeVar("Answer")


class NoQuorum(UserError):
    """Too few sites answered. The round changed nothing, so the run can be resumed."""


@dataclass(frozen=True)
class Replies(Generic[Answer]):
    total: Answer
    by_site: dict[str, Answer]  # empty unless the stage asks for it
    left_out: dict[str, str]  # the reason, by site
    ignored: dict[str, str] = field(default_factory=dict)  # by site: a reply that was late or repeated
    # By site, then component: the site's weight in a round of training.
    trained: dict[str, dict[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Call(Generic[Answer]):
    """One question, and what counts as its answer."""

    request: Request
    answer: type[Answer]
    form: Callable[[str], Form]  # by site
    sites: Collection[str]
    deadline: float  # in seconds
    by_site: bool = False
    weights: Mapping[str, float] | None = None  # how much each site counts in the total


@dataclass(frozen=True)
class Quorum:
    voters: frozenset[str]
    share: float

    @property
    def needed(self) -> int:
        return max(math.ceil(round(self.share * len(self.voters), 9)), 1)

    def met(self, heard: Collection[str]) -> bool:
        return len(self.voters.intersection(heard)) >= self.needed

    def require(self, heard: Collection[str], left_out: Mapping[str, str], number: int) -> None:
        if self.met(heard):
            return
        advice = (
            "Lower training.learning_rate or federation.learning_rate."
            if NOT_FINITE in left_out.values()
            else "Mend that, or change federation.quorum or federation.deadline, and continue with --resume."
        )
        raise NoQuorum(
            f"Round {number} needs {self.needed} of {len(self.voters)} sites, and "
            f"{len(self.voters.intersection(heard))} took part ({reasons(left_out)}). {advice}"
        )


@dataclass
class Gathered(Generic[Answer]):
    """The answers so far. Each is added once all before it are settled, so arrival cannot change a bit."""

    call: Call[Answer]
    heard: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)  # those of `left_out` that said so themselves
    ignored: dict[str, str] = field(default_factory=dict)
    by_site: dict[str, Answer] = field(default_factory=dict)
    trained: dict[str, dict[str, float]] = field(default_factory=dict)
    _total: Arrays = field(default_factory=dict)

    def add(self, site: str, arrays: Arrays) -> None:
        for name, array in arrays.items():
            array = array if self.call.weights is None else self.call.weights[site] * array
            self._total[name] = self._total[name] + array if name in self._total else array
        if self.call.answer is Update:
            self.trained[site] = component_weights(arrays)
        if self.call.by_site:
            self.by_site[site] = unpack(self.call.answer, arrays)

    def replies(self) -> Replies[Answer]:
        total = unpack(self.call.answer, self._total)
        return Replies(total, self.by_site, dict(sorted(self.left_out.items())), self.ignored, self.trained)


class Fleet:
    def __init__(self, grid: Grid, sites: Mapping[int, str]) -> None:
        """`sites` names every site of the run, connected or not, by Flower's node id. It is read afresh
        each time, so it may change during the run.
        """
        self._post = Post(grid, sites)

    def sites(self) -> list[str]:
        return sorted(set(self._post.sites.values()))

    def connected(self) -> list[str]:
        return sorted(self._post.connected())

    def gather(self, call: Call[Answer], enough: Callable[[Collection[str]], bool]) -> Gathered[Answer]:
        """A site that is not connected is waited for until `enough` holds of the sites that were heard."""
        found = Gathered(call, ignored=dict.fromkeys(self._post.late_sites(), "its reply came late"))
        content, number = request_to_record(call.request), str(call.request.round)
        exchange = Exchange(self._post, content, number, call.sites, call.deadline)
        queue, held = sorted(call.sites, reverse=True), {}
        for site, reply in exchange.replies(lambda: enough(found.heard)):
            if reply.has_error():
                found.left_out[site] = found.refused[site] = plain(reply.error.reason)
            else:
                try:
                    held[site] = read(reply.content, call.form(site))
                    found.heard.add(site)
                except Malformed as fault:
                    found.left_out[site] = str(fault)
            while queue and (queue[-1] in held or queue[-1] in found.left_out):
                if (first := queue.pop()) in held:
                    found.add(first, held.pop(first))
        for site in sorted(held):
            found.add(site, held[site])
        found.left_out |= exchange.absent
        found.ignored |= dict.fromkeys(exchange.repeated, "it replied twice")
        return found


def component_weights(arrays: Arrays) -> dict[str, float]:
    """An update's `weights`, without unpacking the rest."""
    named = ((name.partition("/"), array) for name, array in arrays.items())
    return {unquote(component): float(array) for (kind, _, component), array in named if kind == "weights"}


def reasons(by_site: Mapping[str, str]) -> str:
    return listing(f"{site}: {reason}" for site, reason in sorted(by_site.items()))
