"""A run's figures: exact in a simulation, and from released sums under a smallest group or privacy."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedquilt
from fedquilt.client.answers import details, evaluation
from fedquilt.client.answers.groups import Groups
from fedquilt.client.prediction import fitted_network
from fedquilt.client.workspace import Workspace
from fedquilt.server.figures import run_figures
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.figures import FIGURES
from fedquilt.shared_models.metrics import decisions_in
from fedquilt.shared_models.payloads import AskScores
from fedquilt.shared_models.run_figures import load_figures
from fedquilt.simulations.partition import load_sites
from support import as_bytes, states, tiny_tables, write_study

pytestmark = [pytest.mark.xdist_group("figures"), pytest.mark.filterwarnings("ignore::UserWarning")]

SETTINGS = {
    "model.direct": False,
    "training.batch_size": 64,
    "training.learning_rate": 0.02,
    "simulation.withhold": {"south": ["noise"]},
    "sites.east.modalities": ["labs"],
}


def tables(subjects=900):
    """North's patients withhold some labs, and east has no scan to withhold."""
    found = tiny_tables(subjects, ("north", "south", "east"))
    roster = found["subjects"]
    roster["withheld"] = np.where((roster["site"] == "north") & (roster.index % 4 == 0), "labs", "")
    roster["split"] = np.where(roster.index % 7 < 3, "test", "train")
    found["scan"] = found["scan"][found["scan"].index % 3 != 1]
    return found


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    return fedquilt.simulate(write_study(folder / "data", SETTINGS, tables()), folder / "run", seed=0)


def released(run, data, smallest=10, threshold=None, site="north"):
    """What a site with these tables would send for the run's model."""
    study = write_study(run.folder.parent / "other", SETTINGS, data)
    sites, fit = load_sites(study), replace(run.model.fit, threshold=threshold)
    policy = replace(sites.policies[site], smallest_group=smallest)
    workspace = Workspace(study, policy, sites.cohorts[site], fitted_network(run.model))
    return evaluation.scores(workspace, AskScores(fit))


def test_figures_are_saved_and_agree_with_the_metrics(run):
    figures = load_figures(run.folder)
    assert figures == run.figures
    assert (figures.basis, figures.outside_the_guarantee) == ("exact", False)
    for name in FIGURES:
        assert getattr(figures.overall, name) == pytest.approx(run.metrics["test"][name], abs=5e-3)
    assert sum(each.performance.subjects for each in figures.combinations) == figures.overall.subjects
    assert [step.round for step in figures.history] == run.history["round"].tolist()


def test_loading_imports_neither_torch_nor_flower(run):
    code = (
        "import sys; from fedquilt.shared_models.run_figures import load_figures; load_figures(sys.argv[1]);"
        "assert not {'torch', 'flwr'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, run.folder], check=True)


def test_a_run_without_figures_gives_what_its_other_files_allow(run, tmp_path):
    for name in "metrics.json", "history.csv", "model":
        (tmp_path / name).symlink_to(run.folder / name)
    deployed = load_figures(tmp_path)
    assert (deployed.overall.auc, deployed.overall.classes) == (run.metrics["test"]["auc"], {})
    assert deployed.coverage["east"]["scan"].status == "terms"
    (tmp_path / "subjects.csv").symlink_to(run.folder / "subjects.csv")
    simulated = load_figures(tmp_path)
    assert simulated.sites["south"].confusion == run.figures.sites["south"].confusion
    assert (simulated.evidence, len(simulated.history)) == ((), len(run.history))
    (tmp_path / "figures.json").write_text(json.dumps({"format": 1, "classes": 3}))
    with pytest.raises(UserError, match="damaged"):
        load_figures(tmp_path)


def test_coverage_tells_absent_from_each_way_of_withholding(run):
    coverage = run.figures.coverage
    statuses = {site: [each.status for each in row.values()] for site, row in coverage.items()}
    assert statuses == {
        "east": ["measured", "terms", "terms"],
        "north": ["measured"] * 3,
        "south": ["measured", "absent", "policy"],
    }
    roster = tables()["subjects"].join(
        run.subjects.set_index("subject_id")["split"].rename("used"), "subject_id"
    )
    trained, labs = roster.query("site == 'north' and used == 'train'"), coverage["north"]["labs"]
    assert (labs.subjects, labs.absent, labs.withheld) == (len(trained), 0, (trained["withheld"] != "").sum())
    assert coverage["north"]["scan"].absent == (trained.index % 5 == 0).sum()


def test_each_component_names_the_sites_that_trained_it(run):
    trained = run.figures.trained
    assert list(trained["tokenizer/scan"]) == ["north"]
    assert trained["shared"] == {site: row["training_subjects"] for site, row in run.metrics["sites"].items()}
    assert "east" not in trained["generator/labs"]


def test_evidence_is_the_mean_size_of_the_test_subjects_own(run):
    data = tables()
    roster = data["subjects"]
    data["subjects"] = roster = roster[(roster["site"] == "north") & (roster["split"] == "test")]
    own = {name: table[table["subject_id"].isin(roster["subject_id"])] for name, table in data.items()}
    rows = fedquilt.predict(run.model, own).evidence.query("`class` == 'ill'")
    sizes = (2 * rows["logit"].abs()).groupby([rows["source"], rows["status"]]).agg(["size", "sum"])
    sent = released(run, tables(), 1).details.evidence
    for at, key in (1, ("scan", "measured")), (4, ("scan", "reconstructed")), (6, ("shared", "")):
        assert sent[at] == pytest.approx(sizes.loc[key].to_numpy(), rel=1e-4)
    assert not sent[3].any()  # labs are either measured or withheld
    assert {(each.source, each.status) for each in run.figures.evidence} >= set(sizes.index) - {
        ("baseline", "")
    }


@pytest.mark.parametrize("threshold", [None, 0.4])
def test_a_withheld_matrix_still_gives_a_close_estimate(run, threshold):
    exact, ruled = (released(run, tables(), smallest, threshold) for smallest in (1, 35))
    assert not ruled.confusion.any()
    assert np.abs(ruled.details.decisions - decisions_in(exact.confusion)).max() <= 4


def test_smoothed_margins_estimate_the_decisions_among_several_classes(run):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=400)
    logits = rng.standard_normal((400, 4)) + 1.5 * np.eye(4)[labels]
    tested = details.Tested(
        None, Groups(np.arange(400), 10), logits, None, replace(run.model.fit, threshold=None)
    )
    for own in range(4):
        for side in labels == own, labels != own:
            assert tested.chosen(side, own) == pytest.approx((logits[side].argmax(1) == own).sum(), abs=4)


