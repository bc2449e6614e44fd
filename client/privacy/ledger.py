"""A site's durable account of the privacy that it has spent, over all runs and studies."""

import sqlite3
from dataclasses import dataclass

from fedquilt.client.database import Database
from fedquilt.client.policy import Policy
from fedquilt.shared_models.errors import Refusal
from fedquilt.shared_models.privacy.plan import Plan, Release

# Beyond its newest, a run keeps this many bytes of replies to send again. An older request is refused.
KEPT_REPLY_BYTES = 32 * 2**20
ROUNDING = 1 + 1e-9

_SCHEMA = """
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


@dataclass(frozen=True)
class Reservation:
    run: str
    at: str
    study: str
    epsilon: float | None  # None without privacy
    delta: float | None
    charges: int


class Ledger(Database):
    """A run reserves its whole budget with its first release. Each release is then charged to its plan."""

    kind = "ledger"
    format = 1
    schema = _SCHEMA

    def runs(self) -> list[Reservation]:
        query = (
            "SELECT run, runs.at, study, epsilon, delta, COUNT(id) FROM runs LEFT JOIN charges USING (run) "
            "GROUP BY run ORDER BY runs.rowid"
        )
        with self._transaction() as database:
            return [Reservation(*row) for row in database.execute(query)]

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
