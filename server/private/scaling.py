"""Scaling from the study's ranges, and from noised histograms."""

import math
from dataclasses import replace

import numpy as np

from fedquilt.server.fleet import Replies
from fedquilt.server.private.weighting import voices, weights_of
from fedquilt.server.stages.scaling import SPREAD_PER_IQR, Zoom, quantile
from fedquilt.server.stages.stage import Outcome, Stage
from fedquilt.server.state import Findings
from fedquilt.shared_models.inputs import FLAG_DEVIATION, SQUASH_LIMIT, Scaling, Shape
from fedquilt.shared_models.payloads import AskColumnCounts, ColumnCounts
from fedquilt.shared_models.privacy.plan import counted_columns, histogram_rounds
from fedquilt.shared_models.study import Modality

POWERS = 4.0 ** np.arange(-6, 16)
FIRST_EDGES = np.concatenate([-POWERS[::-1], POWERS])
ZOOM_EDGES = 9
NOISE_FLOOR = 0.5  # in units of the noise: taken off each bin, so that an empty one stays nearly empty
# In units of the noise: how much fuller than an ordinary size an odd one must be, to be believed.
ODD_SIZE_HANDICAP = 2.0
DEVIATIONS_PER_RANGE = 5.0
LEAST_DEVIATION = 0.4
# Of an encoder's features, which are positive and have a mean square of one: their usual value, how much
# their means differ from that, and how much one feature varies between subjects.
FEATURE_CENTRE, FEATURE_MEANS_DEVIATION, FEATURE_DEVIATION = 0.75, 0.55, 0.4
# Hashed genotypes have random signs, and about half of their mean square differs between subjects.
GENOTYPE_DEVIATION = 0.7


def declared_scaling(modality: Modality) -> Scaling:
    """From the study alone: a number is centred in its range, which is taken to span five deviations."""
    shape = Shape.of(modality)
    if shape.image:
        ones = np.ones(shape.numbers)
        centre, deviation = (
            (FEATURE_CENTRE, FEATURE_DEVIATION) if modality.is_image else (0, GENOTYPE_DEVIATION)
        )
        return Scaling(centre * ones, 1.5 * deviation * ones, 0 * ones, 1.5 * ones)
    ranges = np.reshape([c.range or (-1, 1) for c in modality.columns.values() if not c.levels], (-1, 2))
    spread = np.ptp(ranges, axis=1) * 1.5 / DEVIATIONS_PER_RANGE
    gain = np.where(np.arange(shape.inputs) < shape.numbers, 1.5, 1 / FLAG_DEVIATION)
    return Scaling(ranges.mean(1), spread, np.zeros(shape.inputs), gain)


class PrivateScaling(Stage[Zoom, ColumnCounts]):
    """One histogram over the signed powers of four, and one inside the fullest pair of its bins."""

    name = "histograms"
    work = Zoom
    answer = ColumnCounts

    @property
    def most_rounds(self) -> int:
        return histogram_rounds(self.protocol)

    def weights(self, findings: Findings) -> dict[str, float]:
        return weights_of(voices(self.protocol, findings, AskColumnCounts))

    def begin(self, findings: Findings) -> Zoom:
        counts = {
            name: sum(not m.levels[c] for c in counted_columns(m))
            for name, m in self.protocol.modalities.items()
        }
        return Zoom({name: np.tile(FIRST_EDGES, (count, 1)) for name, count in counts.items()})

    def ask(self, findings: Findings, work: Zoom) -> AskColumnCounts:
        return AskColumnCounts(work.edges)

    def advance(self, findings: Findings, work: Zoom, replies: Replies[ColumnCounts]) -> Outcome[Zoom]:
        speakers = voices(self.protocol, findings, AskColumnCounts)
        heard = [voice for site, voice in speakers.items() if site not in replies.left_out]
        edges, scalings = dict(work.edges), dict(findings.fit.scalings)
        noises = {
            name: math.hypot(*(v.weight * v.noise for v in heard if name in v.modalities))
            for name in scalings
        }
        for name, sums in replies.total.features.items():
            scalings[name] = _with_features(scalings[name], sums, noises[name], work.done)
        for name, counts in replies.total.numbers.items():
            if name not in scalings:
                continue
            noise = noises[name]
            modality = self.protocol.modalities[name]
            scalings[name] = _with_flags(
                scalings[name], modality, counts, replies.total.categories[name], work.done
            )
            if work.edges[name].shape[1] == ZOOM_EDGES:
                kept = (counts[:, :-1] - NOISE_FLOOR * noise).clip(min=1e-3 * noise)
                scalings[name] = _with_numbers(scalings[name], modality, work.edges[name], kept)
            else:
                edges[name] = _fullest_pair(counts[:, 1:-2], noise)
                # This stands if the modality's holders miss the next round.
                even = np.ones((len(counts), ZOOM_EDGES + 1))
                scalings[name] = _with_numbers(scalings[name], modality, edges[name], even)
        findings = findings.with_fit(scalings=scalings)
        return Outcome(findings, Zoom(edges, work.done + 1) if work.done + 1 < self.most_rounds else None)


