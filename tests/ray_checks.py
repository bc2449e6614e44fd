"""The checks that start a real Ray. `simulations/test_ray.py` runs this file in a network namespace."""

import ipaddress
import os
import socket
import sqlite3
import sys
from contextlib import closing, nullcontext
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster

import fedquilt
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.run_folder import RunFolder
from fedquilt.shared_models.flower import client_app_actor
from fedquilt.simulations import on_ray
from fedquilt.simulations.cluster import ray_running
from fedquilt.simulations.engine import federate
from fedquilt.simulations.partition import load_sites
from support import tiny_tables, write_study

psutil = pytest.importorskip("psutil")  # Ray brings it
QUICK = {"training.rounds": 2, "training.device": "gpu"}
SITES = ("east", "north", "south")


def weights(run):
    return (run.folder / "model/weights.safetensors").read_bytes()


def charges(run):
    found = {}
    for path in (run.folder / "ledgers").glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as ledger:
            found[path.name] = [
                *ledger.execute("SELECT study, epsilon, delta FROM runs"),
                *ledger.execute("SELECT request, release, noise, rate FROM charges ORDER BY id"),
            ]
    return found


def stopped(study, out, rounds, **options):
    """Run until so many rounds are saved, and then stop as Ctrl-C would."""
    save = RunFolder.checkpoint

    def checkpoint(folder, state, always):
        save(folder, state, always=True)
        if len(state.history) == rounds:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "checkpoint", checkpoint)
        fedquilt.simulate(study, out, **options)


def lose_a_worker(study):
    actor = client_app_actor().remote()
    ray.kill(actor)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            on_ray, "ray_grid", lambda recipes, *_: nullcontext(on_ray.RayGrid(recipes, [actor], 1))
        )
        federate(Coordinator(study, 0), load_sites(study), engine="ray")


def one_machine(folder):
    """A run that began locally ends on a Ray of its own, which stays on loopback and then goes."""
    study = write_study(folder / "data", QUICK, tiny_tables(90, SITES))
    stopped(study, folder / "ray", 2)
    with ray_running():
        resumed = fedquilt.simulate(study, folder / "ray", resume=True, engine="ray")
        with pytest.raises(fedquilt.UserError, match="worker was lost"):
            lose_a_worker(study)
        family = psutil.Process().children(recursive=True)
        home = Path(next(each for each in family if each.name() == "gcs_server").environ()["HOME"])
        assert home != folder
        assert (home / "ray_bootstrap_config.yaml").is_file()
        addresses = [
            ipaddress.ip_address(c.laddr.ip) for c in psutil.net_connections() if c.status == "LISTEN"
        ]
        assert addresses
        assert all((getattr(ip, "ipv4_mapped", None) or ip).is_loopback for ip in addresses), addresses
    assert not [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    assert not home.exists()
    assert weights(resumed) == weights(fedquilt.simulate(study, folder / "local"))


def cluster(folder):
    """The sites run on another node than the coordinator, whose ledgers stay with it."""
    nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    try:
        nodes.add_node(num_cpus=1, num_gpus=1)
        os.environ["RAY_ADDRESS"] = nodes.address
        study = write_study(folder / "data", QUICK | {"privacy.epsilon": 3}, tiny_tables(90, SITES))
        stopped(study, folder / "ray", 4, seed=1)
        remote = fedquilt.simulate(study, folder / "ray", resume=True, engine="ray")
        local = fedquilt.simulate(study, folder / "local", seed=1)
        assert weights(remote) == weights(local)
        assert charges(remote) == charges(local)
        assert len(charges(local)) == len(SITES)

        study = write_study(folder / "data", QUICK, tiny_tables(90, SITES))
        options = {"methods": ["linear"], "folds": 1}
        runs = [
            fedquilt.compare(study, folder / f"{e}-runs", engine=e, **options).runs for e in ("ray", "local")
        ]
        assert runs[0].equals(runs[1])
        assert not ray.is_initialized()
        assert nodes.remaining_processes_alive()
    finally:
        nodes.shutdown()


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert (Path.home() / "ray_bootstrap_config.yaml").is_file()
    globals()[sys.argv[1]](Path(sys.argv[2]))
