"""Each kind of report, in a browser, with many sites and classes and with names that are hard to show."""

import math
import shutil
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest

import fedquilt
from browser import AWKWARD_NAMES, MARKUP
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.figures import Combination, Coverage, Evidence, Performance
from fedquilt.shared_models.run_figures import load_figures, save_figures
from fedquilt.shared_models.storage import write_json
from support import MODALITIES, tiny_tables, write_study

SITES = [*AWKWARD_NAMES, *(f"={name}" for name in AWKWARD_NAMES), "007"]
QUICK = {"model.direct": False, "model.stand_in": False, "training.local_steps": 1}


def awkward_study(folder, sites, classes, settings=None):
    modalities = {
        name: MODALITIES[file] | {"file": f"{file}.csv"}
        for name, file in zip(AWKWARD_NAMES, MODALITIES, strict=False)
    }
    named = {"name": AWKWARD_NAMES[1], "description": MARKUP, "classes": classes, "modalities": modalities}
    withheld = {"simulation.withhold": {sites[0]: [AWKWARD_NAMES[2]]}}
    tables = tiny_tables(60 * len(sites), sites, classes)
    return write_study(folder, named | withheld | QUICK | (settings or {}), tables)


def test_a_run_of_17_sites_and_8_classes(browser, tmp_path):
    run = fedquilt.simulate(awkward_study(tmp_path / "data", SITES, AWKWARD_NAMES), tmp_path / "run")
    visit = browser.open(run.folder / "report.html")
    assert visit.faults == []
    assert all(words in visit.text for words in (MARKUP, *SITES[8:15], "007", "Withheld"))


@pytest.mark.filterwarnings("ignore:A private round")
def test_a_private_run_of_2_sites_and_2_classes_is_marked(browser, tmp_path):
    settings = {"privacy.epsilon": 8, "model.name": "imdr"}
    study = awkward_study(tmp_path / "data", SITES[:2], AWKWARD_NAMES[2:4], settings)
    visit = browser.open(fedquilt.simulate(study, tmp_path / "run", seed=1).folder / "report.html")
    assert visit.faults == []
    for words in ("outside the privacy guarantee", "has no privacy guarantee", "the sites released noised"):
        assert words in visit.text
    assert "It is differentially private" not in visit.text


def test_suppressed_withheld_and_absent_are_told_apart(browser, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run.folder, tmp_path / "run")
    figures = load_figures(run)
    north = {
        "labs": Coverage("measured", 40, 25, 10, 5),
        "scan": Coverage("absent"),
        "noise": Coverage("policy"),
    }
    south = {"labs": Coverage("unknown"), "scan": Coverage("consent"), "noise": Coverage("terms")}
    released = replace(
        figures,
        basis="released",
        overall=replace(
            figures.overall, auc=0.75, estimated=True, confusion=None, intervals={"auc": (0.45, 0.9)}
        ),
        sites={"north": figures.sites["north"], "south": Performance()},
        combinations=(Combination(None, Performance()),),
        coverage={"north": north, "south": south},
        trained={"generator/scan": {"north": 2}, "proxy/labs/1": {"north": 30, "south": 10}},
        evidence=(Evidence("scan", "reconstructed", 12, 0.25),),
    )
    save_figures(released, run)
    visit = browser.open(fedquilt.report(run))
    assert visit.faults == []
    text = " ".join(visit.text.split())
    for words in (
        "AUC of about 0.750 (95% interval 0.450 to 0.900)",
        "does not show it to be better than chance",
        "Small groups are suppressed",
        "south \N{EN DASH} \N{EN DASH}",
        "north 25 of 40 5 withheld 10 absent Absent Withheld by site policy",
        "south Allowed count suppressed None some withheld by patients Withheld by the study's terms",
        "Generators scan 100% Proxies of labs ill 75% 25%",
        "scan reconstructed 0.25",
    ):
        assert words in text


def test_a_comparison_and_its_figures(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    study = awkward_study(
        tmp_path / "data", SITES, AWKWARD_NAMES[:2], {"model.name": "mlp", "training.rounds": 1}
    )
    vary = {"simulation.drop_at_test": [{}, {MARKUP: 1}]}
    fedquilt.compare(study, tmp_path / "out", methods="federated,local", folds=1, vary=vary)
    for name in ("report.html", "gains.svg", "comparison.svg", "differences.svg", "variants.svg"):
        visit = browser.open(tmp_path / "out" / name)
        assert visit.faults == []
        assert MARKUP in visit.text


@pytest.mark.parametrize("sites", [SITES[:2], SITES])
def test_a_sweep_and_its_figure(browser, tmp_path, sites):
    budgets = [0.01, 0.25, 0.5, 0.55, 1, 3, 8, 1000, math.inf]
    keys = {
        "name": AWKWARD_NAMES[:3],
        "method": ["federated"],
        "epsilon": budgets,
        "site": ["all sites", *sites],
    }
    summary = pd.MultiIndex.from_product(list(keys.values()), names=list(keys)).to_frame(index=False)
    auc = np.where(
        summary["site"] == sites[1], np.nan, np.random.default_rng(0).uniform(0.5, 0.9, len(summary))
    )
    write_table(summary.assign(runs=5, auc=auc, low=auc - 0.05, high=auc + 0.05), tmp_path / "summary.csv")
    write_json(tmp_path / "experiment.json", {"format": 1, "trials": []})
    for path in fedquilt.report(tmp_path), tmp_path / "sweep.svg":
        visit = browser.open(path)
        assert visit.faults == []
        assert MARKUP in visit.text
        assert "no AUC" in visit.text
