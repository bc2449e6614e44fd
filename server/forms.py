"""The form that an answer must have, which follows from the protocol and the question alone."""

import functools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedquilt.shared_models import payloads
from fedquilt.shared_models.calibration import NOISED_RISK_BINS
from fedquilt.shared_models.combinations import listed
from fedquilt.shared_models.flower import ArrayRecord, RecordDict
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.metrics import BINS, NOISED_BINS
from fedquilt.shared_models.networks.contract import can_train
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.packing import Arrays, pack
from fedquilt.shared_models.records import arrays_from_record, bytes_of
from fedquilt.shared_models.study import Protocol

NOT_FINITE = "its update was not finite"
# By dtype. A sum of any number of sites' values this large is still finite.
LARGEST = {"|b1": 1, "<i8": 1e12, "<f4": 1e30, "<f8": 1e100}
LEAST_WEIGHT = 1e-9
HEADER_BYTES = 128  # for the reply, and for each array besides its name


class Malformed(Exception):
    """Why a reply cannot be used. The text holds nothing that the site chose."""


@dataclass(frozen=True)
class Slot:
    shape: tuple[int, ...]
    dtype: str
    signed: bool = True
    group: str | None = None  # a site may leave out all of a group's slots together

    @functools.cached_property
    def room(self) -> int:
        return HEADER_BYTES + math.prod(self.shape) * np.dtype(self.dtype).itemsize


Form = dict[str, Slot]


@dataclass(frozen=True)
class Asked:
    protocol: Protocol
    network: Network
    modalities: Collection[str]  # that the site declared

    def sizes(self, components: Collection[str]) -> dict[str, int]:
        """Of those components that the site can train."""
        slices = self.network.components.slices
        return {
            name: sum(part.stop - part.start for part in slices[name])
            for name in components
            if can_train(name, self.modalities)
        }


def read(content: RecordDict, form: Form) -> Arrays:
    """A reply's arrays, or `Malformed`."""
    record = content.get("arrays")
    if len(content) != 1 or not isinstance(record, ArrayRecord) or list(record) != ["all"]:
        raise Malformed("its reply was not a set of arrays")
    room = HEADER_BYTES + sum(len(name) + slot.room for name, slot in form.items())
    if len(bytes_of(content)) > room:
        raise Malformed(f"its reply was larger than the {room:,} bytes that the question allows")
    try:
        arrays = arrays_from_record(content)
    except ValueError as error:
        raise Malformed("its reply could not be decoded") from error
    if not form.keys() >= arrays.keys():
        raise Malformed("its reply held an array that was not asked for")
    begun = {None} | {form[name].group for name in arrays}
    for name, slot in form.items():
        if name not in arrays:
            if slot.group in begun:
                raise Malformed(f"its reply lacked '{name}'")
        elif arrays[name].shape != slot.shape or arrays[name].dtype != slot.dtype:
            raise Malformed(f"its '{name}' had the wrong shape or type")
    for name, array in arrays.items():
        least, most = (
            (float(array.min(initial=0)), float(array.max(initial=0))) if array.ndim else (array.item(),) * 2
        )
        if not -LARGEST[form[name].dtype] <= least <= most <= LARGEST[form[name].dtype]:
            raise Malformed(NOT_FINITE)
        if least < 0 and not form[name].signed:
            raise Malformed(f"its '{name}' was negative")
        # The coordinator divides by these.
        if name.startswith("weights/") and most and not (most >= LEAST_WEIGHT and arrays["subjects"] > 0):
            raise Malformed(f"its '{name}' was not a number of its subjects")
        if name.startswith("powers/") and array[::2].min(initial=0) < 0:
            raise Malformed(f"its '{name}' was negative")
    return arrays


def form_of(question: payloads.Question, asked: Asked) -> Form:
    return FORMS[type(question)](question, asked)


@functools.lru_cache(maxsize=4096)
def _key(field: str, name: str) -> str:
    return next(iter(pack({field: {name: 0}})))


def _counts(*shape: int, group: str | None = None) -> Slot:
    return Slot(shape, "<i8", False, group)


def _amounts(*shape: int, group: str | None = None) -> Slot:
    return Slot(shape, "<f8", False, group)


def _noised(*shape: int) -> Slot:
    return Slot(shape, "<f4")


def _terms(question: payloads.AskTerms, asked: Asked) -> Form:
    return {
        "modalities": Slot((len(asked.protocol.modalities),), "|b1"),
        "other_epsilon": _amounts(),
        "other_delta": _amounts(),
        "unbounded": Slot((), "|b1"),
    }


def _census(question: payloads.AskCensus, asked: Asked) -> Form:
    count = len(asked.protocol.modalities)
    classes = _counts(len(asked.protocol.classes))
    return {"splits": _counts(3), "classes": classes, "together": _amounts(count, count)}


