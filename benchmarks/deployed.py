"""What is too slow for the tests, with real processes on loopback.

    python benchmarks/deployed.py OUT COHORT [--parts same private cut memory]

COHORT is in the plain layout, with a `site` column. Each site gets its own rows, and the coordinator none.
The first site goes through a proxy. Memory is read from Linux's /proc.
"""

import argparse
import os
import re
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import fedquilt
from cluster import Cluster, Proxy, charges, until, write_site
from fedquilt.deployment import run as deployed
from fedquilt.reports.progress import Progress
from fedquilt.server import fleet
from fedquilt.shared_models.records import arrays_from_record
from fedquilt.shared_models.study import vary
from support import as_bytes

CUT_SECONDS = 60


def both(cluster, study, during=lambda: None):
    """A deployed run and a simulated one, and the names, shapes and types in every reply of each."""
    cluster.approve(study, *cluster.sites)
    read, shapes = fleet.read, []

    def recording(content, form):
        shapes.append([(name, a.shape, a.dtype) for name, a in arrays_from_record(content).items()])
        return read(content, form)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fleet, "read", recording)
        start, running = time.monotonic(), cluster.begin(study)
        during()
        real, seconds, sent = running.result(), time.monotonic() - start, list(filter(None, shapes))
        shapes.clear()
        simulated = fedquilt.simulate(study, cluster.folder / f"simulated-{study.name}")
    print(
        f"{study.name}: {len(real.history)} rounds in {seconds:.0f} s, at load {os.getloadavg()[0]:.1f}.",
        f"Left out of a round: {(real.history['left_out'] != '').sum()}.",
        f"The same shapes in all {len(sent)} replies: {sent == shapes}.",
    )
    if not study.privacy:
        same_bits = as_bytes(real.model.fit) == as_bytes(simulated.model.fit)
        print(f"  The same model, bit for bit: {same_bits}. Test AUC {real.metrics['test']['auc']:.4f}.")
        return
    for site in cluster.sites:
        ledgers = cluster.home(site).ledger.path, simulated.folder / "ledgers" / f"{site}.sqlite"
        own, expected = (charges(path, study) for path in ledgers)
        print(f"  {site}: {len(own)} charges. The same as a simulation's: {own == expected}.")


def same(cluster, study):
    both(cluster, vary(study, {"name": "same"}))


def private(cluster, study):
    both(cluster, vary(study, {"name": "private", "privacy.epsilon": 3}))


def cut(cluster, study):
    def wait_a_minute():
        until(cluster.proxy.is_cut.is_set)
        time.sleep(CUT_SECONDS)
        cluster.proxy.mend()

    cluster.proxy.cut_at_reply(6)
    both(cluster, vary(study, {"name": "cut", "privacy.epsilon": 1, "training.rounds": 5}), wait_a_minute)


def memory(cluster, study):
    model = {"name": "mlp", "width": 48}
    training = {"rounds": 200, "patience": 0, "local_steps": 1}
    study, rows = vary(study, {"name": "memory", "model": model, "training": training}), {}
    pids = {name: process.pid for name, process in cluster.processes.items()} | {"run": os.getpid()}

    class Sampler(Progress):
        def update(self, name, done, most, remark=""):
            cluster.proxy.sent.clear()  # the proxy lives in this process, and keeps all that passes
            if name == "training" and done in (20, 50, 100, 150, 200):
                status = {name: Path(f"/proc/{pid}/status").read_text() for name, pid in pids.items()}
                rows[done] = {n: int(re.search(r"VmRSS:\s+(\d+)", s)[1]) / 1024 for n, s in status.items()}

    cluster.approve(study, *cluster.sites)
    result = deployed.run_study(cluster.server, study, cluster.out(study), Sampler(False))
    print(f"memory: resident MiB by round, with {result.model.fit.weights.nbytes / 1e6:.2f} MB of weights")
    print(pd.DataFrame(rows).round().astype(int).to_string())


def main():
    parts = {part.__name__: part for part in (same, private, cut, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    out, files = given.out.resolve(), given.cohort.glob("*.csv")
    study = vary(fedquilt.init(given.cohort, out / "study.yaml"), {"simulation.smallest_group": 10})
    tables = {path.stem: pd.read_csv(path, dtype=str, keep_default_na=False) for path in files}
    with Cluster(out) as cluster:
        cluster.sites, cluster.proxy = sorted(set(tables["subjects"]["site"])), Proxy(cluster)
        for site in cluster.sites:
            data = write_site(out / f"{site}-data", tables, site)
            cluster.add(site, data, proxy=cluster.proxy if site == cluster.sites[0] else None)
        cluster.start("server", *cluster.sites)
        cluster.connected(*cluster.sites)
        for part in given.parts:
            parts[part](cluster, study)
            cluster.proxy.sent.clear()
        print("Exit codes on SIGTERM:", {name: cluster.stop(name) for name in [*cluster.sites, "server"]})


if __name__ == "__main__":
    main()
