"""A site that answers only what it has approved, from its files as they are now, and records all of it."""

import functools
import hashlib
import logging
from dataclasses import replace

import numpy as np
from pydantic import ValidationError

from fedquilt.client.hospital.approval import Approval
from fedquilt.client.hospital.audit import Entry
from fedquilt.client.hospital.holdings import Holdings, read_holdings, stamp_of
from fedquilt.client.hospital.home import SiteHome
from fedquilt.client.hospital.limits import TIMES_ASKED, most_rounds, require_fitting
from fedquilt.client.hospital.settings import SiteSettings
from fedquilt.client.privacy.door import Door
from fedquilt.client.site import Site, account_for, network_builder, run_key
from fedquilt.shared_models import payloads
from fedquilt.shared_models.errors import Refusal, listing
from fedquilt.shared_models.packing import Arrays, pack
from fedquilt.shared_models.privacy.statement import make_statement
from fedquilt.shared_models.saved_model import DESCRIPTION, Model
from fedquilt.shared_models.storage import safe_name
from fedquilt.shared_models.study import Protocol
from fedquilt.shared_models.study.files import MOST_BYTES
from fedquilt.shared_models.study.mapping import StudyMapping

_log = logging.getLogger(__name__)


class GuardedSite:
    def __init__(self, home: SiteHome) -> None:
        self.name = home.settings().name
        self._home = home
        self._door = Door(home.ledger)
        self._build = network_builder()
        self._loaded: tuple[object, Holdings, Site] | None = None

    def release(self, request: payloads.Request) -> Arrays:
        """Answer a request, or raise `Refusal`. The audit log hears of an answer before it leaves."""
        protocol = _parsed(request.protocol)
        question = type(request.question).__name__.removeprefix("Ask")
        number = request.round if 0 <= request.round < 2**63 else None
        asked = Entry("request", protocol.name if protocol else "", run_key(request), number, question)
        self._home.audit.add(asked)
        try:
            if protocol is None:
                raise Refusal("the request's study is not valid")
            arrays, outcome = self._answer(request, protocol, asked)
        except Refusal as refusal:
            self.record_refusal(str(refusal), asked)
            raise
        except Exception as error:
            self._home.audit.add(replace(asked, event="failure", detail=str(error)))
            raise
        digest = hashlib.sha256()
        for name, array in arrays.items():
            digest.update(name.encode() + array.tobytes())
        size = sum(array.nbytes for array in arrays.values())
        self._home.audit.add(replace(outcome, bytes=size, sent=digest.hexdigest()))
        return arrays

    def record_refusal(self, reason: str, asked: Entry | None = None) -> None:
        self._home.audit.add(replace(asked or Entry("refusal"), event="refusal", detail=reason))
        _log.warning("Refused a request: %s.", reason)

    def _answer(self, request: payloads.Request, protocol: Protocol, asked: Entry) -> tuple[Arrays, Entry]:
        settings, question = self._home.settings(), request.question
        approval = self._approval(protocol, settings)
        asked = replace(asked, approval=approval.id)
        require_fitting(request, protocol, self._build(request.protocol)[1])
        released = self._home.audit.releases(asked.run)
        if isinstance(question, payloads.AskToKeep):
            if not released:
                raise Refusal("it took no part in that run")
            return {}, replace(
                asked, event="model", detail=self._keep(question, protocol, approval, asked.run)
            )
        runs_left = approval.runs - self._home.audit.runs_under(approval.id)
        begun = self._home.audit.has_begun(asked.run, approval.id)
        if not begun and runs_left <= 0:
            raise Refusal(f"the runs that it approved ({approval.runs}) are used up")
        if released >= TIMES_ASKED * most_rounds(protocol):
            raise Refusal("the run has asked more questions than its study needs")
        # Each set of weights that is scored tells the coordinator more of the test patients.
        scoring = isinstance(question, payloads.AskScores)
        if scoring and self._home.audit.different_answers(asked.run, asked.question) >= TIMES_ASKED:
            raise Refusal("the run has had its test subjects scored as often as it may")
        spent = self._home.ledger.spent()  # which also stops a site whose ledger has gone
        holdings, site = self._site(approval, settings)
        if not begun:
            self._home.ledger.check(account_for(request, protocol, settings.name), site.policy)
        if isinstance(question, payloads.AskReadiness):
            declared = np.isin(list(protocol.modalities), site.policy.modalities(protocol))
            left = max(settings.epsilon_cap - spent.epsilon, 0.0)
            readiness = payloads.Readiness(declared, runs_left, approval.days_left, left, spent.unbounded)
            return pack(readiness), replace(asked, event="reply")
        if isinstance(question, payloads.AskTerms):
            return site.release(request), replace(asked, event="reply")
        if not begun:  # counted before its budget is reserved, which even a refused question does
            self._home.audit.add(replace(asked, event="run"))
            _log.info("Taking part in run %s of %s.", asked.run[:8], approval.study.name)
        detail = "noised" if protocol.privacy else "exact"
        return site.release(request), replace(
            asked, event="release", detail=detail, data=holdings.fingerprint
        )

    def _approval(self, protocol: Protocol, settings: SiteSettings) -> Approval:
        approval = self._home.approvals.find(protocol.name)
        if approval is None:
            raise Refusal("it has not approved the study")
        approval.require_covers(protocol, settings.name)
        if exceeded := settings.bounds.exceeded(protocol):
            raise Refusal(listing(exceeded))
        return approval

    def _site(self, approval: Approval, settings: SiteSettings) -> tuple[Holdings, Site]:
        """Files that can no longer be read give no answer, since the old data may have been withdrawn."""
        key, stamp = (approval.id, settings), stamp_of(settings.data)
        if self._loaded is None or (self._loaded[0], self._loaded[1].stamp) != (key, stamp):
            self._loaded, policy = None, settings.policy(approval.study)
            study = approval.study
            holdings = read_holdings(settings, study, self._home.weights, lenient=study.privacy is not None)
            for note in holdings.left_out:
                self._home.audit.add(Entry("omission", study.name, detail=note, data=holdings.fingerprint))
                _log.warning("%s", note)
            self._loaded = key, holdings, Site(policy, holdings.cohort, self._build, self._door)
            _log.info("Read the data for %s. Fingerprint: %s", approval.study.name, holdings.fingerprint[:12])
        return self._loaded[1:]

    def _keep(self, question: payloads.AskToKeep, protocol: Protocol, approval: Approval, run: str) -> str:
        folder = self._home.models / f"{safe_name(approval.study.name)}-{run[:8]}"
        if not (folder / DESCRIPTION).exists():
            varied = {
                key: getattr(protocol, key) for key in ("training", "federation", "calibration", "sites")
            }
            mapping = self._home.settings().mapping(protocol).model_dump(exclude_defaults=True)
            varied["mapping"] = StudyMapping.model_validate(mapping) if mapping else None
            statement = make_statement(protocol, question.terms, seeded=False)
            Model(approval.study.model_copy(update=varied), question.fit, statement).save(folder)
            _log.info("Kept the final model in %s", folder)
        return str(folder.relative_to(self._home.path))


@functools.lru_cache(maxsize=1)
def _parsed(protocol_json: str) -> Protocol | None:
    try:
        return Protocol.model_validate_json(protocol_json) if len(protocol_json) <= MOST_BYTES else None
    except ValidationError:
        return None
