"""Stock Flower's FedAvg on its Ray simulation engine, as a competent user would set it up.

Each client has one CPU, and each actor keeps the network and the sites' tensors between rounds. The tensors
come scaled and split from `rounds.prepare`, off the clock. It does not validate, and tests once, centrally.
"""

import functools
import time
from pathlib import Path

import torch

from fedquilt.shared_models.flower import ArrayRecord, ClientApp, ConfigRecord, Message, RecordDict, ServerApp
from fedquilt.simulations.cluster import ray_running
from small_cerd import SmallCerd

# isort: split
# These come last, once Flower's outbound calls are off.
from flwr.app import MetricRecord  # noqa: TID251
from flwr.serverapp.strategy import FedAvg  # noqa: TID251
from flwr.simulation import run_simulation  # noqa: TID251

load = functools.cache(torch.load)


@functools.cache
def network(folder):
    return SmallCerd(**load(f"{folder}/network.pt"))


def train(message, context):
    config = message.content["config"]
    tables, present, labels = load(f"{config['folder']}/{context.node_config['partition-id']}.pt")
    model = network(config["folder"])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimiser = torch.optim.AdamW(
        model.parameters(), config["rate"], weight_decay=config["decay"], fused=True
    )
    for _ in range(config["steps"]):
        picks = torch.randperm(len(labels))[: config["batch"]]
        optimiser.zero_grad()
        model([table[picks] for table in tables], present[picks], labels[picks])[1].backward()
        optimiser.step()
    reply = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": len(labels)}),
    }
    return Message(RecordDict(reply), reply_to=message)


def simulate(sites, rounds, config):
    """Save the test logits, and give the rounds' seconds. The first, a cold one, counts as a mean one."""
    folder, server, client, ends = config["folder"], ServerApp(), ClientApp(), []
    client.train()(train)
    torch.manual_seed(0)
    model = network(folder).eval()

    @server.main()
    def main(grid, context):
        strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=sites, min_available_nodes=sites)
        first, note = ArrayRecord(model.state_dict()), lambda *_: ends.append(time.perf_counter())
        result = strategy.start(grid, first, rounds, train_config=ConfigRecord(config), evaluate_fn=note)
        assert len(result.train_metrics_clientapp) == rounds, "a round had no reply"
        model.load_state_dict(result.arrays.to_torch_state_dict())

    with ray_running():
        run_simulation(server, client, sites, backend_config={"client_resources": {"num_cpus": 1}})
    with torch.no_grad():
        torch.save(model(*load(f"{folder}/test.pt"))[0], Path(folder) / "logits.pt")
    return (ends[-1] - ends[1]) * rounds / (rounds - 1)
