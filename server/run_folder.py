"""The folder of one run: what it was started with, its checkpoint, and its results."""

import time
import uuid
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fedquilt.server.checkpoint import load_checkpoint, save_checkpoint
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.state import ServerState
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.folders import RUN_FORMAT, RUN_RECORD
from fedquilt.shared_models.storage import is_occupied, read_json, write_json, write_whole
from fedquilt.shared_models.study import Study, dump_study, parse_study, resolved, vary

RECORD, FORMAT = RUN_RECORD, RUN_FORMAT
STUDY = "study.yaml"
MAY_CHANGE = ("data", "training.device", "federation.quorum", "federation.deadline")
CHECKPOINT = "checkpoint.safetensors"
# Without privacy, rounds are repeatable, so quick ones need not each be saved.
SECONDS_BETWEEN_CHECKPOINTS = 1.0


@dataclass
class RunFolder:
    path: Path
    name: str  # of the run, in the sites' ledgers
    seed: int | None
    _saved_at: float = 0.0

    def start(self, coordinator: Coordinator) -> ServerState:
        """The state at the last checkpoint, or else before round 1."""
        if (self.path / CHECKPOINT).is_file():
            return load_checkpoint(self.path / CHECKPOINT, coordinator.stages)
        return coordinator.first_state()

    def checkpoint(self, state: ServerState, always: bool) -> None:
        if always or state.work is None or time.monotonic() - self._saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
            save_checkpoint(self.path / CHECKPOINT, state)
            self._saved_at = time.monotonic()


def earlier_study(path: Path) -> Study | None:
    """The study that a run was started with, if the folder holds a run."""
    if not (path / RECORD).is_file():
        return None
    return parse_study(read_json(path / RECORD, FORMAT)["study"], str(path / RECORD))


def as_begun(study: Study, path: Path) -> Study:
    """The study to resume a run with. One that began before studies had `calibration` goes on without."""
    if (path / RECORD).is_file() and "calibration" not in read_json(path / RECORD, FORMAT)["study"]:
        return vary(study, {"calibration.method": "none"})
    return study


def open_run(path: Path, study: Study, seed: int | None, data: str, resume: bool) -> RunFolder:
    """Make a new run folder or, to resume, check that the study, seed and `data` hash are unchanged."""
    if earlier := earlier_study(path):
        if not resume:
            raise UserError(
                f"{path} already holds a run. Add --resume to continue it, or give another --out."
            )
        record = read_json(path / RECORD, FORMAT)
        changed = [key for key in _differences(resolved(earlier), resolved(study)) if key not in MAY_CHANGE]
        changed += ["the seed"] * (seed not in (None, record["seed"])) + ["the data"] * (
            data != record["data"]
        )
        if changed:
            raise UserError(
                f"Cannot resume {path}, since this changed after it began: {listing(changed)}. "
                "Undo that, or start a new run with another --out."
            )
    elif is_occupied(path):
        raise UserError(f"{path} exists, and is not a run. Give a new or empty folder as --out.")
    else:
        versions = {package: version(package) for package in ("fedquilt", "flwr", "torch", "numpy")}
        record = {
            "format": FORMAT,
            "run": uuid.uuid4().hex,
            "seed": seed,
            "data": data,
            "versions": versions,
            "study": resolved(study),
        }
        write_json(path / RECORD, record)
    write_whole(path / STUDY, dump_study(study))
    return RunFolder(path, record["run"], record["seed"])


def _differences(before: Any, after: Any, key: str = "") -> list[str]:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return [] if before == after else [key]
    names = before | after
    found = [k for n in names for k in _differences(before.get(n), after.get(n), f"{key}.{n}".lstrip("."))]
    ordered = key == "modalities" or key.endswith(".columns")
    return found or ([f"the order of {key}"] if ordered and list(before) != list(after) else [])
