"""A site's records in SQLite, which must never silently start again from nothing."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import ClassVar, Self

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.storage import PRIVATE_FILE, check_format

LOCK_SECONDS = 60


class Database:
    """Every operation opens the file anew, so one that goes missing stops the site at once."""

    kind: ClassVar[str]
    format: ClassVar[int]
    schema: ClassVar[str]

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._transaction() as database:
            found = database.execute("PRAGMA user_version").fetchone()[0]
            if not found or database.execute("PRAGMA quick_check").fetchone()[0] != "ok":
                raise sqlite3.DatabaseError("it fails its check")
        check_format(path, found, self.format)

    @classmethod
    def create(cls, path: Path) -> Self:
        """An empty one. It never replaces another, and half of one is never taken for sound."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
        partial.touch(PRIVATE_FILE)
        try:
            with closing(sqlite3.connect(partial)) as database:
                database.executescript(f"{cls.schema} PRAGMA user_version = {cls.format};")
            path.touch(PRIVATE_FILE, exist_ok=False)  # only one of two creators gets past this
            partial.replace(path)
        except FileExistsError:
            raise UserError(f"{path} exists already, and a {cls.kind} is never replaced.") from None
        finally:
            partial.unlink(missing_ok=True)
        return cls(path)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.resolve().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, LOCK_SECONDS, uri=True, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("PRAGMA foreign_keys = ON")
                database.execute("BEGIN IMMEDIATE")
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise UserError(
                f"The {self.kind} {self.path} is missing or damaged ({error}). The site releases nothing "
                "until it is restored, since starting from zero would undercount."
            ) from error
