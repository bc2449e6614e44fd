"""What a run guarantees, as data for `metrics.json` and `model.json`, and in words for a privacy officer."""

import textwrap
from collections.abc import Mapping
from typing import Any

from fedquilt.shared_models.payloads import Terms
from fedquilt.shared_models.privacy.plan import clip_norm, plan_for
from fedquilt.shared_models.study import Protocol
from fedquilt.shared_models.study.own import Own

FILE = "privacy.txt"
UNIT = "adding or removing one patient, with all of that patient's rows"
NOT_COVERED = (
    "the study file, even when `fedquilt init` drafted it",
    "settings that were tuned on these patients",
    "how long a site takes to answer, and whether it runs out of memory",
    "floating-point rounding within a network, which the proof treats as exact",
    "a simulation's exact outputs: the test metrics, report.html, figures.json, subjects.csv and the hash "
    "in run.json",
    "a patient's rows at another site or under another patient id: such a patient bears both budgets",
)
OWN_NETWORK = "a network of the study's own, if on any input it lets one patient's rows affect another's"
NOT_PRIVATE = (
    "This study ran without differential privacy. No row left a site, but the sums that did, and the "
    "model's weights and scores, can reveal patients. Each site's ledger lists the run as unbounded."
)
SEEDED = (
    "NO GUARANTEE: the noise was fixed by --seed, so anyone who knows the seed can take it off. "
    "The figures below are what the same run guarantees without a seed."
)

Statement = dict[str, Any]


def make_statement(protocol: Protocol, terms: Mapping[str, Terms], seeded: bool) -> Statement | None:
    if protocol.privacy is None:
        return None
    sites: dict[str, Statement] = {}
    for site, own in terms.items():
        plan = plan_for(protocol, site)
        sites[site] = {
            "epsilon": plan.epsilon,
            "delta": plan.delta,
            "accountant": plan.accountant,
            "releases": [
                {"name": each.name, "patients": each.patients, "share": each.share, **vars(each.mechanism)}
                for each in plan.releases.values()
            ],
            "other_runs": {
                "epsilon": own.other_epsilon,
                "delta": own.other_delta,
                "unbounded": own.unbounded,
            },
        }
    return {
        "guarantee": not seeded,
        "unit": UNIT,
        "epsilon": max(site["epsilon"] for site in sites.values()),
        "delta": protocol.privacy.delta,
        "clip": clip_norm(protocol),
        "sites": sites,
        "not_covered": [*NOT_COVERED, *[OWN_NETWORK] * isinstance(protocol.model.name, Own)],
    }


def claim(statement: Statement) -> str:
    return (
        f"All that each site sent is (epsilon, delta)-differentially private for {statement['unit']}. "
        f"The largest epsilon at any site is {statement['epsilon']:.4g}, with delta {statement['delta']:g}. "
        "A site need trust neither the coordinator nor the other sites. A patient is in training, "
        "validation or test, and so bears the releases of one alone. The accountants are Opacus's. "
        "Noise is in units of what one patient can add to a "
        f"release: for gradients, a norm of {statement['clip']:.4g}."
    )


def in_words(study: str, statement: Statement | None) -> str:
    paragraphs = [f"Privacy statement: {study}"]
    if statement is None:
        return "\n\n".join([*paragraphs, textwrap.fill(NOT_PRIVATE, 100)]) + "\n"
    texts = [SEEDED] * (not statement["guarantee"]) + [claim(statement)]
    paragraphs += [textwrap.fill(text, 100) for text in texts]
    paragraphs += [_site_in_words(site, own) for site, own in statement["sites"].items()]
    paragraphs.append("\n- ".join(["Not covered:", *statement["not_covered"]]))
    return "\n\n".join(paragraphs) + "\n"


def _site_in_words(site: str, own: Statement) -> str:
    lines = [
        f"{site}: epsilon {own['epsilon']:.4g}, delta {own['delta']:g}, {own['accountant']} accounting",
        f"  {'release':20}{'patients':11}{'times':>6}{'sampled':>9}{'noise':>9}{'share':>7}",
    ]
    row = "  {name:20}{patients:11}{count:6}{rate:9.4g}{noise:9.4g}{share:7.0%}"
    lines += [row.format(**release) for release in own["releases"]]
    others = own["other_runs"]
    if others["epsilon"]:
        lines.append(
            f"  Other runs here reserved a further epsilon {others['epsilon']:g}, delta {others['delta']:g}."
        )
    if others["unbounded"]:
        lines.append("  This site also joined a study without privacy, so its patients' total is unbounded.")
    return "\n".join(lines)
