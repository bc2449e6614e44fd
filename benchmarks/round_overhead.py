"""Seconds per round that are not training: FedQuilt's link against stock Flower's, one after the other.

    python benchmarks/round_overhead.py OUT [--rounds 5]

Three sites on loopback, with TLS and node keys. Each gets 10 MB of weights, adds a random number, and sends
10 MB back. Stock Flower runs with its default settings and `stock_app`, which needs only NumPy. FedQuilt's
sites also write their audit log, and its coordinator checks and adds the replies. Round 1 is not counted.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from cluster import Cluster, free_port, until
from fedquilt.client.hospital.guarded import GuardedSite
from fedquilt.client.hospital.home import SiteHome
from fedquilt.deployment import keys, node
from fedquilt.deployment.control import Control
from fedquilt.deployment.grid import LinkGrid
from fedquilt.deployment.server_home import ServerHome
from fedquilt.server.fleet import Call, Fleet
from fedquilt.server.forms import Slot
from fedquilt.shared_models.payloads import AskGradient, Gradient, Request
from support import tiny_study

SITES = ("a", "b", "c")
WEIGHTS = 2_500_000  # float32
STOCK_APP = Path(__file__).with_name("stock_app")


class Echo(GuardedSite):
    def _answer(self, request, protocol, asked):
        return {"sums/all": request.question.weights + np.float32(np.random.default_rng().random())}, asked


def ours(folder, rounds):
    protocol, form = tiny_study().protocol_json(), {"sums/all": Slot((WEIGHTS,), "<f4")}
    weights, seconds = np.random.default_rng(0).random(WEIGHTS, np.float32), []
    with Cluster(folder) as cluster:
        (folder / "no-data").mkdir()
        for site in SITES:
            cluster.spawn(site, cluster.add(site, folder / "no-data").path, "--echo", script=[__file__])
        cluster.start("server")
        cluster.connected(*SITES)
        with Control(cluster.server.path) as control, LinkGrid(control, lambda: SITES, print) as grid:
            fleet = Fleet(grid, grid.names)
            for number in range(rounds):
                start = time.perf_counter()
                request = Request(AskGradient({}, weights, np.ones(2)), protocol, number, 0, "overhead")
                found = fleet.gather(Call(request, Gradient, lambda site: form, SITES, 600), lambda _: False)
                assert found.heard == set(SITES), found.left_out
                weights = found.replies().total.sums["all"] / 3
                seconds.append(time.perf_counter() - start)
    return seconds


def stock(folder, rounds):
    """Flower's outbound calls are off in this process's environment, which every child inherits."""
    home, result = ServerHome.create(folder / "tls", "127.0.0.1", free_port()), folder / "seconds.json"
    address, authority, both = home.invite().address, home.path / "authority.crt", home.path / "server.pem"
    config = f'sites={len(SITES)} weights={WEIGHTS} rounds={rounds} result="{result}"'
    (folder / "config.toml").write_text(
        f'[superlink]\ndefault = "here"\n'
        f'[superlink.here]\naddress = "{address}"\nroot-certificates = "{authority}"\n'
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"FLWR_HOME": str(folder), "PATH": path, "no_proxy": "127.0.0.1"}
    assert environment["FLWR_TELEMETRY_ENABLED"] == "0"
    processes = []
    with (folder / "stock.log").open("w") as log:

        def spawn(*words):
            words = list(map(str, words))
            return subprocess.Popen(words, env=environment, stdout=log, stderr=log, process_group=0)

        try:
            tls = "--ssl-ca-certfile", authority, "--ssl-certfile", both, "--ssl-keyfile", both
            listen = "--host", "127.0.0.1", "--port", home.settings().port
            switches = "--enable-supernode-auth", "--disable-runtime-dependency-installation"
            processes.append(spawn("flower-superlink", *listen, *tls, *switches))
            until(lambda: "Uvicorn running" in (folder / "stock.log").read_text())
            for site in SITES:
                key, private, public = keys.new_key(), folder / site, folder / f"{site}.pub"
                private.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
                public.write_bytes(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
                assert spawn("flwr", "supernode", "register", public, "here").wait() == 0
                dial = "--superlink", address, "--root-certificates", authority
                own = "--auth-supernode-private-key", private, "--host", "127.0.0.1", "--port", free_port()
                processes.append(spawn("flower-supernode", *dial, *own))
            assert spawn("flwr", "run", STOCK_APP, "here", "--run-config", config, "--stream").wait() == 0
        finally:
            for process in reversed(processes):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait()
    return json.loads(result.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--echo", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.echo:
        node.GuardedSite = Echo
        node.start_site(SiteHome(given.out))
    medians = {}
    for name, measure in ("FedQuilt", ours), ("stock Flower", stock):
        seconds = measure(given.out.resolve() / measure.__name__, given.rounds + 1)[1:]
        medians[name] = statistics.median(seconds)
        rounds = ", ".join(f"{each:.2f}" for each in seconds)
        print(
            f"{name}: median {medians[name]:.2f} s ({rounds}), at load {os.getloadavg()[0]:.1f}", flush=True
        )
    print(f"Ratio: {medians['FedQuilt'] / medians['stock Flower']:.3f}")


if __name__ == "__main__":
    main()
