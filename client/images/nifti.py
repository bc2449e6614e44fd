"""NIfTI volumes, and the orientation that every volume with a known place in the body is given."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel import orientations

from fedquilt.client.images.files import Unreadable, require_volume

# Axial slices from the feet up, each as a radiologist views it: rows run to the back, columns to the left.
AXES = ("S", "P", "L")


def read_nifti(path: Path) -> np.ndarray:
    """A volume with its scaling applied, oriented. A series in time stands as its mean."""
    image: Any = nibabel.load(path, mmap=False)
    if image.get_data_dtype().kind not in "uif":
        raise Unreadable("holds something other than real numbers")
    if len(image.shape) < 3:
        require_volume(image.shape)
    require_volume((*image.shape[:2], int(np.prod(image.shape[2:], dtype=object))))
    values = image.get_fdata(dtype=np.float32).reshape(*image.shape[:3], -1)
    return oriented(values.mean(-1), image.affine[:3, :3])


def oriented(volume: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The volume along the nearest of AXES. Each column of `directions` is one of its axes, in RAS space."""
    present = orientations.io_orientation(nibabel.affines.from_matvec(directions))
    turn = orientations.ornt_transform(present, orientations.axcodes2ornt(AXES))
    return orientations.apply_orientation(volume, turn)