def test_one_sites_small_cell_leaves_the_overall_figures(tmp_path):
    study = write_study(tmp_path, SETTINGS | {"simulation.smallest_group": 25}, tables())
    figures = run_figures(study, states(study)[-1])
    assert (figures.basis, figures.overall.estimated, figures.overall.confusion) == ("released", True, None)
    assert all(0 < getattr(figures.overall, name) <= 1 for name in FIGURES)
    low, high = figures.overall.intervals["auc"]
    assert low < figures.overall.auc < high
    assert min(each.performance.subjects for each in figures.combinations) >= 25


@pytest.mark.parametrize("smallest", [5, 10, 20, 40])
def test_no_group_of_subjects_is_small_nor_any_difference_of_two(run, smallest):
    sent = released(run, tables(), smallest).details
    sizes, (measured, reconstructed) = sent.combinations[:, 0], sent.evidence[:-1, 0].reshape(2, -1)
    has = np.arange(8)[:, None] >> np.arange(3) & 1
    assert np.array_equal(measured, sizes[:-1] @ has)  # so it tells nothing of the pooled subjects
    lacking = sent.evidence[-1, 0] - measured
    uncovered = sent.covered - sent.coverage.sum(1)
    groups = [
        sizes,
        sent.decisions.sum(2),
        reconstructed,
        lacking - reconstructed,
        sent.coverage,
        uncovered,
    ]
    counts = np.concatenate([np.ravel(each) for each in groups])
    assert counts[counts > 0].min() >= smallest
    assert sizes.sum() == sent.decisions[0].sum()


def test_a_small_class_changes_no_byte_of_the_scores(run):
    data = tables()
    roster = data["subjects"]
    ill = roster.index[(roster["label"] == "ill") & (roster["split"] == "test")]
    roster.loc[ill[9:], "split"] = "train"
    before = released(run, data)
    data["labs"].loc[ill[:9], "sugar"] *= -1
    assert as_bytes(released(run, data)) == as_bytes(before)
    assert before.details.decisions[0, 1].sum() > 0


def test_two_classes_scores_are_cut_into_runs_one_way_only(run):
    """Runs of 35 from each end would overlap, and their differences would be smaller groups."""
    sent = released(run, tables(), 35)
    assert sent.histograms.any()
    for sums in sent.histograms, sent.details.decisions:
        assert np.array_equal(sums[0], sums[1, ::-1, ::-1])


def test_a_class_that_sites_leave_out_gives_no_figure_that_depends_on_its_share(tmp_path):
    data = tables()
    roster = data["subjects"]
    ill = roster.index[(roster["label"] == "ill") & (roster["split"] == "test")]
    roster.loc[ill[18:], "split"] = "train"
    study = write_study(tmp_path, {"model.name": "linear", "simulation.smallest_group": 10}, data)
    end = states(study)[-1]
    assert not any(census.splits[2] for census in end.findings.census.values())  # less the scored: the ill
    figures = run_figures(study, end)
    assert figures.overall.specificity > 0.5
    for each in figures.overall, *figures.sites.values(), *(c.performance for c in figures.combinations):
        assert each.subjects
        assert (each.accuracy, each.macro_f1, each.brier, each.ece) == (None,) * 4
    assert figures.overall.classes["ill"].calibration is None


def test_the_few_who_withhold_a_modality_cannot_be_counted_from_its_evidence(run):
    data = tables()
    roster = data["subjects"]
    tested = roster.index[(roster["site"] == "north") & (roster["split"] == "test")]
    roster["withheld"] = np.where(roster.index == tested[tested % 5 == 0][-1], "scan", "")
    for name in "labs", "scan", "noise":  # nothing can be reconstructed for these, who also lack the scan
        data[name] = data[name].drop(tested[:20], errors="ignore")
    assert released(run, data, 1).details.evidence[4, 0] >= 10
    assert not released(run, data).details.evidence[4].any()


def test_a_private_simulation_keeps_exact_and_released_figures_apart(tmp_path):
    settings = {name: value for name, value in SETTINGS.items() if name != "training.learning_rate"}
    run = fedquilt.simulate(
        write_study(tmp_path, settings | {"privacy.epsilon": 8}, tables()), tmp_path / "run"
    )
    figures = load_figures(run.folder)
    assert (figures.basis, figures.released.basis, figures.outside_the_guarantee) == ("exact", "noised", True)
    assert figures.evidence
    assert figures.coverage["north"]["labs"].withheld
    inside = figures.released
    assert inside.overall.auc == run.metrics["released"]["test"]["auc"] != figures.overall.auc
    assert (inside.evidence, inside.combinations) == ((), ())
    assert pd.DataFrame(inside.coverage).map(lambda each: each.measured is None).all(axis=None)
    assert [each.status for each in inside.coverage["south"].values()] == ["unknown", "unknown", "policy"]
