"""A trained model on disk: JSON and safetensors, and never a pickle."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.inputs import Scaling, Shape
from fedquilt.shared_models.packing import pack, unpack
from fedquilt.shared_models.privacy import statement
from fedquilt.shared_models.storage import read_json, write_json, write_whole
from fedquilt.shared_models.study import Protocol, Study, parse_study, resolved

FORMAT = 2  # format 1 has no calibration and no threshold
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Model:
    study: Study
    fit: Fit
    privacy: statement.Statement | None = None

    def save(self, folder: Path) -> None:
        fitted = pack(replace(self.fit, weights=np.empty(0)))
        del fitted["weights"]
        study = {k: v for k, v in resolved(self.study).items() if k not in ("data", "simulation")}
        write_whole(folder / WEIGHTS, safetensors.numpy.save({"weights": self.fit.weights}))
        description = {
            "format": FORMAT,
            "fedquilt": version("fedquilt"),
            "study": study,
            "privacy": self.privacy,
            "fitted": {name: array.tolist() for name, array in sorted(fitted.items())},
        }
        write_whole(folder / statement.FILE, statement.in_words(self.study.name, self.privacy))
        write_json(folder / DESCRIPTION, description)

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        """Open a model folder, or the run folder that holds one."""
        folder = Path(folder)
        if (folder / "model" / DESCRIPTION).is_file():
            folder = folder / "model"
        if not (folder / DESCRIPTION).is_file():
            raise UserError(f"{folder} holds no {DESCRIPTION}. Give the model folder of a finished run.")
        description = read_json(folder / DESCRIPTION, FORMAT)
        try:
            arrays = {name: np.array(values, dtype=float) for name, values in description["fitted"].items()}
            fit = unpack(Fit, arrays | safetensors.numpy.load_file(folder / WEIGHTS))
            study = parse_study(description["study"], str(folder / DESCRIPTION))
            require_shapes(study, fit)
            return cls(study, fit, description["privacy"])
        except (KeyError, ValueError, OSError, safetensors.SafetensorError) as error:
            raise UserError(f"The model in {folder} is damaged ({error}). Restore it from a copy.") from error


def require_shapes(protocol: Protocol, fit: Fit) -> None:
    classes, modalities = len(protocol.classes), len(protocol.modalities)
    arrays = [fit.blend, fit.prior, fit.baseline, fit.centres, fit.together]
    shapes = [(2,), (classes,), (classes,), (modalities, classes), (modalities, modalities)]
    if fit.calibration:
        arrays, shapes = [*arrays, fit.calibration.shift], [*shapes, (classes,)]
    if fit.offsets is not None:
        arrays, shapes = [*arrays, fit.offsets], [*shapes, (modalities, classes)]
    if [array.shape for array in arrays] != shapes or (fit.threshold is not None and classes > 2):
        raise ValueError("its arrays do not fit its study")
    require_scalings(protocol, fit.scalings)


def require_scalings(protocol: Protocol, scalings: Mapping[str, Scaling]) -> None:
    for name, scaling in scalings.items():
        shape = Shape.of(protocol.modalities[name])
        arrays = [scaling.centre, scaling.spread, scaling.mean, scaling.gain]
        if [array.shape for array in arrays] != [(shape.numbers,)] * 2 + [(shape.inputs,)] * 2:
            raise ValueError("its arrays do not fit its study")
