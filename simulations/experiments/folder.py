"""An experiment's folder: its record, and each trial's predictions, so that it can resume."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fedquilt.reports.progress import Progress
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.folders import EXPERIMENT_FORMAT, EXPERIMENT_RECORD
from fedquilt.shared_models.storage import is_occupied, read_json, write_json, write_whole
from fedquilt.shared_models.study import Study, resolved, vary
from fedquilt.simulations.experiments.methods import METHODS
from fedquilt.simulations.experiments.predictions import Predicted
from fedquilt.simulations.experiments.trials import Trial


@dataclass(frozen=True)
class ExperimentFolder:
    path: Path

    def as_begun(self, study: Study, progress: Progress) -> Study:
        """A folder that began before studies had `calibration` goes on without, unless the study asks."""
        if not self._began_uncalibrated() or study.typed.get("calibration"):
            return study
        progress.note(
            f"{self.path} was begun by FedQuilt 0.1, so its runs stay uncalibrated. "
            "For calibrated ones, give another --out."
        )
        return vary(study, {"calibration.method": "none"})

    def open(self, study: Study, trials: Sequence[Trial], resume: bool, about: dict[str, Any]) -> None:
        """Record the plan, and with it all that a report needs beside the tables."""
        keys, earlier = [trial.key for trial in trials], self._record()
        if earlier is None and is_occupied(self.path):
            raise UserError(
                f"{self.path} exists, and is not an experiment. Give a new or empty folder as --out."
            )
        if earlier and not resume and earlier["trials"] not in (keys, [trial.first_key for trial in trials]):
            raise UserError(
                f"{self.path} holds another experiment. Give another --out, or add --resume to reuse the "
                "runs that the two share and replace its tables."
            )
        record = {
            "format": EXPERIMENT_FORMAT,
            **about,
            "methods": {trial.method: METHODS[trial.method].description for trial in trials},
            "varied": list(trials[0].varied),
            "folds": len({trial.fold for trial in trials}),
            "seeds": len({trial.seed for trial in trials}),
            "versions": {name: version(name) for name in ("fedquilt", "torch", "numpy", "scikit-learn")},
            "study": resolved(study),
            "began_uncalibrated": self._began_uncalibrated() and not study.calibration.wanted,
            "trials": keys,
        }
        write_json(self.path / EXPERIMENT_RECORD, record)

    def holds(self, trial: Trial) -> bool:
        return self._file(trial).is_file()

    def save(self, trial: Trial, predicted: Predicted) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(predicted).items()}
        write_whole(self._file(trial), safetensors.numpy.save(arrays))

    def load(self, trial: Trial) -> Predicted:
        file = self._file(trial)
        try:
            arrays = safetensors.numpy.load_file(file)
            return Predicted(**arrays) if "classes" in arrays else Predicted.of(arrays["probabilities"])
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise UserError(f"{file} is damaged. Remove it, and its run will be done again.") from error

    def _file(self, trial: Trial) -> Path:
        first, own = (self.path / "trials" / f"{key}.safetensors" for key in (trial.first_key, trial.key))
        return first if first.is_file() else own

    def _record(self) -> dict[str, Any] | None:
        return (
            read_json(self.path / EXPERIMENT_RECORD, EXPERIMENT_FORMAT)
            if (self.path / EXPERIMENT_RECORD).is_file()
            else None
        )

    def _began_uncalibrated(self) -> bool:
        return (record := self._record()) is not None and record.get("began_uncalibrated", True)
