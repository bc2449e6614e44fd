"""Sites that are late, absent or wrong, on a grid that the test controls."""

import itertools
import tempfile
import weakref
from pathlib import Path

import numpy as np
import pytest

from fedquilt.client.app import client_app
from fedquilt.client.site import Site, network_builder
from fedquilt.server import exchange
from fedquilt.server.app import server_app
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.fleet import NoQuorum
from fedquilt.server.results import summarise
from fedquilt.shared_models import flower
from fedquilt.shared_models.errors import LONGEST_REASON, plain
from fedquilt.shared_models.privacy.statement import make_statement
from fedquilt.shared_models.records import arrays_from_record, arrays_to_record
from fedquilt.shared_models.study import vary
from fedquilt.simulations.engine import open_doors
from fedquilt.simulations.grid import LocalGrid
from fedquilt.simulations.partition import load_sites
from support import as_bytes, states, tiny_tables, write_study

SITES = {2: "east", 3: "north", 4: "south"}
QUICK = {"training.rounds": 1, "federation.deadline": 0.02, "model.name": "mlp", "model.direct": True}
PRIVATE = {"privacy.epsilon": 3, "training.rounds": 3}


class FaultyGrid(LocalGrid):
    """`away(site, round)` disconnects a site. `carry(site, request, reply)` gives the replies to deliver."""

    def __init__(self, apps, sites, away, carry):
        super().__init__(apps)
        self.sites, self.away, self.carry, self.round, self.made = sites, away, carry, 1, {}

    def get_node_ids(self):
        return [node for node, site in self.sites.items() if not self.away(site, self.round)]

    def pull_messages(self, message_ids):
        (name,) = message_ids
        if name not in self.made:
            self.made[name] = self._waiting[name], next(super().pull_messages([name]))
        request, reply = self.made[name]
        delivered = self.carry(self.sites.get(request.metadata.dst_node_id), request, reply)
        if delivered:
            del self.made[name]
        return delivered


def run(study, away=lambda site, number: False, carry=lambda site, request, reply: [reply], **options):
    consortium, found, sites = load_sites(study), options.get("found", []), options.get("sites", SITES)
    with tempfile.TemporaryDirectory() as scratch:
        doors, builder = open_doors(consortium, Path(scratch), seed=0), network_builder()
        apps = {
            node + restarts: client_app(
                Site(consortium.policies[s], consortium.cohorts[s], builder, doors[s])
            )
            for node, s in SITES.items()
            for restarts in (0, 10)
        }
        grid, coordinator = FaultyGrid(apps, sites, away, carry), Coordinator(study, 0, "run")

        def keep(state):
            found.append(state)
            grid.round = len(state.history) + 1

        start = options.get("start") or coordinator.first_state()
        grid.round = len(start.history) + 1
        grid.serve(server_app(coordinator, start, sites, keep))
    return found[-1]


def asks(request):
    return request.content["request"]["question"]


@pytest.fixture(autouse=True)
def quick_roll_calls(monkeypatch):
    monkeypatch.setattr(exchange, "SECONDS_BETWEEN_ROLL_CALLS", 0.001)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("fleet"), QUICK, tiny_tables(150, tuple(SITES.values())))


@pytest.fixture(scope="module")
def rounds(study):
    return states(study)


@pytest.fixture(scope="module")
def whole(rounds):
    return as_bytes(rounds[-1].findings)


def test_the_order_of_arrival_and_repeated_replies_change_no_bit(study, whole):
    calls = itertools.count()

    def away(site, number):
        return site == "east" and next(calls) % 2 == 0

    patient = vary(study, {"federation.quorum": 1, "federation.deadline": 60})
    end = run(patient, away, lambda site, request, reply: [reply] * (1 + (site == "north")))
    assert as_bytes(end.findings) == whole
    assert all(record.ignored == {"north": "it replied twice"} for record in end.history)


def test_a_site_that_comes_back_as_another_node_is_asked_again(study, whole):
    sites = dict(SITES)

    def carry(site, request, reply):
        if asks(request) == "AskUpdate" and request.metadata.dst_node_id == 3:
            sites[13] = sites.pop(3, "north")
            return []
        return [reply]

    end = run(vary(study, {"federation.deadline": 60}), carry=carry, sites=sites)
    assert as_bytes(end.findings) == whole


def test_a_late_reply_is_named_and_never_counted(study):
    found = []

    def carry(site, request, reply):
        return [] if (site, request.metadata.group_id, len(found)) == ("north", "4", 3) else [reply]

    end = run(study, carry=carry, found=found)
    assert end.history[3].left_out == {"north": exchange.LATE}
    assert end.history[4].ignored == {"north": "its reply came late"}
    assert as_bytes(end.findings) == as_bytes(run(study, lambda *at: at == ("north", 4)).findings)


def spoilt(change):
    return lambda arrays: arrays_to_record(arrays | change(arrays))


def cut_short(arrays):
    content = arrays_to_record(arrays)
    content["arrays"]["all"].data = content["arrays"]["all"].data[:-3]
    return content


