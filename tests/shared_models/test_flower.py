"""Each of Flower's internals that FedQuilt relies on."""

import gc
import os
import weakref

import numpy as np

from fedquilt.server.forms import Slot, read
from fedquilt.server.grid import RUN_ID
from fedquilt.shared_models import flower
from fedquilt.shared_models.records import arrays_to_record
from fedquilt.simulations.grid import LocalGrid


def test_outbound_calls_are_off_before_flower_reads_the_switch():
    from flwr.supercore import telemetry  # noqa: TID251

    assert telemetry.FLWR_TELEMETRY_ENABLED == "0"
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert os.environ["FLWR_DISABLE_UPDATE_CHECK"] == "1"
    assert os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] == "1"


def test_messages_take_the_adopted_run_and_their_id():
    flower.adopt_run(7, 9)
    message = flower.Message(flower.RecordDict(), 3, flower.MessageType.TRAIN)
    flower.set_message_id(message, "first")
    metadata = message.metadata
    assert (metadata.run_id, metadata.src_node_id, metadata.message_id) == (7, 9, "first")


def test_the_local_grid_carries_each_reply_back_from_its_node():
    client, server, replies = flower.ClientApp(), flower.ServerApp(), []

    @client.train()
    def answer(message, context):
        content = flower.RecordDict({"who": flower.ConfigRecord({"node": context.node_id})})
        return flower.Message(content, reply_to=message)

    @server.main()
    def main(grid, context):
        assert grid.run.run_id == RUN_ID
        sent = [flower.Message(flower.RecordDict(), n, flower.MessageType.TRAIN) for n in grid.get_node_ids()]
        replies.extend(grid.send_and_receive(sent))

    LocalGrid({2: client, 5: client}).serve(server)
    assert [(r.metadata.src_node_id, r.content["who"]["node"]) for r in replies] == [(2, 2), (5, 5)]
    assert len({reply.metadata.reply_to_message_id for reply in replies}) == 2


def test_a_message_that_was_read_is_freed_without_collecting_garbage():
    content = arrays_to_record({"sums": np.arange(3.0)})
    payload = weakref.ref(content["arrays"]["all"])
    gc.disable()
    try:
        assert read(content, {"sums": Slot((3,), np.dtype(float).str)})["sums"].tolist() == [0, 1, 2]
        del content
        assert payload() is None
    finally:
        gc.enable()
