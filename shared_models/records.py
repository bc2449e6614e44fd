"""Requests and replies as Flower records."""

import functools

import numpy as np
import safetensors
import safetensors.numpy

from fedquilt.shared_models.flower import Array, ArrayRecord, ConfigRecord, RecordDict
from fedquilt.shared_models.packing import Arrays, pack, unpack
from fedquilt.shared_models.payloads import QUESTIONS, Question, Request

REFUSED, FAILED = 100, 101  # the codes of a site's errors


def arrays_to_record(arrays: Arrays) -> RecordDict:
    """All in one Flower array, since making one costs more than a small array's arithmetic does."""
    data = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    return RecordDict({"arrays": ArrayRecord({"all": Array("uint8", (len(data),), "safetensors", data)})})


def bytes_of(content: RecordDict) -> bytes:
    """Flower's `array_records` would make a cycle, which holds the bytes until garbage is next collected."""
    record = content["arrays"]
    if not isinstance(record, ArrayRecord):
        raise KeyError("arrays")
    return record["all"].data


def arrays_from_record(content: RecordDict) -> Arrays:
    """Raises a KeyError or a ValueError where the content is anything else."""
    return _decoded(bytes_of(content))


def _decoded(data: bytes) -> Arrays:
    try:
        arrays = dict(sorted(safetensors.numpy.load(data).items()))
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise ValueError("the arrays could not be decoded") from error
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def request_to_record(request: Request) -> RecordDict:
    content = arrays_to_record(pack(request.question))
    content["request"] = ConfigRecord(
        {
            "question": type(request.question).__name__,
            "protocol": request.protocol,
            "round": request.round,
            "seed": request.seed,
            "run": request.run,
        }
    )
    return content


def request_from_record(content: RecordDict) -> Request:
    config = content["request"]
    question = _question(str(config["question"]), bytes_of(content))
    protocol, number, seed, run = (str(config[key]) for key in ("protocol", "round", "seed", "run"))
    return Request(question, protocol, int(number), int(seed), run)


@functools.lru_cache(maxsize=1)
def _question(kind: str, data: bytes) -> Question:
    """Sites in one process share it."""
    return unpack(QUESTIONS[kind], _decoded(data))
