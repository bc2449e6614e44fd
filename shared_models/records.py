"""Requests and replies as Flower records."""

import numpy as np

from fedquilt.shared_models.flower import Array, ArrayRecord, ConfigRecord, RecordDict
from fedquilt.shared_models.packing import Arrays, pack, unpack
from fedquilt.shared_models.payloads import QUESTIONS, Request

REFUSED, FAILED = 100, 101  # the codes of a site's errors


def arrays_to_record(arrays: Arrays) -> RecordDict:
    # Bare bytes, since parsing the header of NumPy's own format costs more than a small array does.
    record = {name: Array(a.dtype.str, a.shape, "raw", a.tobytes()) for name, a in arrays.items()}
    return RecordDict({"arrays": ArrayRecord(record)})


def arrays_from_record(content: RecordDict) -> Arrays:
    """The arrays are read-only views of the message."""
    record = content.array_records["arrays"]
    return {name: np.frombuffer(a.data, dtype=a.dtype).reshape(a.shape) for name, a in record.items()}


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
    config = content.config_records["request"]
    question = unpack(QUESTIONS[str(config["question"])], arrays_from_record(content))
    protocol, number, seed, run = (str(config[key]) for key in ("protocol", "round", "seed", "run"))
    return Request(question, protocol, int(number), int(seed), run)
