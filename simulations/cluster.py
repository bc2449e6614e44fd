"""Starting or joining Ray. A Ray that is started here stays on loopback, calls nobody, and ends with us."""

import logging
import os
import site
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from fedquilt.shared_models.errors import UserError, suggest
from fedquilt.shared_models.extras import require_extra
from fedquilt.shared_models.flower import NO_OUTBOUND_CALLS

ENGINES = ("local", "ray")
SECONDS_TO_END = 10


def check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise UserError(f"--engine: there is no engine '{engine}'. {suggest(engine, ENGINES)}")
    if engine == "ray":
        require_extra("ray")
    if engine == "ray" and "://" in os.environ.get("RAY_ADDRESS", ""):
        raise UserError(
            "RAY_ADDRESS is a URL, and the command must run on one of the cluster's machines. "
            "Run it there, with RAY_ADDRESS=auto or HOST:PORT."
        )


@contextmanager
def ray_running() -> Iterator[None]:
    """The Ray that the caller has already started, the cluster at `RAY_ADDRESS`, or else one of our own."""
    import ray

    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    with _own_ray() if address == "local" else _joined(address):
        yield


@contextmanager
def quiet_settings(home: Path) -> Iterator[None]:
    """What a Ray must be started under. Its processes inherit the environment, which is then put back.

    Even with usage statistics off, a head asks the clouds' metadata addresses where it runs, unless its home
    holds a cluster's config. On a machine with TPUs it would ask about them too.
    """
    from ray._private import ray_constants

    (home / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    settings = {
        **NO_OUTBOUND_CALLS,
        **dict.fromkeys(("HOME", "USERPROFILE"), str(home)),
        "PYTHONUSERBASE": site.getuserbase(),  # so that the new home hides no package
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),  # nor weights
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "TPU_VISIBLE_CHIPS": "",
    }
    # This process read the loopback switch when it imported Ray.
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with _environment(settings):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def shares(jobs: int, gpu: bool, threads: int = 1) -> tuple[int, dict[str, float]]:
    """How many workers to run side by side, and what each asks of Ray. The GPUs are shared out evenly."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise UserError("No machine of the Ray cluster offers a CPU. Add a worker, or unset RAY_ADDRESS.")
    return divide(nodes, jobs, gpu, threads)


def divide(
    nodes: list[Mapping[str, float]], jobs: int, gpu: bool, threads: int
) -> tuple[int, dict[str, float]]:
    gpus = int(sum(node.get("GPU", 0) for node in nodes)) if gpu else 0
    if not gpus:
        cpus = min(threads, max(node["CPU"] for node in nodes))
        return min(jobs, int(sum(node["CPU"] // cpus for node in nodes))), {"num_cpus": cpus, "num_gpus": 0}
    each = -(-min(jobs, int(sum(node["CPU"] for node in nodes if node.get("GPU")))) // gpus)
    room = int(sum(min(node["CPU"], node.get("GPU", 0) * each) for node in nodes))
    # Ray counts in ten-thousandths, and a share that was rounded up would leave one worker without a place.
    return min(jobs, room), {"num_cpus": 1, "num_gpus": 10_000 // each / 10_000}


@contextmanager
def _own_ray() -> Iterator[None]:
    import psutil  # Ray brings it
    import ray

    # Ray's sockets lie in this folder, and the usual temporary one can make their paths too long.
    parent = os.environ.get("RAY_TMPDIR") or ("/tmp" if os.name == "posix" else None)
    with ExitStack() as end:
        folder = tempfile.TemporaryDirectory(prefix="fq", dir=parent, ignore_cleanup_errors=True)
        scratch = end.enter_context(folder)
        others = set(psutil.Process().children())
        started: list[Any] = []
        end.callback(_stop, started)
        with quiet_settings(Path(scratch)):
            ray.init("local", include_dashboard=False, logging_level=logging.ERROR, _temp_dir=scratch)
        started += set(psutil.Process().children()) - others
        yield


def _stop(started: list[Any]) -> None:
    """Ray's workers end some time after it does, so they are waited for."""
    import psutil
    import ray

    family = list(started)
    for process in started:
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
    ray.shutdown()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    deadline = time.monotonic() + SECONDS_TO_END
    for process in family:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    """Leaving ends our workers, and nothing else of the cluster."""
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise UserError(
            f"No Ray cluster answers at RAY_ADDRESS={address}. Check it, or unset it to use this machine."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
