"""A coordinator and three sites on loopback, with a synthetic cohort. It prints each command that it runs."""

import contextlib
import itertools
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd

from fedquilt.cli import app
from fedquilt.deployment.server_home import ServerHome
from fedquilt.deployment.status import status_table
from fedquilt.shared_models.study import dump_study, load_study
from fedquilt.simulations.synthetic import write_demo

SITES = ("site_1", "site_2", "site_3")


def run(command):
    print(f"\n$ fedquilt {command}", flush=True)
    if app(shlex.split(command), standalone_mode=False):
        sys.exit(1)


@contextlib.contextmanager
def running(command):
    print(f"\n$ fedquilt {command} &", flush=True)
    with subprocess.Popen([sys.executable, "-m", "fedquilt", *shlex.split(command)]) as process:
        try:
            yield process
        finally:
            process.terminate()


def share_out(cohort):
    """Each site gets its own rows, and the coordinator the study alone."""
    changes = {"data": None, "simulation": None, "privacy.epsilon": 3}
    Path("study.yaml").write_text(dump_study(load_study(write_demo(cohort, 3000), changes)), encoding="utf-8")
    tables = {path.name: pd.read_csv(path, dtype=str, keep_default_na=False) for path in cohort.glob("*.csv")}
    for site in SITES:
        own = tables["subjects.csv"].query(f"site == '{site}'")["subject_id"]
        Path(f"{site}-data").mkdir()
        for name, table in tables.items():
            if len(rows := table[table["subject_id"].isin(own)]):
                rows.to_csv(Path(f"{site}-data", name), index=False)


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    folder = next(path for n in itertools.count(1) if not (path := Path(f"runs/deploy-demo-{n}")).exists())
    folder.mkdir(parents=True)
    os.chdir(folder)
    share_out(Path("synthetic-cohort"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    run(f"server init coordinator --host localhost --port {port}")
    for site in SITES:
        run(f"site init {site} --name {site} --data {site}-data --invite coordinator/invite.yaml")
        run(f"server enrol coordinator {site}/request.yaml")
        run(f"site approve {site} study.yaml --yes")
    with contextlib.ExitStack() as stack:
        commands = ["server start coordinator", *(f"site start {site}" for site in SITES)]
        processes = [stack.enter_context(running(command)) for command in commands]
        while (status_table(ServerHome(Path("coordinator")))[1]["state"] != "connected").any():
            with contextlib.suppress(subprocess.TimeoutExpired):
                processes[0].wait(0.5)
            if any(process.poll() is not None for process in processes):
                sys.exit("A process has stopped. Its message is above.")
        run("site check site_1")
        run("server status coordinator")
        run("server check coordinator study.yaml")
        run("server run coordinator study.yaml --out run")
    run("site log site_1 --last 6")
    run("site budget site_1")
    run(f"predict {next(Path('site_1/models').iterdir())} site_1-data --out predictions.csv")
    print(f"\nAll of it is in {folder}. The data is synthetic.")


if __name__ == "__main__":
    main()
