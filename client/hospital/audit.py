"""A site's record of what it was asked, and of what it refused and released. Entries are only ever added."""

from dataclasses import astuple, dataclass, fields, replace
from datetime import UTC, datetime
from typing import Literal

from fedquilt.client.database import Database
from fedquilt.shared_models.errors import plain

# A release is drawn from patients' data. A reply, such as the site's terms, is not.
Event = Literal[
    "approval", "revocation", "request", "run", "refusal", "failure", "omission", "reply", "release", "model"
]


@dataclass(frozen=True)
class Entry:
    event: Event
    study: str = ""
    run: str = ""  # as in the ledger
    round: int | None = None
    question: str = ""
    detail: str = ""
    approval: str = ""
    data: str = ""  # the fingerprint of the data that was used
    bytes: int | None = None
    sent: str = ""  # the SHA-256 of what was sent
    at: str = ""


_COLUMNS = ", ".join(field.name for field in fields(Entry))


class AuditLog(Database):
    kind = "audit log"
    format = 1
    schema = f"""
    CREATE TABLE entries (id INTEGER PRIMARY KEY, {_COLUMNS});
    CREATE INDEX by_run ON entries (event, run);
    CREATE INDEX by_approval ON entries (event, approval, run);
    """

    def add(self, entry: Entry) -> None:
        stamped = replace(entry, at=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
        values = [plain(value) if value and isinstance(value, str) else value for value in astuple(stamped)]
        with self._transaction() as database:
            database.execute(
                f"INSERT INTO entries ({_COLUMNS}) VALUES ({', '.join('?' * len(values))})", values
            )

    def entries(self, last: int | None = None) -> list[Entry]:
        with self._transaction() as database:
            rows = database.execute(f"SELECT {_COLUMNS} FROM entries ORDER BY id DESC LIMIT ?", (last or -1,))
            return [Entry(*row) for row in rows][::-1]

    def releases(self, run: str) -> int:
        return self._count("SELECT COUNT(*) FROM entries WHERE event = 'release' AND run = ?", run)

    def different_answers(self, run: str, question: str) -> int:
        query = (
            "SELECT COUNT(DISTINCT sent) FROM entries WHERE event = 'release' AND run = ? AND question = ?"
        )
        return self._count(query, run, question)

    def runs_under(self, approval: str) -> int:
        query = "SELECT COUNT(DISTINCT run) FROM entries WHERE event = 'run' AND approval = ?"
        return self._count(query, approval)

    def has_begun(self, run: str, approval: str) -> bool:
        query = "SELECT COUNT(*) FROM entries WHERE event = 'run' AND approval = ? AND run = ?"
        return self._count(query, approval, run) > 0

    def _count(self, query: str, *keys: str) -> int:
        with self._transaction() as database:
            return database.execute(query, keys).fetchone()[0]
