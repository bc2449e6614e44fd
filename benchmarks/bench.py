"""Measure FedQuilt's speed and memory, print the tables in Markdown, and save them as JSON.

    python benchmarks/bench.py [PART...] [--cohorts DIR] [--out FILE] [--clock elapsed|cpu] [--quick]

DIR holds heart, abide1 and physionet2012 in the plain layout. Synthetic cohorts stand in for any that it
lacks. docs/speed.md describes each part.
"""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from harness import CLOCKS, Bench, Skipped
from parts import commands, flower, overhead, predict, scale, startup, steps

FORMAT = 1
PARTS = {
    part.__name__.removeprefix("parts."): part.tables
    for part in (startup, commands, steps, flower, overhead, scale, predict)
}


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--cohorts", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("build/bench.json"), metavar="FILE")
    parser.add_argument("--clock", choices=CLOCKS, default="elapsed", help="cpu is steadier under load")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that the parts run")
    given = parser.parse_args(words)
    if unknown := [part for part in given.parts if part not in PARTS]:
        parser.error(f"there is no part '{unknown[0]}'. Choose among {', '.join(PARTS)}.")
    if given.cohorts and not given.cohorts.is_dir():
        parser.error(f"--cohorts: {given.cohorts} is not a folder.")
    machine = {"cores": len(os.sched_getaffinity(0)), "python": platform.python_version()}
    found = {"format": FORMAT, **machine, "clock": given.clock, "quick": given.quick, "parts": {}}
    given.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), given.cohorts and given.cohorts.resolve(), given.quick, given.clock)
        for part in given.parts or PARTS:
            found["parts"][part] = run_part(part, bench)
            given.out.write_text(json.dumps(found, indent=1))
    print(f"The figures are in {given.out}", file=sys.stderr)
    if failed := [part for part, outcome in found["parts"].items() if "failed" in outcome]:
        sys.exit(f"These parts failed: {', '.join(failed)}")


def run_part(part, bench):
    """A part that fails does not cost the figures of the others."""
    start, outcome = time.perf_counter(), {"load": os.getloadavg()[0], "tables": []}
    try:
        for table in PARTS[part](bench):
            print(table.markdown(), end="\n\n", flush=True)
            outcome["tables"].append(asdict(table))
    except (Skipped, RuntimeError) as error:
        verdict = "skipped" if isinstance(error, Skipped) else "failed"
        print(f"{part} {verdict}: {error}", file=sys.stderr)
        outcome[verdict] = str(error)
    return outcome | {"seconds": time.perf_counter() - start}


if __name__ == "__main__":
    main()
