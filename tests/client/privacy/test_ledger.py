"""The ledger never shows less than was released, no noise is used twice, and the cap holds."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fedquilt.client import database
from fedquilt.client.privacy import ledger as ledger_module
from fedquilt.client.privacy.ledger import Ledger
from fedquilt.shared_models import payloads
from fedquilt.shared_models.errors import Refusal, UserError
from private_support import LINEAR, charges, flat, open_site, private_study, request
from support import as_bytes, tiny_study

STUDY = private_study(LINEAR)  # ε = 3, and two rounds of gradients

# Answers round 1, then stops in round 2 until it is killed: inside the charge, or just after it.
DOOMED_SITE = """
import os, pickle, signal, sqlite3, sys
from pathlib import Path
from private_support import LINEAR, open_site, private_study, request

def halt():
    print("halted", flush=True)
    signal.pause()

class Halting(sqlite3.Connection):
    def execute(self, query, *values):
        cursor = super().execute(query, *values)
        if query.startswith("INSERT INTO replies"):
            halt()
        return cursor

study, folder = private_study(LINEAR), Path(sys.argv[1])
site = open_site(study, folder / "ledger.sqlite")
(folder / "sent").write_bytes(pickle.dumps(site.release(request(study, "gradient", 1))))
if sys.argv[2] == "inside":
    connect = sqlite3.connect
    sqlite3.connect = lambda *given, **named: connect(*given, **named, factory=Halting)
(folder / "unsent").write_bytes(pickle.dumps(site.release(request(study, "gradient", 2))))
halt()
"""


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.sqlite"


def at_once(sites, requests):
    """Each site's reply to its request, or None for a refusal, from threads that start together."""
    barrier = threading.Barrier(len(sites))

    def ask(site, asked):
        barrier.wait()
        try:
            return site.release(asked)
        except Refusal:
            return None

    with ThreadPoolExecutor(len(sites)) as pool:
        return list(pool.map(ask, sites, requests))


def test_a_replayed_request_gets_the_same_reply_even_after_a_restart(ledger):
    replies = [as_bytes(open_site(STUDY, ledger).release(request(STUDY, "gradient"))) for _ in range(3)]
    assert replies[0] == replies[1] == replies[2]
    assert len(charges(ledger)) == 1
    assert Ledger(ledger).spent().epsilon == 3


def test_a_replay_with_other_weights_is_charged_gets_new_noise_and_runs_out(ledger):
    site, asked = open_site(STUDY, ledger), request(STUDY, "gradient")
    nudged = [request(STUDY, "gradient", weights=asked.question.weights + step) for step in (1e-6, 2e-6)]
    first, second = flat(site.release(asked)), flat(site.release(nudged[0]))
    assert np.abs(first - second).mean() > 0.1
    with pytest.raises(Refusal, match="budget for gradients is spent"):
        site.release(nudged[1])
    assert len(charges(ledger)) == 2
    assert np.array_equal(flat(site.release(asked)), first)


def test_a_reply_that_is_no_longer_kept_is_not_drawn_again(ledger, monkeypatch):
    monkeypatch.setattr(ledger_module, "KEPT_REPLY_BYTES", 0)
    site = open_site(STUDY, ledger)
    site.release(request(STUDY, "classes"))
    site.release(request(STUDY, "gradient"))
    with pytest.raises(Refusal, match="no longer keeps"):
        site.release(request(STUDY, "classes"))


@pytest.mark.parametrize(("moment", "charged"), [("inside", 1), ("after", 2)])
def test_a_site_killed_mid_round(ledger, moment, charged):
    folder = ledger.parent
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    command = [sys.executable, "-c", DOOMED_SITE, folder, moment]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": paths}) as child:
        try:
            assert child.stdout.readline() == b"halted\n"
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    site = open_site(STUDY, ledger)
    assert len(charges(ledger)) == charged
    assert (folder / "unsent").exists() == (charged == 2)
    again = [site.release(request(STUDY, "gradient", number)) for number in (1, 2)]
    for name, reply in zip(["sent", "unsent"][:charged], again, strict=False):
        assert as_bytes(pickle.loads((folder / name).read_bytes())) == as_bytes(reply)
    assert len(charges(ledger)) == 2
    with pytest.raises(Refusal, match="is spent"):
        site.release(request(STUDY, "gradient", 3))


