"""What the parts of `make bench` share: their inputs, and the tables that they give."""

import itertools
import time
from dataclasses import dataclass, field
from pathlib import Path

import measure

# A synthetic cohort that stands in for each public one has as many subjects.
SUBJECTS = {"heart": 920, "abide1": 1_112, "physionet2012": 8_000}
QUICK_DIVISOR, QUICK_ROUNDS = 20, 2
CLOCKS = {"elapsed": time.perf_counter, "cpu": time.process_time}


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[dict]

    def markdown(self):
        names = list(dict.fromkeys(name for row in self.rows for name in row))
        cells = [[_shown(row.get(name)) for name in names] for row in self.rows]
        lines = (f"| {' | '.join(line)} |" for line in (names, ["---"] * len(names), *cells))
        return "\n".join([f"### {self.title}", "", *lines])


def _shown(value):
    """A float gets three figures, or all of those before its point."""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else value


class Skipped(Exception):
    """This machine cannot run a part. The message says why."""


@dataclass
class Bench:
    """Inputs are made in children. Were torch loaded here, its pages would be shared with those measured."""

    scratch: Path
    cohorts: Path | None = None
    quick: bool = False  # tiny sizes, which only show that the parts run
    clock: str = "elapsed"
    _numbers: itertools.count = field(default_factory=itertools.count)

    def fresh(self, suffix=""):
        """A path that nothing has used."""
        return self.scratch / f"out-{next(self._numbers)}{suffix}"

    def seconds(self, cost):
        return cost.cpu_seconds if self.clock == "cpu" else cost.seconds

    def size(self, subjects):
        return subjects // QUICK_DIVISOR if self.quick else subjects

    def rounds(self, rounds=None):
        """The setting for so many rounds, or for the default."""
        rounds = QUICK_ROUNDS if self.quick else rounds
        return {"training.rounds": rounds} if rounds else {}

    def cohort(self, name):
        """A public cohort's name and its study as `init` drafts it, or else those of a synthetic stand-in."""
        if not (self.cohorts and (self.cohorts / name).is_dir()):
            return f"synthetic, {SUBJECTS[name]:,}", self.synthetic(SUBJECTS[name])
        study = self.scratch / f"{name}.yaml"
        if not study.exists():
            measure.command("init", self.cohorts / name, "--out", study)
        return name, study

    def synthetic(self, subjects):
        """The study of the demo's cohort, with so many subjects."""
        folder = self.scratch / f"synthetic-{subjects}"
        if not folder.exists():
            measure.call("harness:write_synthetic", folder, subjects)
        return folder / "study.yaml"


def write_synthetic(folder, subjects):
    from fedquilt.simulations.synthetic import write_demo

    write_demo(Path(folder), subjects)


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
