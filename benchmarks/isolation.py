"""What a test or a benchmark starts Ray under, so that it can reach nothing outside the machine."""

import os
import shutil
import subprocess


def namespace():
    """The start of a command line that runs a program with no network but loopback, or None."""
    for options in ("--net",), ("--map-root-user", "--net"):
        prefix = ["unshare", *options, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if shutil.which("unshare") and not subprocess.run([*prefix, "true"], capture_output=True).returncode:
            return prefix
    return None


def quiet_environment(home):
    """With `home` as a scratch home folder, whose cluster config keeps Ray from the metadata addresses."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"} | {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # or a busy machine starves its workers
    }
