"""Tiny synthetic studies, cohorts and batches for the tests."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from fedquilt.client.site import Site
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.packing import pack
from fedquilt.shared_models.study import dump_study, parse_study, vary
from fedquilt.simulations.engine import federate
from fedquilt.simulations.partition import load_sites

COHORTS = Path(__file__).parents[2] / "shared" / "cohorts"
MODALITIES = {
    "labs": {"columns": {"sugar": {}, "salt": {}}},
    "scan": {"columns": {"volume": {}, "side": {"categories": ["left", "right"]}}},
    "noise": {"columns": {"hum": {}}},
}
# The published structure, at a size that is quick and still takes the sparse path.
SMALL_PAPER = {"model": {"preset": "paper", "width": 64, "tokens": 4, "experts": 4, "top_k": 2}}
NETWORKS = {
    "auto": {},
    "paper": SMALL_PAPER,
    "no reconstruction": {"model.reconstruction": "none"},
    "static fill": {"model.reconstruction": "static"},
    "no experts": {"model.experts": 0},
    "no decomposition": {"model.decomposition": False},
    "no direct path": {"model.direct": False},
    "imdr": {"model.name": "imdr"},
    "imdr paper": {"model": SMALL_PAPER["model"] | {"name": "imdr", "logit_loss": "softened"}},
    "mlp": {"model.name": "mlp"},
    "linear": {"model.name": "linear"},
}


def tiny_study(settings=None):
    """Three modalities, two classes and two short rounds on the CPU, with `settings` by dotted key."""
    training = {"rounds": 2, "local_steps": 2, "batch_size": 16, "device": "cpu"}
    typed = {"name": "tiny", "classes": ["well", "ill"], "modalities": MODALITIES, "training": training}
    return vary(parse_study(typed), settings or {})


def tiny_tables(subjects=120, sites=("north", "south"), classes=("well", "ill"), seed=0):
    """DataFrames by file name. `labs` tells the most, `noise` nothing, and a fifth lack `scan`."""
    rng, index = np.random.default_rng(seed), np.arange(subjects)
    ids = {"subject_id": [f"s{number:03}" for number in index]}
    labels = rng.integers(len(classes), size=subjects)
    sugar, salt, volume, hum = rng.standard_normal((4, subjects))
    roster = {"label": np.array(classes)[labels], "site": np.array(sites)[index % len(sites)]}
    scan = {"volume": volume + labels, "side": rng.choice(["left", "right"], subjects)}
    return {
        "subjects": pd.DataFrame(ids | roster),
        "labs": pd.DataFrame(ids | {"sugar": 5 + sugar + 2 * labels, "salt": np.exp(salt)}),
        "scan": pd.DataFrame(ids | scan)[index % 5 > 0],
        "noise": pd.DataFrame(ids | {"hum": hum}),
    }


def write_study(folder, settings=None, tables=None):
    """Write tables and `study.yaml` into a folder, and return the study."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in (tiny_tables() if tables is None else tables).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    study = tiny_study({"data": str(folder)} | (settings or {}))
    (folder / "study.yaml").write_text(dump_study(study), encoding="utf-8")
    return study


def states(study, seed=0, start=None):
    """The coordinator's state after each round of a run in memory."""
    found = []
    federate(Coordinator(study, seed), load_sites(study), start, found.append)
    return found


def as_bytes(value):
    """A dataclass or dict of arrays, in a form that compares bit for bit."""
    return {name: (array.dtype.str, array.shape, array.tobytes()) for name, array in pack(value).items()}


def tamper(monkeypatch, change):
    """Pass every reply through `change(site name, request, arrays)`, which returns the arrays to send."""
    release = Site.release
    monkeypatch.setattr(
        Site, "release", lambda site, request: change(site.policy.site, request, release(site, request))
    )


def random_network(study, seed=0):
    """In double precision, and with no weight at zero, so that every path has an effect."""
    network = Network(study, dtype=torch.float64)
    weights = network.initial_weights(seed)
    network.load(weights + np.random.default_rng(seed).normal(0, 0.05, weights.shape))
    return network


def random_batch(study, subjects=12, seed=0, dtype=torch.float64):
    """Subjects that each have at least one modality, with zeros for the others."""
    rng, count = np.random.default_rng(seed), len(study.modalities)
    present = rng.random((subjects, count)) < 0.6
    present[np.arange(subjects), rng.integers(count, size=subjects)] = True
    values = tuple(
        torch.tensor(rng.standard_normal((subjects, Shape.of(modality).inputs)) * has[:, None], dtype=dtype)
        for modality, has in zip(study.modalities.values(), present.T, strict=True)
    )
    return Batch(values, torch.tensor(present), torch.tensor(rng.integers(len(study.classes), size=subjects)))
