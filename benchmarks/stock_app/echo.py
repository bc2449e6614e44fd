"""The app that stock Flower runs for `round_overhead.py`, which gives its config and turns telemetry off."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()


@client.train()
def train(message, context):
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    changed = weights + np.float32(np.random.default_rng().random())
    return Message(RecordDict({"arrays": ArrayRecord([changed])}), reply_to=message)


@server.main()
def main(grid, context):
    config = context.run_config
    while len(nodes := list(grid.get_node_ids())) < config["sites"]:
        time.sleep(1)
    weights, seconds = np.random.default_rng(0).random(config["weights"], np.float32), []
    for _ in range(config["rounds"]):
        start, content = time.perf_counter(), RecordDict({"arrays": ArrayRecord([weights])})
        replies = list(grid.send_and_receive([Message(content, node, "train") for node in nodes]))
        assert len(replies) == len(nodes)
        weights = sum(reply.content["arrays"].to_numpy_ndarrays()[0] for reply in replies) / len(nodes)
        seconds.append(time.perf_counter() - start)
    Path(config["result"]).write_text(json.dumps(seconds))
