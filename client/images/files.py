"""Which file or folder holds each subject's image. Nothing is decoded here.

An array within a NumPy archive has a path below the archive's, such as `0001.npz/fundus`.
"""

import hashlib
import math
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import fold

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
SUFFIXES = {
    "image": (*IMAGE_SUFFIXES, *DICOM_SUFFIXES, ".npy", ".npz"),
    "volume": (".npy", ".npz", ".nii", ".nii.gz", *DICOM_SUFFIXES),
}
FORMS = {
    "image": "a JPEG, PNG, TIFF, DICOM or NumPy file",
    "volume": "a NIfTI, DICOM or NumPy file, or a folder of slices",
}
LITTER = ("thumbs.db", "desktop.ini", "__macosx", "dicomdir")
MOST_BYTES = 2_000_000_000
MOST_SLICES = 4_096
MOST_PIXELS = 50_000_000
MOST_VOXELS = 250_000_000
TOO_MANY_PIXELS = f"has more pixels than an image may have ({MOST_PIXELS:,})"


class Unreadable(Exception):
    """What is wrong with one image or volume, as the end of a sentence that starts with its path."""


@contextmanager
def as_unreadable() -> Iterator[None]:
    """Decoders raise errors of every type on a damaged file, and warn of metadata that is not used here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Unreadable, UserError, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(f"cannot be decoded ({' '.join(str(error).split())[:200]})") from error


@contextmanager
def naming(path: Path, is_slice: bool = True) -> Iterator[None]:
    """Say which of a volume's slices is at fault."""
    try:
        with as_unreadable():
            yield
    except Unreadable as error:
        raise Unreadable(f"has a slice, {path.name}, that {error}" if is_slice else str(error)) from error


def visible(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UserError(f"{folder} cannot be read: {error.strerror}. Check its permissions.") from error
    return [path for path in paths if not path.name.startswith(".") and fold(path.name) not in LITTER]


def by_subject(folder: Path, kind: str) -> tuple[dict[str, list[Path]], list[Path]]:
    """What a modality's folder holds in a form of that kind, by subject id, and all else that it holds."""
    found: dict[str, list[Path]] = {}
    others = []
    for path in visible(folder):
        subject = path.name if kind == "volume" and path.is_dir() else stem_of(path.name, SUFFIXES[kind])
        if subject is None:
            others.append(path)
        else:
            found.setdefault(subject.strip(), []).append(path)
    return found, others


def slices_of(folder: Path) -> list[Path]:
    """A volume's slices in the order of the numbers in their names, so that 2 comes before 10."""
    paths = visible(folder)
    slices = list(filter(is_dicom, paths)) or [path for path in paths if stem_of(path.name, IMAGE_SUFFIXES)]
    if not slices:
        raise Unreadable("holds no JPEG, PNG, TIFF or DICOM slice")
    if len(slices) > MOST_SLICES:
        raise Unreadable(f"has more slices than a volume may have ({MOST_SLICES:,})")
    return sorted(slices, key=_natural)


def is_dicom(path: Path) -> bool:
    """Scanners often name DICOM files by a number or a UID, with no suffix. Their first bytes then tell."""
    if path.suffix.strip(".0123456789") or not path.is_file():
        return path.suffix.lower() in DICOM_SUFFIXES
    with as_unreadable(), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def in_archive(path: Path) -> bool:
    return path.parent.suffix.lower() == ".npz" and not path.parent.is_dir()


@contextmanager
def open_array(path: Path) -> Iterator[IO[bytes]]:
    """A .npy file, a named array of a .npz file, or its only one. No other array is unpacked."""
    file = path.parent if in_archive(path) else path
    require_plain(file)
    if file.suffix.lower() == ".npy":
        with file.open("rb") as array:
            yield array
        return
    with zipfile.ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if in_archive(path) and path.name not in names:
            raise Unreadable(f"is not among the file's arrays ({listing(names)})")
        if not in_archive(path) and len(names) != 1:
            raise Unreadable(
                f"holds {len(names):,} arrays, where one is expected. Name one as 'array' in 'mapping'"
            )
        member = archive.infolist()[names.index(path.name) if in_archive(path) else 0]
        if member.file_size > MOST_BYTES:
            raise Unreadable(f"unpacks to more than an image's file may be ({MOST_BYTES // 1_000_000:,} MB)")
        with archive.open(member) as array:
            yield array


def array_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    first = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def array_shape(path: Path) -> tuple[int, ...] | None:
    """The shape of a NumPy array, or None for another file. A damaged one is named when it is decoded."""
    if in_archive(path) or path.suffix.lower() in (".npy", ".npz"):
        with suppress(Unreadable), as_unreadable(), open_array(path) as file:
            return array_header(file)[0]
    return None


def is_empty(path: Path) -> bool:
    """An empty array of a shared archive says that the subject lacks the modality."""
    return in_archive(path) and 0 in (array_shape(path) or ())


def require_pixels(count: int) -> None:
    if count > MOST_PIXELS:
        raise Unreadable(TOO_MANY_PIXELS)


def require_volume(shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or min(shape) < 1:
        raise Unreadable(f"has the shape {shape}, where (slices, height, width) is expected")
    if math.prod(shape) > MOST_VOXELS:
        raise Unreadable(f"has more voxels than a volume may have ({MOST_VOXELS:,})")


def require_plain(path: Path) -> None:
    if not path.is_file():
        raise Unreadable("is not a plain file, or is a link to nothing")
    if path.stat().st_size > MOST_BYTES:
        raise Unreadable(f"is larger than an image's file may be ({MOST_BYTES // 1_000_000:,} MB)")


def content_hash(path: Path) -> str:
    """The SHA-256 of a file, or a hash of a folder's slices in their order."""
    if path.is_dir():
        return hashlib.sha256("".join(map(_file_hash, slices_of(path))).encode()).hexdigest()
    if in_archive(path):
        with as_unreadable(), open_array(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    return _file_hash(path)


def _file_hash(path: Path) -> str:
    try:
        require_plain(path)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise Unreadable(f"cannot be read ({error.strerror})") from error


def stem_of(name: str, suffixes: Sequence[str]) -> str | None:
    """The name without the suffix that it has, or None if it has none of them."""
    return next((name[: -len(end)] for end in suffixes if name.lower().endswith(end)), None)


def _natural(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