def test_studies_at_once_stay_under_the_cap(ledger):
    sites = [open_site(STUDY, ledger, epsilon_cap=7) for _ in range(6)]
    replies = at_once(sites, [request(STUDY, "classes", run=f"run {n}") for n in range(6)])
    assert sum(reply is not None for reply in replies) == len(charges(ledger)) == 2
    assert Ledger(ledger).spent().epsilon == 6


def test_requests_at_once_stay_within_the_plan_and_copies_share_a_reply(ledger):
    sites = [open_site(STUDY, ledger) for _ in range(6)]
    copies = at_once(sites, [request(STUDY, "classes")] * 6)
    assert all(as_bytes(reply) == as_bytes(copies[0]) for reply in copies)
    replies = at_once(sites, [request(STUDY, "gradient", number) for number in range(6)])
    assert sum(reply is not None for reply in replies) == 2
    assert len(charges(ledger)) == 3


@pytest.mark.parametrize(
    ("cap", "words"), [({"epsilon_cap": 5}, "epsilon 3, and 2 of"), ({"delta_cap": 1.5e-5}, "delta")]
)
def test_the_cap_counts_every_run_and_asking_for_terms_costs_nothing(ledger, cap, words):
    site = open_site(STUDY, ledger, **cap)
    site.release(request(STUDY, payloads.AskTerms(), run="never started"))
    site.release(request(STUDY, "classes"))
    renamed = private_study(LINEAR | {"name": "other"})
    for asked in request(STUDY, payloads.AskTerms(), run="second"), request(renamed, "classes"):
        with pytest.raises(Refusal, match=words):
            site.release(asked)
    assert Ledger(ledger).spent().epsilon == 3


def test_a_study_without_privacy_is_entered_as_unbounded(ledger):
    site = open_site(STUDY, ledger)
    assert not site.release(request(STUDY, payloads.AskTerms()))["unbounded"]
    site.release(request(tiny_study(LINEAR), payloads.AskCensus()))
    assert site.release(request(STUDY, payloads.AskTerms()))["unbounded"]


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
    ],
    ids=["missing", "emptied", "cut short"],
)
def test_a_missing_or_damaged_ledger_stops_the_site(ledger, damage):
    site = open_site(STUDY, ledger)
    site.release(request(STUDY, "classes"))
    damage(ledger)
    for action in lambda: site.release(request(STUDY, "gradient")), lambda: Ledger(ledger):
        with pytest.raises(UserError, match="missing or damaged"):
            action()


def test_of_creators_at_once_one_makes_the_ledger(tmp_path, monkeypatch):
    together, closing = threading.Barrier(2), database.closing

    def meet(connection):
        together.wait(60)
        database.closing = closing
        return closing(connection)

    monkeypatch.setattr(database, "closing", meet)
    with ThreadPoolExecutor(2) as pool:
        tries = [pool.submit(Ledger.create, tmp_path / "new.sqlite") for _ in range(2)]
    (error,) = filter(None, (each.exception() for each in tries))
    assert "never replaced" in str(error)
    assert [path.name for path in tmp_path.iterdir()] == ["new.sqlite"]
    assert Ledger(tmp_path / "new.sqlite").runs() == []


def test_a_ledger_is_never_replaced(ledger):
    open_site(STUDY, ledger).release(request(STUDY, "classes"))
    with pytest.raises(UserError, match="never replaced"):
        Ledger.create(ledger)
    assert len(charges(ledger)) == 1
