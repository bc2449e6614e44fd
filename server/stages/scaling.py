"""Fitting the scaling from summed histograms and moments."""

from dataclasses import dataclass, replace

import numpy as np

from fedquilt.server.fleet import Replies
from fedquilt.server.stages.stage import OneRound, Outcome, Stage
from fedquilt.server.state import Findings
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.inputs import FLAG_DEVIATION, Scaling, Shape
from fedquilt.shared_models.packing import Arrays
from fedquilt.shared_models.payloads import AskHistograms, AskMoments, Histograms, Moments

POWERS = 4.0 ** np.arange(-30, 31)
FIRST_EDGES = np.concatenate([-POWERS[::-1], [0], POWERS])
ZOOMS = 4
ZOOM_EDGES = 65
SPREAD_PER_IQR = 1.5 / 1.35
SPREAD_PER_DISTANCE = 4.0
LEAST_DEVIATION = 1e-6


@dataclass(frozen=True)
class Zoom:
    edges: Arrays  # by modality, [numbers, edges]
    done: int = 0


class Quartiles(Stage[Zoom, Histograms]):
    """Finds each number's size among the powers of four, then zooms in on its quartiles.

    Bins never get much finer than a sixtieth of that span, unless most subjects share one value.
    """

    name = "quartiles"
    work = Zoom
    answer = Histograms

    @property
    def most_rounds(self) -> int:
        return 1 + ZOOMS

    def begin(self, findings: Findings) -> Zoom:
        modalities = self.protocol.modalities.items()
        return Zoom({name: np.tile(FIRST_EDGES, (Shape.of(m).numbers, 1)) for name, m in modalities})

    def ask(self, findings: Findings, work: Zoom) -> AskHistograms:
        return AskHistograms(work.edges)

    def advance(self, findings: Findings, work: Zoom, replies: Replies[Histograms]) -> Outcome[Zoom]:
        holders = findings.counted().together.diagonal()
        held = [name for name, count in zip(self.protocol.modalities, holders, strict=True) if count]
        # A modality whose holders all miss a round keeps what the rounds before found.
        edges, scalings = dict(work.edges), dict(findings.fit.scalings)
        for name in (name for name in held if name in replies.total.counts):
            counts = replies.total.counts[name]
            (low, _, first), (_, _, median), (_, high, third) = (
                quantile(work.edges[name], counts, share) for share in (0.25, 0.5, 0.75)
            )
            edges[name] = np.linspace(low, high, ZOOM_EDGES, axis=1)
            # Where half of the subjects share a value the quartiles say nothing, and the distance does.
            distance = replies.total.distances[name] / counts.sum(1).clip(min=1)
            tied = (third - first) * ZOOM_EDGES < 2 * np.ptp(work.edges[name], axis=1)
            spread = np.where(tied, SPREAD_PER_DISTANCE * distance, SPREAD_PER_IQR * (third - first))
            inputs = Shape.of(self.protocol.modalities[name]).inputs
            scalings[name] = Scaling(
                median, np.where(spread > 0, spread, 1), np.zeros(inputs), np.ones(inputs)
            )
        findings = findings.with_fit(scalings=scalings)
        if work.done < ZOOMS:
            return Outcome(findings, Zoom(edges, work.done + 1))
        if not scalings:
            raise UserError(
                "No site sent a histogram of any modality. Check that the sites which hold the data are "
                "connected, and have more training patients than their smallest group."
            )
        return Outcome(findings.with_together(self.protocol, findings.counted().together > 0))


def quantile(
    edges: np.ndarray, counts: np.ndarray, share: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row's histogram: the edges of the bin that holds a quantile, and the quantile within it.

    `counts` has an open bin at each end, which is taken to lie at its one edge.
    """
    rows = np.arange(len(edges))
    below, wanted = counts.cumsum(1), share * counts.sum(1)
    found = (below < wanted[:, None]).sum(1)
    low, high = edges[rows, (found - 1).clip(min=0)], edges[rows, found.clip(max=edges.shape[1] - 1)]
    short = (below[rows, found] - wanted) / counts[rows, found].clip(min=1e-12)
    return low, high, high - short * (high - low)


class Standardise(OneRound[Moments]):
    name = "moments"
    answer = Moments

    def question(self, findings: Findings) -> AskMoments:
        return AskMoments(findings.fit.scalings)

    def conclude(self, findings: Findings, replies: Replies[Moments]) -> Findings:
        scalings = dict(findings.fit.scalings)
        for name, (count, total, squares) in replies.total.powers.items():
            mean = total / count.clip(min=1)
            deviation = np.sqrt((squares / count.clip(min=1) - mean**2).clip(min=0))
            # Every flag is scaled as an even one would be: a rare one must not be blown up.
            divisor = np.where(np.arange(len(mean)) < len(scalings[name].centre), deviation, FLAG_DEVIATION)
            gain = np.divide(1, divisor, out=np.zeros_like(mean), where=deviation > LEAST_DEVIATION)
            scalings[name] = replace(scalings[name], mean=mean, gain=gain)
        return findings.with_fit(scalings=scalings)
