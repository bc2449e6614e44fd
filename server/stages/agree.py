"""Before any patient's data is touched: will every site take part, and with which modalities?"""

from dataclasses import replace

from fedquilt.server.fleet import Replies
from fedquilt.server.stages.stage import OneRound
from fedquilt.server.state import Findings
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.payloads import AskTerms, Terms


class Agree(OneRound[Terms]):
    """No site reserves its budget until all have agreed, so one refusal costs the others nothing."""

    name = "terms"
    answer = Terms
    by_site = True

    def question(self, findings: Findings) -> AskTerms:
        return AskTerms()

    def conclude(self, findings: Findings, replies: Replies[Terms]) -> Findings:
        if replies.left_out:
            reasons = listing(f"{site}: {reason}" for site, reason in replies.left_out.items())
            raise UserError(f"The study was refused before any training ({reasons}).")
        return replace(findings, terms=replies.by_site)
