"""One round: who is asked, who must answer, and how a site that missed the opening rounds catches up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fedquilt.server.fleet import Call, Fleet, Gathered, Quorum, Replies, reasons
from fedquilt.server.forms import Asked, Form, form_of
from fedquilt.server.stages.stage import Opening, Stage
from fedquilt.server.state import Findings
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.payloads import AskScores, AskTerms, Request

NOT_JOINED = "it has not joined yet"


@dataclass(frozen=True)
class Round:
    fleet: Fleet
    earlier: Sequence[Stage[Any, Any]]  # the stages that have ended
    stage: Stage[Any, Any]
    request: Request

    def hold(self, findings: Findings) -> tuple[Findings, Replies[Any]]:
        """The findings with the sites that have just joined, and the replies. Or `NoQuorum`."""
        findings, outside = self._catch_up(findings)
        everyone, weights = self.fleet.sites(), self.stage.weights(findings)
        asked = [site for site in everyone if site not in outside and (weights is None or site in weights)]
        # A site that only tests adds nothing to the model, so it cannot stand in for one that trains.
        trainers = [site for site in everyone if self.stage.protocol.terms(site).role == "train"]
        testing, opening = (isinstance(self.request.question, kind) for kind in (AskScores, AskTerms))
        federation = self.stage.protocol.federation
        quorum = Quorum(frozenset(everyone if testing else trainers or everyone), federation.quorum)
        call = replace(self._call(self.stage, self.request, findings, asked), weights=weights)
        found = self.fleet.gather(call, lambda heard: not opening and quorum.met(heard))
        if opening and found.refused:
            # No site reserves its budget before the next round, so one refusal costs the others nothing.
            raise UserError(f"The study was refused before any training ({reasons(found.refused)}).")
        found.left_out |= outside
        quorum.require(found.heard, found.left_out, self.request.round)
        return findings, found.replies()

    def _catch_up(self, findings: Findings) -> tuple[Findings, dict[str, str]]:
        """Repeat the opening rounds for those who missed them, and name the sites that still have.

        Each request is the very one that was missed, so a site that had answered it is not charged again.
        """
        outside: dict[str, str] = {}
        for number, stage in enumerate(self.earlier, 1):
            if not isinstance(stage, Opening):
                continue
            if missing := [s for s in self.fleet.sites() if s not in outside and stage.awaits(findings, s)]:
                request = replace(self.request, question=stage.question(findings), round=number)
                found = self._gather_missing(self._call(stage, request, findings, missing), outside)
                findings = stage.admit(findings, found.by_site, found.refused)
                outside |= {
                    s: found.left_out.get(s, NOT_JOINED) for s in missing if stage.awaits(findings, s)
                }
        return findings, outside

    def _gather_missing(self, call: Call[Any], outside: dict[str, str]) -> Gathered[Any]:
        """Sites that are not connected are waited for only where the round cannot do without them."""
        everyone = frozenset(self.fleet.sites())
        quorum = Quorum(everyone, self.stage.protocol.federation.quorum)
        inside = everyone - set(call.sites) - outside.keys()
        return self.fleet.gather(
            call, lambda heard: quorum.met(inside.intersection(self.fleet.connected()).union(heard))
        )

    @staticmethod
    def _call(stage: Stage[Any, Any], request: Request, findings: Findings, sites: list[str]) -> Call[Any]:
        forms: dict[tuple[str, ...], Form] = {}

        def form(site: str) -> Form:
            declared = findings.declared(stage.protocol, site) if site in findings.terms else ()
            if declared not in forms:
                forms[declared] = form_of(request.question, Asked(stage.protocol, stage.network, declared))
            return forms[declared]

        return Call(request, stage.answer, form, sites, stage.protocol.federation.deadline, stage.by_site)
