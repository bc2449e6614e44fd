"""The coordinator's state as one safetensors file."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from fedquilt.server.stages.stage import Stage
from fedquilt.server.state import Findings, RoundRecord, ServerState
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.packing import Arrays, pack, unpack
from fedquilt.shared_models.storage import check_format, write_whole

FORMAT = 1


def save_checkpoint(path: Path, state: ServerState) -> None:
    arrays = pack({"findings": state.findings, "work": state.work})
    header = {"format": FORMAT, "stage": state.stage, "history": [asdict(record) for record in state.history]}
    ordered = {name: array if array.flags.c_contiguous else array.copy() for name, array in arrays.items()}
    write_whole(path, safetensors.numpy.save(ordered, {"state": json.dumps(header)}))


def load_checkpoint(path: Path, stages: Sequence[Stage[Any, Any]]) -> ServerState:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()["state"])
        check_format(path, header["format"], FORMAT)
        arrays = safetensors.numpy.load_file(path)
        work = _under("work/", arrays)
        return ServerState(
            unpack(Findings, _under("findings/", arrays)),
            header["stage"],
            unpack(stages[header["stage"]].work, work) if work else None,
            tuple(RoundRecord(**record) for record in header["history"]),
        )
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Restore it from a copy, or start a new run.") from error


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
