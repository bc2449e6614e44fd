"""Sites side by side in forked workers."""

import multiprocessing
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fedquilt
from fedquilt.server.coordinator import Coordinator
from fedquilt.simulations import forked
from fedquilt.simulations.engine import federate
from fedquilt.simulations.forked import share_out, side_by_side
from fedquilt.simulations.grid import LocalGrid
from fedquilt.simulations.partition import load_sites
from support import as_bytes, states, tamper, tiny_tables, write_study

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux alone"),
    pytest.mark.filterwarnings("ignore:A private round"),
]

TABLES = tiny_tables(330, [f"site {number:02}" for number in range(11)])


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("settings", [{"training.rounds": 1}, {"privacy.epsilon": 3, "model.name": "linear"}])
def test_workers_change_no_bit_and_end_with_the_run(tmp_path, monkeypatch, request, settings):
    study = write_study(tmp_path / "data", settings, TABLES)
    in_turn = fedquilt.simulate(study, tmp_path / "in turn", seed=1)

    def signed(site, asked, arrays):
        (tmp_path / f"{os.getpid()}.pid").touch()
        return arrays

    request.getfixturevalue("two_threads")
    tamper(monkeypatch, signed)
    together = fedquilt.simulate(study, tmp_path / "forked", seed=1)
    assert as_bytes(together.model.fit) == as_bytes(in_turn.model.fit)
    assert together.metrics == in_turn.metrics
    assert len(list(tmp_path.glob("*.pid"))) == 2 or torch.cuda.is_available()
    assert not [child for child in multiprocessing.active_children() if "Fork" in child.name]


@pytest.mark.skipif(torch.cuda.is_available(), reason="after a gradient, sites there stay in this process")
def test_a_lost_worker_ends_the_run_and_leaves_out_no_site(tmp_path, monkeypatch, two_threads):
    parent = os.getpid()

    def dying(site, asked, arrays):
        if asked.round == 3 and site == "site 04" and os.getpid() != parent:
            os._exit(1)
        return arrays

    tamper(monkeypatch, dying)
    with pytest.raises(fedquilt.UserError, match="worker was lost"):
        states(write_study(tmp_path, {}, TABLES))


@pytest.mark.skipif(torch.cuda.is_available(), reason="after a gradient, sites there stay in this process")
def test_the_coordinator_has_one_thread_beside_its_workers(tmp_path, two_threads):
    study, threads = write_study(tmp_path, {"model.name": "linear"}), set()
    federate(Coordinator(study, 0), load_sites(study), None, lambda _: threads.add(torch.get_num_threads()))
    assert (threads, torch.get_num_threads()) == ({1}, 2)


def kind_of_grid():
    with side_by_side({2: None, 3: None}, {2: 10, 3: 10}) as grid:
        return type(grid)


def test_sites_take_turns_off_the_main_thread(two_threads):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(kind_of_grid).result() is LocalGrid


@pytest.mark.parametrize("fault", [lambda: signal.pause(), lambda: os._exit(1)], ids=["hangs", "dies"])
def test_sites_take_turns_if_a_worker_does_not_start(monkeypatch, two_threads, fault):
    monkeypatch.setattr(forked, "_open_a_database", fault)
    monkeypatch.setattr(forked, "SECONDS_TO_START", 0.2)
    assert kind_of_grid() is LocalGrid
    assert not [child for child in multiprocessing.active_children() if "Fork" in child.name]


def test_a_large_site_gets_a_worker_to_itself():
    assert share_out({2: 50, 3: 5000, 4: 60, 5: 40}, 2) == [[3], [4, 2, 5]]
