"""The figures behind a run's report, from what the sites released."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedquilt.server.results import performances, total
from fedquilt.server.state import Findings, ServerState
from fedquilt.shared_models.combinations import largest, listed, names_of
from fedquilt.shared_models.figures import Combination, Coverage, Evidence, Performance, RunFigures, Step
from fedquilt.shared_models.intervals import wilson
from fedquilt.shared_models.networks.contract import can_train
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.payloads import Details, Scores
from fedquilt.shared_models.performance import has_class_mix
from fedquilt.shared_models.run_figures import by_terms
from fedquilt.shared_models.study import Protocol


def run_figures(protocol: Protocol, state: ServerState) -> RunFigures:
    findings, noised = state.findings, protocol.privacy is not None
    overall, sites = performances(protocol, findings.scores, noised)
    figures = RunFigures(
        protocol.classes,
        tuple(protocol.modalities),
        "noised" if noised else "released",
        overall,
        {site: sites.get(site, Performance()) for site in findings.terms},
        findings.fit.threshold,
        trained=_trained(protocol, findings),
        history=tuple(Step(r.round, r.stage, r.loss, r.validation_loss) for r in state.history),
    )
    return with_details(figures, protocol, findings, findings.scores)


def with_details(
    figures: RunFigures, protocol: Protocol, findings: Findings, scores: Mapping[str, Scores]
) -> RunFigures:
    """With the coverage, combinations and evidence that these scores hold."""
    coverage = {
        site: {
            name: _coverage(protocol, findings, site, name, scores[site].details if site in scores else None)
            for name in protocol.modalities
        }
        for site in findings.terms
    }
    summed = total(scores).details
    evidence = _evidence(figures.modalities, summed) if summed else ()
    return replace(figures, coverage=coverage, combinations=combinations(protocol, summed), evidence=evidence)


def combinations(protocol: Protocol, summed: Details | None) -> tuple[Combination, ...]:
    if summed is None:
        return ()
    names, sums = tuple(protocol.modalities), summed.combinations
    shown, codes = largest(sums[:-1, 0]), listed(len(names))
    rows = [
        *((names_of(codes[at], names), sums[at]) for at in shown),
        (None, np.delete(sums, shown, 0).sum(0)),
    ]

    def performance(subjects: float, right: float, error: float) -> Performance:
        if not has_class_mix(summed):
            return Performance(round(subjects), estimated=True)
        patients = subjects * max(summed.patients, 1) / sums[:, 0].sum()
        return Performance(
            round(subjects),
            accuracy=right / subjects,
            brier=error / subjects,
            intervals={"accuracy": wilson(right / subjects, float(patients))},
            estimated=summed.smoothed,
        )

    return tuple(Combination(which, performance(*row.tolist())) for which, row in rows if row[0] >= 1)


def _evidence(modalities: tuple[str, ...], summed: Details) -> tuple[Evidence, ...]:
    count = len(modalities)
    sources = [
        *(Evidence(name, "measured", 0, 0) for name in modalities),
        *(Evidence(name, "reconstructed", 0, 0) for name in modalities),
        Evidence("shared", "", 0, 0),
    ]
    order = [2 * count, *(at + status * count for at in range(count) for status in (0, 1))]
    return tuple(
        replace(sources[at], subjects=round(subjects), size=size / subjects)
        for at, (subjects, size) in zip(order, summed.evidence[order].tolist(), strict=True)
        if subjects >= 1
    )


def _coverage(protocol: Protocol, findings: Findings, site: str, name: str, own: Details | None) -> Coverage:
    at, census = list(protocol.modalities).index(name), findings.census.get(site)
    subjects = (own.covered if own else census and int(census.splits[0])) or None
    if name not in findings.declared(protocol, site):
        none = 0 if subjects else None
        return Coverage(
            "terms" if by_terms(protocol, site, name) else "policy", subjects, none, none, subjects
        )
    measured, absent, withheld = own.coverage[at].tolist() if own else (0, 0, 0)
    if measured + absent + withheld == subjects:
        counts = subjects, measured, absent, withheld
        return Coverage("measured" if measured else "consent" if withheld else "absent", *counts)
    measured = measured or (round(census.together[at, at]) if census else 0)
    return Coverage("measured", subjects, measured) if measured else Coverage("unknown", subjects)


def _trained(protocol: Protocol, findings: Findings) -> dict[str, dict[str, float]]:
    components = Network(protocol).core_components
    if protocol.privacy:
        return {
            name: {
                site: float(patients)
                for site, patients in findings.patients.items()
                if can_train(name, findings.declared(protocol, site))
            }
            for name in components
        }
    rounds = max((sums[-1] for sums in findings.trained.values()), default=0)
    return {
        name: {site: float(sums[at] / rounds) for site, sums in sorted(findings.trained.items()) if sums[at]}
        for at, name in enumerate(components if rounds else ())
    }
