"""Files that users keep: written whole or not at all, and marked with a format version."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from fedquilt.shared_models.errors import UserError

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700


def write_whole(path: Path, content: str | bytes, private: bool = False) -> None:
    """Write a file so that a process killed at any moment leaves the old content or the new."""
    with writing_whole(path, private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def writing_whole(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """As `write_whole`, for content that comes in parts."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        if private:  # from its first moment: whoever opened it before a chmod could go on reading
            partial.unlink(missing_ok=True)
            partial.touch(PRIVATE_FILE, exist_ok=False)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any], private: bool = False) -> None:
    write_whole(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n", private)


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read a JSON file that FedQuilt wrote, and refuse a format that this release does not know."""
    try:
        content = json.loads(path.read_bytes())
        found = int(content["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or is not FedQuilt's. Restore it from a copy.") from error
    check_format(path, found, newest_format)
    return content


def check_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise UserError(
            f"{path} has format {found}, and this release reads up to {newest}. Upgrade FedQuilt."
        )


def safe_name(text: str) -> str:
    """Text as part of a file's name. Where that changes it, a hash keeps it apart from any other."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", text.lower())[:40]
    return plain if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def require_free(folder: Path) -> None:
    if is_occupied(folder):
        raise UserError(f"{folder} exists, and nothing is written over. Give a new or empty folder as --out.")


def is_occupied(path: Path) -> bool:
    """Whether there is anything at a path but an empty folder. A write that was cut short does not count."""
    return path.is_file() or (path.is_dir() and any(p.suffix != ".partial" for p in path.iterdir()))
