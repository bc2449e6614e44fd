"""A site's durable account of the privacy that it has spent, over all runs and studies."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedquilt.client.policy import Policy
from fedquilt.shared_models.errors import Refusal, UserError
from fedquilt.shared_models.privacy.plan import Plan, Release
from fedquilt.shared_models.storage import check_format

FORMAT = 1
LOCK_SECONDS = 60
# Beyond its newest, a run keeps this many bytes of replies to send again. An older request is refused.
KEPT_REPLY_BYTES = 32 * 2**20
ROUNDING = 1 + 1e-9

_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
CREATE TABLE runs (  -- epsilon and delta are NULL for a run without privacy
    run TEXT PRIMARY KEY, study TEXT NOT NULL, epsilon REAL, delta REAL,
    at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE TABLE charges (
    id INTEGER PRIMARY KEY, run TEXT NOT NULL REFERENCES runs, request TEXT NOT NULL, release TEXT NOT NULL,
    patients TEXT NOT NULL, noise REAL NOT NULL, rate REAL NOT NULL,
    at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, UNIQUE (run, request)
);
CREATE TABLE replies (charge INTEGER PRIMARY KEY REFERENCES charges, reply BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
"""


@dataclass(frozen=True)
class Account:
    """A run under one protocol. The same run's name with another protocol is another account."""

    key: str
    study: str
    plan: Plan | None  # None without privacy


@dataclass(frozen=True)
class Spent:
    epsilon: float
    delta: float
    unbounded: bool


class Ledger:
    """A run reserves its whole budget with its first release. Each release is then charged against its plan.

    Every operation opens the file anew, so a ledger that goes missing stops the site at once.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._transaction() as database:
            found = database.execute("PRAGMA user_version").fetchone()[0]
            if not found or database.execute("PRAGMA quick_check").fetchone()[0] != "ok":
                raise sqlite3.DatabaseError("it fails its check")
        check_format(path, found, FORMAT)

    @classmethod
    def create(cls, path: Path) -> Self:
        """An empty ledger. It appears whole or not at all, and never replaces another."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        partial.unlink(missing_ok=True)
        with closing(sqlite3.connect(partial)) as database:
            database.executescript(_SCHEMA)
        if path.exists():
            raise UserError(f"{path} exists already, and a ledger is never replaced.")
        partial.rename(path)
        return cls(path)

    def spent(self, besides: Account | None = None) -> Spent:
        with self._transaction() as database:
            return _spent(database, besides.key if besides else "")

    def check(self, account: Account, policy: Policy) -> None:
        """Refuse a run whose budget does not fit under the cap. This reserves nothing."""
        with self._transaction() as database:
            _require_room(database, account, policy)

    def reserve(self, account: Account, policy: Policy) -> None:
        with self._transaction() as database:
            _require_room(database, account, policy)
            budget = (account.plan.budget, account.plan.delta) if account.plan else (None, None)
            insert = "INSERT OR IGNORE INTO runs (run, study, epsilon, delta) VALUES (?, ?, ?, ?)"
            database.execute(insert, (account.key, account.study, *budget))

    def earlier_reply(self, account: Account, request: str, release: Release) -> bytes | None:
        """The reply that this very request already got, or None if the plan has room for a new one."""
        with self._transaction() as database:
            return _earlier_reply(database, account, request, release)

    def charge(self, account: Account, request: str, release: Release, reply: bytes) -> bytes:
        """Commit a charge with its reply, and give the reply to send: another process may have been first."""
        with self._transaction() as database:
            if (earlier := _earlier_reply(database, account, request, release)) is not None:
                return earlier
            charge = database.execute(
                "INSERT INTO charges (run, request, release, patients, noise, rate) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                (
                    account.key,
                    request,
                    release.name,
                    release.patients,
                    release.mechanism.noise,
                    release.mechanism.rate,
                ),
            ).lastrowid
            database.execute(
                "DELETE FROM replies WHERE charge IN (SELECT charge FROM (SELECT charge, SUM(LENGTH(reply)) "
                "OVER (ORDER BY charge DESC) AS newer FROM replies JOIN charges ON id = charge "
                "WHERE run = ?) WHERE newer > ?)",
                (account.key, KEPT_REPLY_BYTES),
            )
            database.execute("INSERT INTO replies VALUES (?, ?)", (charge, reply))
        return reply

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
                f"The ledger {self.path} is missing or damaged ({error}). The site releases nothing "
                "until it is restored, since starting from zero would undercount."
            ) from error


def _spent(database: sqlite3.Connection, besides: str) -> Spent:
    query = "SELECT TOTAL(epsilon), TOTAL(delta), COUNT(*) > COUNT(epsilon) FROM runs WHERE run != ?"
    epsilon, delta, unbounded = database.execute(query, (besides,)).fetchone()
    return Spent(epsilon, delta, bool(unbounded))


def _require_room(database: sqlite3.Connection, account: Account, policy: Policy) -> None:
    if (
        account.plan is None
        or database.execute("SELECT 1 FROM runs WHERE run = ?", (account.key,)).fetchone()
    ):
        return
    spent = _spent(database, account.key)
    for name, asked, used, cap in (
        ("epsilon", account.plan.budget, spent.epsilon, policy.epsilon_cap),
        ("delta", account.plan.delta, spent.delta, policy.delta_cap),
    ):
        if used + asked > cap * ROUNDING:
            raise Refusal(
                f"the study needs {name} {asked:g}, and {max(cap - used, 0):g} of its cap of {cap:g} is left"
            )


def _earlier_reply(
    database: sqlite3.Connection, account: Account, request: str, release: Release
) -> bytes | None:
    query = "SELECT reply FROM charges LEFT JOIN replies ON id = charge WHERE run = ? AND request = ?"
    if found := database.execute(query, (account.key, request)).fetchone():
        if found[0] is None:
            raise Refusal("it has answered this request, and no longer keeps the reply")
        return found[0]
    query = "SELECT COUNT(*) FROM charges WHERE run = ? AND release = ?"
    if database.execute(query, (account.key, release.name)).fetchone()[0] >= release.mechanism.count:
        raise Refusal(f"the run's budget for {release.name} is spent")
    return None
