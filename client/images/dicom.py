"""DICOM files and series, in the units that their rescaling gives."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.filereader import read_file_meta_info
from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder, pixel_array
from pydicom.uid import DeflatedExplicitVRLittleEndian

from fedquilt.client.images.files import Unreadable, naming, require_pixels, require_plain, require_volume
from fedquilt.client.images.nifti import oriented

SAME_PLACE = 1e-3  # millimetres, and the tolerance on a direction's cosines
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])


def read_dicom(path: Path) -> tuple[np.ndarray, bool]:
    """One image as [height, width, channels], and whether its lowest value is white."""
    header = _header(path)
    if _shape(header)[0] > 1:
        raise Unreadable(f"has {_shape(header)[0]:,} frames, where one image is expected. Set 'kind: volume'")
    return _frames(path, header)[0], _is_inverted(header)


def count_frames(path: Path) -> int:
    return _shape(_header(path))[0]


def read_series(paths: Sequence[Path]) -> tuple[np.ndarray, bool]:
    """The frames of one series as a grey volume, and whether its lowest value is white.

    Frames that have positions are put in order by those and oriented. Others go by instance number.
    """
    headers: list[pydicom.Dataset] = []
    for path in paths:
        with naming(path, len(paths) > 1):
            headers.append(_header(path))
            if headers[-1].get("SeriesInstanceUID") != headers[0].get("SeriesInstanceUID"):
                raise Unreadable(f"is of another series than {paths[0].name}. Keep one series in a folder")
            if _shape(headers[-1])[1:] != _shape(headers[0])[1:]:
                raise Unreadable(f"differs from {paths[0].name} in size")
    require_volume((sum(_shape(header)[0] for header in headers), *_shape(headers[0])[1:]))
    order = sorted(range(len(paths)), key=lambda at: int(headers[at].get("InstanceNumber") or 0))
    planes, places = [], []
    for at in order:
        with naming(paths[at], len(paths) > 1):
            for frame, pixels in enumerate(_frames(paths[at], headers[at])):
                planes.append(
                    pixels[..., 0] if pixels.shape[-1] == 1 else pixels.mean(-1).astype(pixels.dtype)
                )
                places.append(_place(headers[at], frame))
    return _in_space(np.stack(planes), places), _is_inverted(headers[0])


def _header(path: Path) -> pydicom.Dataset:
    require_plain(path)
    if not pydicom.misc.is_dicom(path):
        raise Unreadable("is damaged, or is not a DICOM file")
    syntax = read_file_meta_info(path).TransferSyntaxUID
    if syntax == DeflatedExplicitVRLittleEndian:
        raise Unreadable("is deflated as a whole, which hides its size. Save it in another transfer syntax")
    if not get_decoder(syntax).is_available:
        raise Unreadable(f"is compressed as {syntax.name}. Add a decoder with: pip install python-gdcm")
    header = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in header:
        raise Unreadable("is a DICOM file without an image")
    require_pixels(math.prod(_shape(header)[1:]))
    return header


def _shape(header: pydicom.Dataset) -> tuple[int, int, int]:
    return int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns


def _is_inverted(header: pydicom.Dataset) -> bool:
    return header.PhotometricInterpretation == "MONOCHROME1"


def _frames(path: Path, header: pydicom.Dataset) -> list[np.ndarray]:
    """Each frame as [height, width, channels]. pydicom turns YBR into RGB."""
    frames = pixel_array(path, allow_excess_frames=False).reshape(*_shape(header), -1)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return [apply_color_lut(frame[..., 0], header)[..., :3] for frame in frames]
    if frames.shape[-1] > 1:
        return list(frames)
    rescaled = (
        apply_modality_lut(frame, _group(header, index, "PixelValueTransformationSequence"))
        for index, frame in enumerate(frames)
    )
    return [frame.astype(np.float32) for frame in rescaled]


def _group(header: pydicom.Dataset, frame: int, name: str) -> Any:
    """Where a frame's attributes stand: in its own functional group, the shared one, or the header."""
    for groups, at in ("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0):
        if header.get(groups) and (found := header[groups][at].get(name)):
            return found[0]
    return header


def _place(header: pydicom.Dataset, frame: int) -> np.ndarray | None:
    """The frame's corner, the direction of its rows and that of its columns. [3, 3]"""
    located = _group(header, frame, "PlanePositionSequence")
    position = located.get("ImagePositionPatient")
    directions = _group(header, frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
    if not (position and directions) or (located is header and _shape(header)[0] > 1):
        return None
    return np.array([*position, *directions], float).reshape(3, 3)


def _in_space(volume: np.ndarray, places: list[np.ndarray | None]) -> np.ndarray:
    known = np.array([place for place in places if place is not None])
    if not len(known):
        return volume
    if len(known) < len(places) or np.ptp(known[:, 1:], axis=0).max() > SAME_PLACE:
        raise Unreadable("has slices that are not parallel, or that lack a position. Remove any localiser")
    across, down = known[0, 1:]
    normal = np.cross(across, down)
    depths = known[:, 0] @ normal
    if (np.diff(np.sort(depths)) < SAME_PLACE).any():
        raise Unreadable("has several slices at one position. Keep one echo or time point")
    return oriented(volume[np.argsort(depths)], _LPS_TO_RAS @ np.column_stack([normal, down, across]))
