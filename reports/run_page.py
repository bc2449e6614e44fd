"""The report of one run, from its folder's figures. No subject is named in them."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from fedquilt.reports.filters import known
from fedquilt.reports.page import render
from fedquilt.reports.palette import PENS
from fedquilt.reports.plot import Axis, Panel, Series
from fedquilt.reports.provenance import is_synthetic, settings
from fedquilt.reports.terminal import training_notes
from fedquilt.shared_models.figures import RunFigures, Step
from fedquilt.shared_models.folders import (
    CHOSEN_SITES,
    METRICS,
    METRICS_FORMAT,
    NO_DATA,
    RUN_FORMAT,
    RUN_RECORD,
)
from fedquilt.shared_models.privacy import statement
from fedquilt.shared_models.run_figures import FILE as FIGURES
from fedquilt.shared_models.run_figures import load_figures
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.storage import read_json

LEARNING_PANEL = 310, 200
KINDS = {"generator": "Generators", "expert": "Experts", "tokenizer": "Tokenizers"}


@dataclass(frozen=True)
class Component:
    label: str
    shares: dict[str, float]  # of its weight, by site


def run_page(folder: Path) -> str:
    record, figures = read_json(folder / RUN_RECORD, RUN_FORMAT), load_figures(folder)
    model, metrics = Model.load(folder), read_json(folder / METRICS, METRICS_FORMAT)
    deployed = record["data"] == NO_DATA
    return render(
        "run.html",
        study=model.study,
        fit=model.fit,
        privacy=model.privacy,
        statement=statement,
        figures=figures,
        record=record,
        complete=(folder / FIGURES).is_file(),
        deployed=deployed,
        synthetic=is_synthetic(record["study"]),
        settings=settings(record["study"]),
        command=_command(record["seed"], deployed, folder),
        notes=training_notes(metrics),
        learning=learning_curves(figures.history),
        components=components(figures),
    )


def learning_curves(history: Sequence[Step]) -> dict[str, Markup]:
    """A panel for each stage and loss. The two losses hold different terms, so they share no axis."""
    found = {}
    for stage in dict.fromkeys(step.stage for step in history):
        steps = [step for step in history if step.stage == stage]
        losses = {"validation": [s.validation_loss for s in steps], "training": [s.loss for s in steps]}
        for pen, (kind, values) in zip(PENS, losses.items(), strict=False):
            points = [(at, v) for at, v in enumerate(values, 1) if v is not None and known(v)]
            if len(points) > 1:
                x, y = zip(*points, strict=True)
                title = f"{'Network' if stage == 'training' else stage.capitalize()}: {kind} loss"
                axes = Axis.around("Round of the stage", [0, *x], 1), Axis.around("Loss", y)
                found[title] = Panel(*axes, *LEARNING_PANEL).picture([Series(pen, x, y)], title)
    return found


def components(figures: RunFigures) -> Mapping[str, list[Component]]:
    """By kind. Every site that trains at all trains `shared`, so that is left out."""
    found: dict[str, list[Component]] = {}
    for component in sorted(figures.trained, key=lambda name: name.startswith("tokenizer/")):
        kind, _, label = component.partition("/")
        heading = KINDS.get(kind, kind)
        if kind == "expert":
            label = f"Expert {label}"
        elif kind == "proxy":
            modality, _, index = label.rpartition("/")
            heading, label = f"Proxies of {modality}", figures.classes[int(index)]
        weights = {site: weight for site, weight in figures.trained[component].items() if weight > 0}
        total = sum(weights.values())
        if label:
            shares = {site: weight / total for site, weight in weights.items()}
            found.setdefault(heading, []).append(Component(label, shares))
    return found


def _command(seed: int | None, deployed: bool, folder: Path) -> str:
    words: list[Any] = ["fedquilt", *(["server", "run", "HOME"] if deployed else ["simulate"])]
    words += ["study.yaml", "--out", "../again", *(["--seed", seed] if seed is not None else [])]
    if (folder / CHOSEN_SITES).is_file():
        words += ["--sites", ",".join(json.loads((folder / CHOSEN_SITES).read_bytes())["sites"])]
    return shlex.join(map(str, words))