def _fullest_pair(counts: np.ndarray, noise: float) -> np.ndarray:
    """Edges inside the two neighbouring bins that hold the most. Those around zero say little about size."""
    low, high = FIRST_EDGES[:-2], FIRST_EDGES[2:]
    zero = counts.shape[1] // 2
    counts = np.where(np.arange(counts.shape[1]) == zero, 0, counts)
    oddness = (low < 0) + (np.abs(np.log10(np.abs(low * high)) / 2 - 1) / 3) ** 2
    found = (counts[:, :-1] + counts[:, 1:] - ODD_SIZE_HANDICAP * noise * oddness.clip(max=2)).argmax(1)
    low, high = low[found], high[found]
    geometric = np.sign(low)[:, None] * np.geomspace(np.abs(low), np.abs(high), ZOOM_EDGES, axis=1)
    return np.where((low * high > 0)[:, None], geometric, np.linspace(low, high, ZOOM_EDGES, axis=1))


def _closed(edges: np.ndarray) -> np.ndarray:
    """The edges, with one more at each end for the open bins."""
    reach = np.ptp(edges, axis=1, keepdims=True) / 3
    return np.hstack([edges[:, :1] - reach, edges, edges[:, -1:] + reach])


def _with_numbers(scaling: Scaling, modality: Modality, edges: np.ndarray, counts: np.ndarray) -> Scaling:
    """Centre, spread, mean and gain for the numbers that have a histogram."""
    closed, padded = _closed(edges), np.pad(counts, ((0, 0), (1, 1)))
    first, median, third = (quantile(closed, padded, share)[2] for share in (0.25, 0.5, 0.75))
    spread = SPREAD_PER_IQR * (third - first)
    middles = (closed[:, :-1] + closed[:, 1:]) / 2
    squashed = np.arcsinh((middles - median[:, None]) / spread[:, None]).clip(-SQUASH_LIMIT, SQUASH_LIMIT)
    mean = np.average(squashed, axis=1, weights=counts)
    deviation = np.sqrt(np.average((squashed - mean[:, None]) ** 2, axis=1, weights=counts))
    fitted = Scaling(*(array.copy() for array in vars(scaling).values()))
    at = counted_numbers(modality)
    fitted.centre[at], fitted.spread[at], fitted.mean[at] = median, spread, mean
    fitted.gain[at] = 1 / deviation.clip(min=LEAST_DEVIATION)
    return fitted


def _with_flags(
    scaling: Scaling, modality: Modality, numbers: np.ndarray, categories: np.ndarray, done: int
) -> Scaling:
    """Centre the flags. Every round counts them alike, so the rounds are averaged."""
    shape, levels = Shape.of(modality), np.array([count for count in modality.levels if count], dtype=int)
    groups = np.split(categories, np.cumsum(levels + 1))[:-1]
    # All columns of a modality count the same patients. Totals over few bins are the least noisy.
    totals = np.concatenate([numbers.sum(1), [group.sum() for group in groups]])
    if not len(totals):
        return scaling
    bins = np.concatenate([np.full(len(numbers), numbers.shape[1]), levels + 1])
    total = max(float(np.average(totals, weights=1 / bins)), 1e-9)
    at = np.concatenate(
        [shape.numbers + counted_numbers(modality), np.arange(shape.inputs - levels.sum(), shape.inputs)]
    )
    shares = (np.concatenate([numbers[:, -1], *(group[:-1] for group in groups)]) / total).clip(0, 1)
    mean = scaling.mean.copy()
    mean[at] += (shares - mean[at]) / (done + 1)
    return replace(scaling, mean=mean)


def _with_features(scaling: Scaling, sums: np.ndarray, noise: float, done: int) -> Scaling:
    """Move an image's centre towards its noised mean, as far as that deserves trust."""
    per_subject = math.sqrt(len(scaling.centre)) / max(float(sums[-1]), noise)
    trust = 1 / (1 + done + (noise * per_subject / FEATURE_MEANS_DEVIATION) ** 2)
    return replace(scaling, centre=scaling.centre + trust * (sums[:-1] * per_subject - scaling.centre))


def counted_numbers(modality: Modality) -> np.ndarray:
    """Where the numbers without a range stand among all of a modality's numbers."""
    return np.flatnonzero([not column.range for column in modality.columns.values() if not column.levels])