FAULTS = {
    "not asked for": lambda a: arrays_to_record({k.replace("loss", "gain"): v for k, v in a.items()}),
    "lacked 'weights/shared'": lambda a: arrays_to_record({k: a[k] for k in a if k != "weights/shared"}),
    "wrong shape": spoilt(lambda a: {"changes/shared": a["changes/shared"][:1]}),
    "shape or type": spoilt(lambda a: {"subjects": np.array(3.0)}),
    "negative": spoilt(lambda a: {"weights/shared": np.array(-1.0)}),
    "number of its subjects": spoilt(lambda a: {"subjects": np.array(0)}),
    "not finite": spoilt(lambda a: {"changes/shared": np.full_like(a["changes/shared"], 3e38)}),
    "larger than": spoilt(lambda a: {"loss": np.zeros(10**6)}),
    "decoded": cut_short,
    "not a set of arrays": lambda a: flower.RecordDict(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_malformed_reply_is_named_and_does_not_touch_the_total(study, rounds, fault):
    def carrying(content):
        def carry(site, request, reply):
            if site == "east" and "weights/shared" in arrays_from_record(reply.content):
                return [flower.Message(content(arrays_from_record(reply.content)), reply_to=request)]
            return [reply]

        return carry

    start = rounds[13]
    refused = run(study, carry=carrying(lambda arrays: flower.Error(100, "no")), start=start)
    end = run(study, carry=carrying(FAULTS[fault]), start=start)
    assert [fault in record.left_out["east"] for record in end.history if record.left_out] == [True]
    assert as_bytes(end.findings) == as_bytes(refused.findings)


def test_a_sites_text_becomes_one_short_plain_line():
    assert plain("a\x1b[2J\nb\u202e") == "a [2J b"
    assert len(plain("x" * 10**6)) == LONGEST_REASON


def test_a_round_without_its_quorum_ends_the_run_and_resumes_to_the_same_bits(study, whole):
    found = []
    with pytest.raises(NoQuorum, match=r"Round 9 needs 2 of 3 sites.*north: it is not connected.*--resume"):
        run(study, lambda site, number: number == 9 and site != "east", found=found)
    assert as_bytes(run(study, start=found[-1]).findings) == whole


def test_the_coordinators_patience_is_no_part_of_the_protocol(study):
    assert vary(study, {"federation.quorum": 1}).protocol_json() == study.protocol_json()


@pytest.mark.parametrize("settings", [{}, PRIVATE])
def test_the_only_holder_of_a_modality_may_miss_any_round(study, settings):
    study = vary(study, settings | {"simulation.withhold": {"east": ["scan"], "north": ["scan"]}})
    found = []

    def stages(state):  # calibration stops when it has settled
        return [record.stage for record in state.history if record.stage != "calibration"]

    expected = stages(run(study, found=found))
    for missed, start in enumerate([None, *found[:-1]], 1):
        end = run(study, lambda *at, missed=missed: at == ("south", missed), start=start)
        assert [(r.round, list(r.left_out)) for r in end.history if r.left_out] == [(missed, ["south"])]
        assert stages(end) == expected
        assert np.isfinite(end.findings.fit.weights).all()
        summary = summarise(study, end, make_statement(study, end.findings.terms, seeded=True))
        assert summary["sites"]["south"]["training_subjects"] > 0
        trained = "scan" not in summary["untrained_modalities"]
        assert trained == end.findings.fit.together[1, 1] == (missed != 2 or not settings)


@pytest.mark.parametrize(("settings", "joins"), [({}, 9), (PRIVATE, 5)])
def test_a_site_that_joins_after_the_scaling_still_trains(study, settings, joins):
    study = vary(study, settings)
    late, never = (run(study, lambda s, n, at=at: s == "south" and n < at) for at in (joins, 999))
    assert [record.round for record in late.history if record.left_out] == list(range(1, joins))
    assert not np.array_equal(late.findings.fit.weights, never.findings.fit.weights)
    assert late.findings.patients == run(study).findings.patients
    assert "south" in late.findings.scores
    summary = summarise(study, never, make_statement(study, never.findings.terms, seeded=True))
    assert summary["sites"]["south"]["rounds_left_out"] == len(never.history)


def test_a_private_site_whose_census_reply_was_lost_is_not_charged_again(study):
    study, lost = vary(study, PRIVATE), []

    def carry(site, request, reply):
        if site == "south" and asks(request) == "AskClassCounts" and not lost:
            lost.append(request.metadata.message_id)
        return [] if request.metadata.message_id in lost else [reply]

    # The ledger has room for one count, so a second charge would be refused and leave another size.
    end = run(study, carry=carry)
    assert [record.round for record in end.history if record.left_out] == [2]
    assert end.findings.patients == run(study).findings.patients


def test_replies_are_not_kept_once_they_are_added(study):
    alive, most = weakref.WeakSet(), []

    def carry(site, request, reply):
        most.append(len(alive))
        alive.add(reply)
        return [reply]

    run(study, carry=carry)
    assert max(most) == 1
