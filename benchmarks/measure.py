"""The one way to time a program and find the peak memory of all its processes. It needs Linux.

A small watcher, this file, starts the program, since Linux starts a child's peak at its parent's size.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Thread

HERE = Path(__file__).resolve().parent
SHORTEST_PAUSE, PAUSE_PER_LOOK = 0.2, 50  # looking takes a fiftieth of a core at most
KIB_IN_MB = 1024 / 1e6
CALLER = """
import json, pathlib, pkgutil, sys
name, arguments, result = sys.argv[1:]
pathlib.Path(result).write_text(json.dumps(pkgutil.resolve_name(name)(*json.loads(arguments))))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the summed PSS, or the largest process's own peak RSS if that is more
    result: object = None


def run(*command, environment=None):
    """Run a command to its end, and raise if it fails."""
    with tempfile.NamedTemporaryFile("r") as costs:
        done = subprocess.run(
            [sys.executable, __file__, costs.name, *map(str, command)],
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr[-4000:]}")
        return Cost(*json.load(costs))


def command(*words, environment=None):
    """Run `fedquilt WORDS`."""
    return run(sys.executable, "-m", "fedquilt", *words, environment=environment)


def call(name, *arguments, prefix=(), environment=None):
    """Call `module:function` in a new Python. Its arguments and its result travel as JSON."""
    environment = dict(environment or os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE), environment.get("PYTHONPATH")]))
    with tempfile.NamedTemporaryFile("r") as result:
        words = sys.executable, "-c", CALLER, name, json.dumps(arguments, default=str), result.name
        return replace(run(*prefix, *words, environment=environment), result=json.load(result))


def _family(root):
    """The CPU seconds so far of a process and of each of its descendants, by id."""
    parents, ticks = {}, {}
    for pid in map(int, filter(str.isdigit, (entry.name for entry in Path("/proc").iterdir()))):
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            parents[pid], ticks[pid] = int(fields[1]), int(fields[11]) + int(fields[12])
    family = [root] if root in parents else []
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return {pid: ticks[pid] / os.sysconf("SC_CLK_TCK") for pid in family}


def _pss(pid):
    """In KiB. A page that several processes share is divided among them, so that it counts once."""
    with suppress(OSError, IndexError):  # it has ended
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("\nPss:")[2].split()[0])
    return 0


def _watch(costs, words):
    start, child, ended = time.perf_counter(), subprocess.Popen(words), Event()
    cpu, totals = {}, [0]

    def look():
        pause = SHORTEST_PAUSE
        while not ended.wait(pause):
            before, family = time.thread_time(), _family(child.pid)
            cpu.update(family)
            if len(family) > 1:
                totals.append(sum(map(_pss, family)))
            pause = max(SHORTEST_PAUSE, PAUSE_PER_LOOK * (time.thread_time() - before))

    Thread(target=look, daemon=True).start()
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    ended.set()
    # The kernel's sum is exact, and misses a process that nobody waited for.
    cpu_seconds = max(usage.ru_utime + usage.ru_stime, sum(list(cpu.values())))
    Path(costs).write_text(json.dumps([seconds, cpu_seconds, max(*totals, usage.ru_maxrss) * KIB_IN_MB]))
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_watch(sys.argv[1], sys.argv[2:]))
