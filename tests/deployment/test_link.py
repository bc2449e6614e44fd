"""The link's state, driven through the calls that Flower's own handlers make."""

import numpy as np
import pytest

from fedquilt.deployment import presence
from fedquilt.deployment.flower import envelope
from fedquilt.deployment.flower.link import MOST_OFFERS, Ask, InMemoryObjectStore, Link
from fedquilt.deployment.versions import VERSION
from fedquilt.shared_models.flower import ConfigRecord, Message, RecordDict
from fedquilt.shared_models.records import arrays_to_record


@pytest.fixture
def link(monkeypatch):
    monkeypatch.setattr("fedquilt.deployment.flower.link.HOLD_SECONDS", 0.2)
    monkeypatch.setattr(envelope, "PIECE", 4)
    return Link(lambda: {"north": b"north", "south": b"south"})


def post(link, payload=b"question", most_bytes=12):
    link.post(ask := Ask("north", "lane", payload, 60, most_bytes))
    return ask


def poll(link, site="north", version=VERSION):
    node = link.get_node_id_by_public_key(site.encode())
    link.heard(node, version)
    return next(iter(link.get_message_ins(node, 1)), None)


def push(link, message, pieces=slice(None)):
    """Whether the link took the message. With `pieces`, only those are uploaded."""
    store = InMemoryObjectStore()
    stub, run = envelope.put(store, message), message.metadata.run_id
    tree, session = store.get_object_tree(stub.metadata.message_id), link.start_session(run)
    stored, wanted = link.store_message_and_object_tree(stub, tree, session)
    for name in wanted[pieces]:
        assert link.store_object(run, session, name, store.get(name))
    return stored


def answer(request, payload=b"an answer"):
    return Message(envelope.sealed(payload, request), reply_to=request)


def assert_empty(link):
    held = link.object_store, link.message_ins_store, link.message_res_store, link._object_push_sessions
    assert not any(map(len, held))


@pytest.mark.parametrize("payload", [b"", b"abcd", b"abcdabcdabcd", b"0123456789"])
def test_a_reply_comes_back_whole_and_nothing_is_kept(link, payload):
    ask = post(link)
    assert push(link, answer(poll(link), payload))
    assert link.wait(ask, 0) == payload
    link.forget(ask)
    assert_empty(link)


def test_a_request_is_offered_again_after_half_a_reply_and_counts_once(link):
    ask, first = post(link), poll(link)
    push(link, answer(first, b"broken off"), pieces=slice(2))
    assert link.wait(ask, 0) is None
    second = poll(link)
    assert not push(link, answer(first, b"late"))
    assert push(link, answer(second))
    assert not push(link, answer(second, b"repeated"))
    assert link.wait(ask, 0) == b"an answer"
    link.forget(ask)
    assert_empty(link)


def test_one_sites_upload_does_not_complete_an_equal_reply_of_anothers(link):
    north = post(link)
    link.post(south := Ask("south", "lane", b"question", 60, 12))
    push(link, answer(poll(link)), pieces=slice(-1, None))  # the message itself, and none of its content
    push(link, answer(poll(link, "south")))
    assert [link.wait(south, 0), link.wait(north, 0)] == [b"an answer", None]


def test_a_site_that_keeps_dropping_a_request_is_named(link):
    ask = post(link)
    assert all(poll(link) for _ in range(MOST_OFFERS))
    assert poll(link) is None
    assert "never answered" in link.wait(ask, 0).reason


def test_a_newer_request_withdraws_the_older(link):
    older, newer = post(link), post(link, b"newer")
    assert "withdrawn" in link.wait(older, 0).reason
    assert poll(link).metadata.message_id == newer.message_id


def test_an_oversized_reply_is_refused_before_it_is_uploaded(link):
    ask = post(link)
    assert not push(link, answer(poll(link), bytes(range(13))))
    assert "larger than 12 bytes" in link.wait(ask, 0).reason


@pytest.mark.parametrize(
    "content",
    [
        RecordDict({str(at): ConfigRecord({"bytes": b"same"}) for at in range(100)}),
        RecordDict({"0": ConfigRecord({"bytes": "text"})}),
        arrays_to_record({"a": np.zeros(1)}),
    ],
)
def test_a_reply_that_is_not_an_envelope_is_named(link, content):
    ask = post(link)
    push(link, Message(content, reply_to=poll(link)))
    assert "could not be decoded" in link.wait(ask, 0).reason


def test_a_site_can_neither_answer_for_another_nor_ask_one(link):
    ask, request = post(link), poll(link)
    forged = answer(request)
    forged.metadata.__dict__["_src_node_id"] = link.get_node_id_by_public_key(b"south")
    assert not push(link, forged)
    assert not push(link, Message(metadata=request.metadata, content=envelope.sealed(b"do this")))
    assert link.wait(ask, 0) is None


def test_a_site_of_another_version_is_given_nothing(link):
    ask = post(link)
    assert poll(link, version="0.0.1") is None
    assert "runs FedQuilt 0.0.1" in link.wait(ask, 0).reason


def test_a_silent_site_keeps_its_place_for_more_than_a_minute(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(presence, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    heard, awaited, states = presence.Presence.now(VERSION), presence.Presence.awaited(), []
    for clock[0] in 1, 100, 130:
        states.append((heard.state, awaited.state))
    assert states == [("connected", "awaited"), ("silent", "offline"), ("offline", "offline")]


@pytest.mark.parametrize("arrays", [{}, {"a": np.eye(2), "b": np.array(3), "c": np.zeros((0, 4))}])
def test_content_is_encoded_as_flower_encodes_it(arrays):
    content = arrays_to_record(arrays)
    content["request"] = ConfigRecord({"round": 1})
    assert envelope.to_bytes(content) == envelope.recorddict_to_proto(content).SerializeToString()
