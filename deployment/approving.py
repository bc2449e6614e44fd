"""`site approve` and `site revoke`, and the tables that show a site its own state."""

from dataclasses import asdict, dataclass, fields, replace
from datetime import date

import pandas as pd

from fedquilt.client.data.site_check import check_site
from fedquilt.client.hospital.approval import Approval, own_copy
from fedquilt.client.hospital.audit import Entry
from fedquilt.client.hospital.holdings import Holdings, local_weights, read_holdings
from fedquilt.client.hospital.home import SiteHome
from fedquilt.client.hospital.limits import require_approvable
from fedquilt.client.hospital.wording import approval_in_words
from fedquilt.shared_models.errors import UserError, listing, suggest
from fedquilt.shared_models.study import Study


@dataclass(frozen=True)
class Proposal:
    """An approval that has been checked against the site's files, and is not yet given."""

    approval: Approval
    words: str
    data: str


def propose(home: SiteHome, study: Study, runs: int, until: date) -> Proposal:
    if until < date.today():
        raise UserError(f"--until: {until} has passed. Give today or a later day.")
    settings, approval = home.settings(), Approval(own_copy(study), runs, until)
    weights = require_approvable(approval.study, settings.bounds)
    holdings = usable_holdings(home, approval.study)
    words = approval_in_words(approval, settings, holdings, home.ledger.spent(), weights)
    return Proposal(approval, words, holdings.fingerprint)


def usable_holdings(home: SiteHome, study: Study) -> Holdings:
    """With notes on what a data manager should look at. One error names the faults of all files."""
    settings = home.settings()
    if not (allowed := settings.policy(study).modalities(study)):
        raise UserError(
            f"None of the study's modalities ({listing(study.modalities)}) is allowed at {settings.name}. "
            "Check 'modalities' in site.yaml, and 'sites' in the study."
        )
    with local_weights(home.weights):
        notes = check_site(
            settings.data, study, mapping=settings.mapping(study), modalities=allowed, site=settings.name
        )
    holdings = read_holdings(settings, study, home.weights)
    holdings = replace(holdings, notes=tuple(dict.fromkeys(holdings.notes + notes)))
    if not holdings.cohort.present.any():
        raise UserError(
            f"{settings.data}: no labelled subject has any of {listing(allowed)}. Check the files, and "
            f"'data' in site.yaml. {' '.join(holdings.notes)}"
        )
    return holdings


def approve(home: SiteHome, proposal: Proposal) -> None:
    approval, privacy = proposal.approval, proposal.approval.study.privacy
    consent = "private" if privacy else "with consent to no privacy"
    detail = f"{approval.runs} runs through {approval.until}, {consent}"
    home.audit.add(
        Entry("approval", approval.study.name, detail=detail, approval=approval.id, data=proposal.data)
    )
    home.approvals.add(approval)


def revoke(home: SiteHome, study: str) -> None:
    if not home.approvals.remove(study):
        names = [each.study.name for each in home.approvals.all()]
        raise UserError(
            f"'{study}' is not approved here. {suggest(study, names) if names else 'No study is.'}"
        )
    home.audit.add(Entry("revocation", study))


def approvals_table(home: SiteHome) -> pd.DataFrame:
    site = home.settings().name
    rows = [
        (
            each.study.name,
            f"{each.study.terms(site).epsilon or each.study.privacy.epsilon:g}"
            if each.study.privacy
            else "none",
            max(each.runs - home.audit.runs_under(each.id), 0),
            f"{each.until}{' (ended)' * (each.days_left <= 0)}",
        )
        for each in home.approvals.all()
    ]
    return pd.DataFrame(rows, columns=["study", "epsilon per run", "runs left", "until"])


def runs_table(home: SiteHome) -> pd.DataFrame:
    rows = [
        (
            run.at,
            run.study,
            run.run[:8],
            *("unbounded" if v is None else f"{v:g}" for v in (run.epsilon, run.delta)),
        )
        for run in home.ledger.runs()
    ]
    return pd.DataFrame(rows, columns=["began (UTC)", "study", "run", "epsilon", "delta"])


def log_table(home: SiteHome, last: int | None) -> pd.DataFrame:
    columns = sorted((field.name for field in fields(Entry)), key=lambda name: name != "at")
    return pd.DataFrame(map(asdict, home.audit.entries(last)), columns=columns, dtype=object)
