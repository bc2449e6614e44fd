"""Before any patient's data is touched: will each site take part, and with which modalities?"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from fedquilt.server.stages.stage import Opening
from fedquilt.server.state import Findings
from fedquilt.shared_models.payloads import AskTerms, Terms


class Agree(Opening[Terms]):
    name = "terms"
    answer = Terms

    def question(self, findings: Findings) -> AskTerms:
        return AskTerms()

    def awaits(self, findings: Findings, site: str) -> bool:
        return site not in findings.terms

    def admit(self, findings: Findings, answers: Mapping[str, Terms], refused: Collection[str]) -> Findings:
        return replace(findings, terms=dict(sorted({**findings.terms, **answers}.items())))