def _histograms(question: payloads.AskHistograms, asked: Asked) -> Form:
    form = {}
    for name in asked.modalities:
        numbers, edges = question.edges[name].shape
        form[_key("counts", name)] = _counts(numbers, edges + 1, group=name)
        form[_key("distances", name)] = _amounts(numbers, group=name)
    return form


def _moments(question: payloads.AskMoments, asked: Asked) -> Form:
    return {
        _key("powers", name): Slot((3, len(scaling.mean)), "<f8", group=name)
        for name, scaling in question.scalings.items()
        if name in asked.modalities
    }


def _direct_gradients(question: payloads.AskDirectGradients, asked: Asked) -> Form:
    form = {}
    for name in asked.sizes(question.weights):
        shape, group = question.weights[name].shape, name if "/" in name else None
        form[_key("gradients", name)] = Slot(shape, "<f4", group=group)
        form[_key("squares", name)] = Slot(shape[-1:], "<f4", False, group)
    return form | dict.fromkeys(["loss", "held_out_loss"], _amounts(*shape[:2]))


def _update(question: payloads.AskUpdate, asked: Asked) -> Form:
    form = {
        "subjects": _counts(),
        "loss": Slot((), "<f8"),
        "validation_subjects": _counts(),
        "validation_loss": _amounts(),
    }
    for name, size in asked.sizes(asked.network.core_components if question.steps else ()).items():
        form[_key("changes", name)] = Slot((size,), "<f4", group=name)
        form[_key("weights", name)] = _amounts(group=name)
        if question.squares is not None:
            form[_key("squares", name)] = Slot((size,), "<f4", False, name)
    return form


def _blend_losses(question: payloads.AskBlendLosses, asked: Asked) -> Form:
    return {"losses": _amounts(len(question.shares))}


def _calibration_sums(question: payloads.AskCalibrationSums, asked: Asked) -> Form:
    size, dtype = 1 + len(asked.protocol.classes), "<f4" if asked.protocol.privacy else "<f8"
    return {"gradient": Slot((size,), dtype), "curvature": Slot((size, size), dtype)}


def _risks(question: payloads.AskRisks, asked: Asked) -> Form:
    return {"histograms": _noised(2, NOISED_RISK_BINS) if asked.protocol.privacy else _counts(2, BINS)}


def _evidence_sums(question: payloads.AskEvidenceSums, asked: Asked) -> Form:
    rows, classes = len(asked.protocol.modalities) + 1, len(asked.protocol.classes)
    return {
        "sums": Slot((rows, classes), "<f8"),
        "subjects": _counts(rows),
        "offsets": Slot((rows - 1, classes), "<f8"),
    }


def _scores(question: payloads.AskScores, asked: Asked) -> Form:
    classes = len(asked.protocol.classes)
    if asked.protocol.privacy:
        return {"confusion": _noised(classes, classes), "histograms": _noised(classes, 2, NOISED_BINS)}
    modalities = len(asked.protocol.modalities)
    return {
        "confusion": _counts(classes, classes),
        "histograms": _counts(classes, 2, BINS),
        "details/smoothed": Slot((), "|b1"),
        "details/patients": _counts(),
        "details/decisions": _counts(classes, 2, 2),
        "details/unseen": _counts(classes),
        "details/combinations": _amounts(len(listed(modalities)) + 1, 3),
        "details/evidence": _amounts(2 * modalities + 1, 2),
        "details/covered": _counts(),
        "details/coverage": _counts(modalities, 3),
    }


def _class_counts(question: payloads.AskClassCounts, asked: Asked) -> Form:
    return {"classes": _noised(len(asked.protocol.classes))}


def _column_counts(question: payloads.AskColumnCounts, asked: Asked) -> Form:
    form = {}
    for name in asked.modalities:
        modality = asked.protocol.modalities[name]
        if modality.has_features:
            form[_key("features", name)] = _noised(Shape.of(modality).numbers + 1)
        else:
            numbers, edges = question.edges[name].shape
            form[_key("numbers", name)] = _noised(numbers, edges + 2)
            form[_key("categories", name)] = _noised(sum(count + 1 for count in modality.levels if count))
    return form


def _gradient(question: payloads.AskGradient, asked: Asked) -> Form:
    sizes = asked.sizes(asked.network.components.slices)
    return {_key("sums", name): _noised(size) for name, size in sizes.items()}


FORMS: dict[type[payloads.Question], Callable[[Any, Asked], Form]] = {
    payloads.AskTerms: _terms,
    payloads.AskCensus: _census,
    payloads.AskHistograms: _histograms,
    payloads.AskMoments: _moments,
    payloads.AskDirectGradients: _direct_gradients,
    payloads.AskUpdate: _update,
    payloads.AskBlendLosses: _blend_losses,
    payloads.AskCalibrationSums: _calibration_sums,
    payloads.AskRisks: _risks,
    payloads.AskEvidenceSums: _evidence_sums,
    payloads.AskScores: _scores,
    payloads.AskClassCounts: _class_counts,
    payloads.AskColumnCounts: _column_counts,
    payloads.AskGradient: _gradient,
}
