"""All that training fits."""

from dataclasses import dataclass

import numpy as np

from fedquilt.shared_models.inputs import Scaling


@dataclass(frozen=True)
class Calibration:
    """Logits become `scale * logits + shift`. Evidence takes the same scale, and so still sums to them."""

    scale: float
    shift: np.ndarray  # [classes]


@dataclass(frozen=True)
class Fit:
    scalings: dict[str, Scaling]  # has no entry for a modality that no site trained
    weights: np.ndarray  # the network's flat vector
    blend: np.ndarray  # [2]: how much of the direct path's logits, and of the core's
    prior: np.ndarray  # [classes]: the logits of a subject with no modality
    baseline: np.ndarray  # [classes]: the mean logits in training
    centres: np.ndarray  # [modalities, classes]: the mean evidence of a measured modality in training
    together: np.ndarray  # [modalities, modalities]: whether training could see the two in one subject
    calibration: Calibration | None = None
    threshold: float | None = None  # the second of two classes is predicted from this probability up
    # [modalities, classes]: added before calibration where the patient refuses the modality. It cancels what
    # the network reads into an absence. A model of format 1 has none.
    offsets: np.ndarray | None = None
