"""Folders that belong to one account, and to one process at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.storage import PRIVATE_FOLDER, is_occupied


def make_home(path: Path) -> None:
    if is_occupied(path):
        raise UserError(f"{path} is not empty, and keys and ledgers are never replaced. Give a new folder.")
    path.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    path.chmod(PRIVATE_FOLDER)


def require_private(path: Path) -> None:
    if path.stat().st_mode & 0o077:
        raise UserError(f"Other accounts may open {path}. Run: chmod 700 {path}")


@contextmanager
def alone(path: Path, busy: str | None = None) -> Iterator[None]:
    """Lock a file or a folder until the block or the process ends. With `busy`, raise it and do not wait."""
    handle = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise UserError(busy) from None
        yield
    finally:
        os.close(handle)
