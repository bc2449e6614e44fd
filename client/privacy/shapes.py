"""A private request's arrays, checked against the protocol before any patient's data is touched.

An array with an axis too many broadcasts against the subjects only if it is as long as they are many, and a
malformed one may fail only if the sample holds somebody. Whether the site failed would then give away an
exact count, free of charge. Any values are safe, so they are not looked at.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from fedquilt.client.workspace import Workspace
from fedquilt.shared_models import payloads
from fedquilt.shared_models.errors import Refusal
from fedquilt.shared_models.inputs import Scaling, Shape
from fedquilt.shared_models.privacy.plan import counted_columns

MOST_EDGES = 256
MALFORMED = "the request's arrays do not fit the study"

Expected = Iterator[tuple[np.ndarray | None, tuple[int, ...]]]


def require_shapes(site: Workspace, question: payloads.Question) -> None:
    for array, shape in _expected(site, question):
        if array is None or array.shape != shape or array.dtype not in (np.float32, np.float64):
            raise Refusal(MALFORMED)


def _expected(site: Workspace, question: payloads.Question) -> Expected:
    parameters = (site.network.components.size,)
    match question:
        case payloads.AskColumnCounts(edges):
            for name in site.modalities:
                modality, own = site.protocol.modalities[name], edges.get(name)
                numbers = sum(not modality.levels[column] for column in counted_columns(modality))
                yield own, (numbers, min(own.shape[-1], MOST_EDGES) if own is not None and own.ndim else 0)
        case payloads.AskGradient():
            yield from _scalings(site, question.scalings)
            yield question.weights, parameters
            yield question.blend, (2,)
            if question.teacher is not None:
                yield question.teacher if site.protocol.model.stages > 1 else None, parameters
        case payloads.AskScores(fit) | payloads.AskCalibrationSums(fit) | payloads.AskRisks(fit):
            yield from _scalings(site, fit.scalings)
            yield fit.weights, parameters
            yield fit.blend, (2,)
            yield fit.prior, (len(site.protocol.classes),)
            if fit.offsets is not None:
                yield fit.offsets, (len(site.protocol.modalities), len(site.protocol.classes))
            if fit.calibration:
                yield fit.calibration.shift, fit.prior.shape


def _scalings(site: Workspace, scalings: Mapping[str, Scaling]) -> Expected:
    for name in scalings.keys() & site.modalities:
        scaling, shape = scalings[name], Shape.of(site.protocol.modalities[name])
        yield from ((array, (shape.numbers,)) for array in (scaling.centre, scaling.spread))
        yield from ((array, (shape.inputs,)) for array in (scaling.mean, scaling.gain))
