"""Which file or folder holds each subject's image. Only names are looked at."""

import hashlib
import re
from pathlib import Path

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import fold

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
SUFFIXES = {"image": IMAGE_SUFFIXES, "volume": (".npy", ".npz")}
FORMS = {"image": "a JPEG, PNG or TIFF file", "volume": "a .npy or .npz file, or a folder of slices"}
LITTER = ("thumbs.db", "desktop.ini", "__macosx")
MOST_BYTES = 2_000_000_000
MOST_SLICES = 4_096


class Unreadable(Exception):
    """What is wrong with one image or volume, as the end of a sentence that starts with its path."""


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
        subject = path.name if kind == "volume" and path.is_dir() else _stem(path, SUFFIXES[kind])
        if subject is None:
            others.append(path)
        else:
            found.setdefault(subject.strip(), []).append(path)
    return found, others


def slices_of(folder: Path) -> list[Path]:
    """A volume's slices in the order of the numbers in their names, so that 2 comes before 10."""
    slices = [path for path in visible(folder) if _stem(path, IMAGE_SUFFIXES)]
    if not slices:
        raise Unreadable("holds no JPEG, PNG or TIFF slice")
    if len(slices) > MOST_SLICES:
        raise Unreadable(f"has more slices than a volume may have ({MOST_SLICES:,})")
    return sorted(slices, key=_natural)


def require_plain(path: Path) -> None:
    if not path.is_file():
        raise Unreadable("is not a plain file, or is a link to nothing")
    if path.stat().st_size > MOST_BYTES:
        raise Unreadable(f"is larger than an image's file may be ({MOST_BYTES // 1_000_000:,} MB)")


def content_hash(path: Path) -> str:
    """The SHA-256 of a file, or a hash of a folder's slices in their order."""
    if path.is_dir():
        return hashlib.sha256("".join(map(_file_hash, slices_of(path))).encode()).hexdigest()
    return _file_hash(path)


def _file_hash(path: Path) -> str:
    try:
        require_plain(path)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise Unreadable(f"cannot be read ({error.strerror})") from error


def _stem(path: Path, suffixes: tuple[str, ...]) -> str | None:
    return next((path.name[: -len(end)] for end in suffixes if path.name.lower().endswith(end)), None)


def _natural(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
