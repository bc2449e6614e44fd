"""Ray is only ever started by `ray_checks.py`, in a network namespace that has loopback alone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fedquilt
from fedquilt import UserError
from fedquilt.simulations.cluster import divide, quiet_settings
from isolation import namespace, quiet_environment
from support import write_study

TESTS = Path(__file__).parents[1]


@pytest.mark.xdist_group("ray")  # one Ray at a time
@pytest.mark.parametrize("check", ["one_machine", "cluster"])
def test_ray_gives_the_local_engines_results(tmp_path, check):
    pytest.importorskip("ray")
    prefix, environment = namespace() or pytest.skip("needs a network namespace"), quiet_environment(tmp_path)
    command = [*prefix, sys.executable, TESTS / "ray_checks.py", check, tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]


def test_our_settings_keep_ray_from_the_metadata_addresses_and_on_loopback(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    from ray._common.usage import usage_lib
    from ray._private import services

    calls = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: calls.append("metadata") or "")
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda address: calls.append("route"))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    before = dict(os.environ)
    with quiet_settings(tmp_path):
        usage_lib.get_cluster_config_to_report(str(Path("~/ray_bootstrap_config.yaml").expanduser()))
        assert services.get_node_ip_address() in ("127.0.0.1", "::1")
        assert not usage_lib.usage_stats_enabled()
    assert not calls
    assert dict(os.environ) == before
    usage_lib.get_cluster_config_to_report(str(tmp_path / "absent.yaml"))
    assert calls == ["metadata"]


def test_rays_scratch_home_hides_no_pretrained_weights(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    for name in "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE":
        monkeypatch.delenv(name, raising=False)
    command = [sys.executable, "-c", "from huggingface_hub import constants; print(constants.HF_HUB_CACHE)"]
    usual = subprocess.check_output(command)
    with quiet_settings(tmp_path):
        assert subprocess.check_output(command) == usual


@pytest.mark.parametrize(
    ("nodes", "jobs", "gpu", "threads", "expected"),
    [
        ([{"CPU": 8}], 3, True, 1, (3, 1, 0)),
        ([{"CPU": 8}, {"CPU": 5}], 9, True, 4, (3, 4, 0)),
        ([{"CPU": 8, "GPU": 1}], 3, True, 4, (3, 1, 0.3333)),
        ([{"CPU": 8, "GPU": 1}], 3, False, 1, (3, 1, 0)),
        ([{"CPU": 8, "GPU": 2}, {"CPU": 64}], 100, True, 1, (8, 1, 0.25)),
        ([{"CPU": 1, "GPU": 1}, {"CPU": 7, "GPU": 1}], 8, True, 1, (5, 1, 0.25)),
    ],
)
def test_every_worker_fits_and_the_gpus_are_shared(nodes, jobs, gpu, threads, expected):
    count, each = divide(nodes, jobs, gpu, threads)
    assert (count, each["num_cpus"], each["num_gpus"]) == expected


def test_an_unknown_engine_is_refused_before_a_folder_is_made(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'ray'"):
        fedquilt.simulate(write_study(tmp_path / "data"), tmp_path / "run", engine="rey")
    assert not (tmp_path / "run").exists()
