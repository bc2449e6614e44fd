"""What a site adds to its test scores without privacy. No two of these sums differ by a small group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fedquilt.client.answers.groups import Groups
from fedquilt.client.data.cohort import TRAIN, Cohort
from fedquilt.client.prediction import attribute, reconstructible
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.combinations import codes_of, listed
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.metrics import (
    BINS,
    brier_scores,
    decide,
    decisions_in,
    headline,
    positions,
    softmax,
)
from fedquilt.shared_models.payloads import Details

# Under a smallest group. Chosen weights then cannot write a patient's values into a sum's many digits.
LARGEST_EVIDENCE, DECIMALS = 40.0, 2


@dataclass(frozen=True)
class Tested:
    """The test subjects that count."""

    subjects: Cohort
    groups: Groups
    logits: np.ndarray  # [subjects, classes]
    evidence: np.ndarray  # [subjects, modalities, classes]
    fit: Fit

    def by_side(self, counts: Callable[[np.ndarray, int], np.ndarray]) -> np.ndarray:
        """[classes, 2, bins]: the `counts` for each class of the other classes' subjects, and of its own.

        The first of two classes mirrors the second. Cut into runs from their other end, the same scores
        would give runs that differ from these by one patient.
        """
        labels, classes = self.subjects.roster.labels, self.logits.shape[1]
        found = np.array(
            [[counts(labels != at, at), counts(labels == at, at)] for at in range(classes)[headline(classes)]]
        )
        return np.concatenate([found[:, ::-1, ::-1], found]) if classes == 2 else found

    def decided(self, among: np.ndarray, label: int) -> np.ndarray:
        """[2]: how many of some subjects were not predicted to be of this class, and how many were."""
        chosen = self.chosen(among, label)
        return np.array([among.sum() - chosen, chosen])

    def chosen(self, among: np.ndarray, labels: np.ndarray | int) -> int:
        """How many of some subjects were predicted to be of these classes.

        Under a smallest group it is read off their smoothed margins, and so rests on whole runs of patients.
        """
        if not self.groups.ruled:
            return int((decide(softmax(self.logits), self.fit.threshold) == labels)[among].sum())
        bins = self._margin_bins[np.arange(len(among)), labels][among]
        return int(self.groups.take(among).smoothed(bins, BINS)[BINS // 2 :].sum())

    @cached_property
    def _margin_bins(self) -> np.ndarray:
        """[subjects, classes]: by how much each class leads the best of the others, as a histogram's bin."""
        logits = self.logits
        if self.fit.threshold is not None:
            logits = logits - [0, logit(np.clip(self.fit.threshold, 1e-300, 1 - 1e-16))]
        second, first = np.sort(logits, axis=1)[:, -2:].T[..., None]
        return positions(expit(logits - np.where(logits == first, second, first)), BINS)


def details(site: Workspace, tested: Tested, confusion: np.ndarray | None) -> Details:
    """`confusion` is None where it is withheld."""
    measured = tested.subjects.present & [name in tested.fit.scalings for name in site.protocol.modalities]
    rows, pooled = _rows(tested.groups, measured), len(listed(measured.shape[1]))
    decisions = tested.by_side(tested.decided) if confusion is None else decisions_in(confusion)
    # This follows from the rest of the answer and the policy, so it does not say whether a class has anybody.
    doubtful = (decisions[:, 1].sum(1) == 0) & (confusion is None and len(tested.subjects) > 0)
    # Counts among the pooled subjects would follow from these sums and the combinations', and may be small.
    apart = (rows < pooled) | (not tested.groups.ruled)
    return Details(
        tested.groups.ruled,
        len(pd.unique(tested.groups.patients)),
        decisions,
        doubtful * (tested.groups.smallest - 1),
        _combinations(tested, rows, pooled),
        _evidence(site, tested, measured, apart),
        *_coverage(site, tested, apart),
    )


def _rows(groups: Groups, measured: np.ndarray) -> np.ndarray:
    """Each subject's place among the listed combinations. One past the last pools the unlisted, the small,
    and the next smallest until the pool is not small itself.
    """
    known = listed(measured.shape[1])
    rows = pd.Index(known).get_indexer(pd.Index(codes_of(measured)))
    rows[rows < 0] = len(known)
    if groups.ruled:
        sizes = pd.Series(groups.patients).groupby(rows).nunique().drop(len(known), errors="ignore")
        for row, size in sizes.sort_values(kind="stable").items():
            if size >= groups.smallest and not groups.take(rows == len(known)).too_few:
                break
            rows[rows == row] = len(known)
    return rows


def _combinations(tested: Tested, rows: np.ndarray, pooled: int) -> np.ndarray:
    labels, sums = tested.subjects.roster.labels, np.zeros((pooled + 1, 3))
    errors = brier_scores(softmax(tested.logits), labels)
    for row in np.unique(rows):
        among = rows == row
        sums[row] = among.sum(), tested.chosen(among, labels), errors[among].sum()
    return sums.round(DECIMALS) if tested.groups.ruled else sums


def _evidence(site: Workspace, tested: Tested, measured: np.ndarray, apart: np.ndarray) -> np.ndarray:
    fit, groups, measured = tested.fit, tested.groups.take(apart), measured[apart]
    withheld, parts = tested.subjects.roster.withheld[apart], tested.evidence[apart]
    possible = reconstructible(site.network, fit, measured)
    reconstructed = attribute(site.network, fit, measured, withheld, parts)
    shared = tested.logits[apart] - fit.baseline - parts.sum(1)
    # The combinations tell for how many it is possible, so the rest of those are known to withhold it.
    shown = ~groups.small(reconstructed) & ~groups.small(possible & withheld)
    members = np.column_stack([measured, reconstructed & shown, np.ones(len(measured), bool)])
    sizes = np.ptp(parts, axis=2)
    sizes = np.column_stack([sizes, sizes, np.ptp(shared, axis=1)])
    sizes = np.where(members, sizes, 0)
    summed = sizes.clip(max=LARGEST_EVIDENCE).sum(0).round(DECIMALS) if groups.ruled else sizes.sum(0)
    return np.column_stack([members.sum(0), summed])


def _coverage(site: Workspace, tested: Tested, apart: np.ndarray) -> tuple[int, np.ndarray]:
    if site.protocol.terms(site.policy.site).role == "test":
        subjects, groups, strata = tested.subjects, tested.groups, [apart, ~apart]
    else:
        subjects, groups = site.subjects(TRAIN), Groups.of(site, TRAIN)
        strata = [np.ones(len(subjects), bool)]

    def clear(*parts: np.ndarray) -> np.ndarray:
        return ~np.any([groups.take(rows).small(part[rows]) for part in parts for rows in strata], axis=0)

    measured = subjects.present
    withheld = subjects.roster.withheld & ~measured
    absent = ~measured & ~withheld
    split = clear(measured, absent, withheld)
    counts = measured.sum(0) * clear(measured, ~measured), absent.sum(0) * split, withheld.sum(0) * split
    return 0 if groups.too_few else len(subjects), np.column_stack(counts)
