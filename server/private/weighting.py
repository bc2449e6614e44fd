"""How much each site's noised sums count. It follows from public figures, and is fixed before training."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedquilt.server.state import Findings
from fedquilt.shared_models.payloads import Question
from fedquilt.shared_models.privacy.accounting import Mechanism
from fedquilt.shared_models.privacy.plan import count_columns, plan_for
from fedquilt.shared_models.study import Protocol


@dataclass(frozen=True)
class Voice:
    weight: float
    patients: float
    noise: float  # in one release, in units of its sensitivity
    modalities: tuple[str, ...]


def mechanisms(protocol: Protocol, findings: Findings, question: type[Question]) -> dict[str, Mechanism]:
    """Of the sites whose plan has this release."""
    releases = {site: plan_for(protocol, site).releases.get(question) for site in findings.terms}
    return {site: release.mechanism for site, release in releases.items() if release}


def voices(protocol: Protocol, findings: Findings, question: type[Question]) -> dict[str, Voice]:
    """Weight each site's sum so that its mean counts by the inverse of its variance.

    That variance is the noise over the whole run, and the spread of the site's own patients. Where noise
    is slight the weights are equal, as in pooled training: a sum already grows with its site's size.
    """
    found, columns = {}, count_columns(protocol)
    for site, mechanism in mechanisms(protocol, findings, question).items():
        if site not in findings.patients:
            continue
        patients = findings.patients[site]
        variance = (mechanism.noise / mechanism.rate) ** 2 / mechanism.count + patients / columns
        found[site] = Voice(patients / variance, patients, mechanism.noise, findings.declared(protocol, site))
    return found


def weights_of(heard: Mapping[str, Voice]) -> dict[str, float]:
    return {site: voice.weight for site, voice in heard.items()}
