"""External validation of a saved model, as its user meets it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score

import fedquilt
from browser import AWKWARD_NAMES
from cluster import cli
from fedquilt.reports.evaluation import ID_LISTS
from fedquilt.shared_models.study import vary
from support import tiny_tables

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def data():
    tables = tiny_tables(200, seed=1)
    index = tables["subjects"].index
    tables["subjects"] = tables["subjects"].assign(
        age=20 + index % 60, ward=np.array(["East", "east ", "West", "NA"])[index % 4]
    )
    return tables


def rows(evaluation, by):
    return evaluation.table[evaluation.table["by"] == by].set_index("group")


def test_the_command_writes_figures_that_scikit_learn_agrees_with(tiny_run, data, tmp_path):
    for name, table in data.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    out = tmp_path / "out"
    assert "south" in cli("evaluate", tiny_run.folder / "model", tmp_path, "--out", out, "--by", "age")
    table = pd.read_csv(out / "metrics.csv").set_index("group")
    predictions = pd.read_csv(out / "predictions.csv")
    pd.testing.assert_frame_equal(
        predictions.drop(columns="label"), fedquilt.predict(tiny_run.model, tmp_path).table
    )
    roster = data["subjects"]
    members = {
        "all": roster.index >= 0,
        "south": roster["site"] == "south",
        "labs|noise": roster.index % 5 == 0,
    }
    for group, own in (members | {"20 to 32": roster["age"] <= 32}).items():
        row, ill, chance = table.loc[group], roster["label"][own] == "ill", predictions["p_ill"][own]
        expected = roc_auc_score(ill, chance), brier_score_loss(ill, chance), recall_score(ill, chance >= 0.5)
        assert (row["auc"], row["brier"], row["sensitivity"]) == pytest.approx(expected)
        assert row["auc_low"] < row["auc"] <= row["auc_high"]
    saved = json.loads((out / "evaluation.json").read_text())
    assert (saved["format"], list(saved["subgroups"])) == (1, ["site", "age"])
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(fedquilt.UserError, match="exists"):
        fedquilt.evaluate(tiny_run.model, tmp_path, out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_subgroups_come_from_the_subjects_and_from_modalities(tiny_run, data):
    found = fedquilt.evaluate(tiny_run.model, data, by=["ward", "scan.side", "Sugar", "site"])
    assert rows(found, "ward")["subjects"].to_dict() == {"East": 100, "West": 50, "(missing)": 50}
    sides = data["scan"]["side"].value_counts().to_dict() | {"(missing)": 40}
    assert rows(found, "scan.side")["subjects"].to_dict() == sides
    assert rows(found, "Sugar")["subjects"].tolist() == [50] * 4
    assert len(found.classes) == 2 * len(found.table)


def test_a_withheld_value_makes_no_subgroup(tiny_run, data):
    data["subjects"]["withheld"] = np.where(data["subjects"].index < 100, "scan", "")
    assert rows(fedquilt.evaluate(tiny_run.model, data, by="side"), "side")["subjects"]["(missing)"] == 120


def test_a_patients_second_subject_does_not_narrow_the_intervals(tiny_run, data):
    data["subjects"]["patient_id"] = data["subjects"]["subject_id"]
    twice = {name: pd.concat([t, t.assign(subject_id=t["subject_id"] + "b")]) for name, t in data.items()}
    once, again = (fedquilt.evaluate(tiny_run.model, each).figures.overall for each in (data, twice))
    assert again.subjects == 2 * once.subjects
    assert again.intervals["auc"] == pytest.approx(once.intervals["auc"], abs=1e-3)


def test_the_models_threshold_decides(tiny_run, data):
    model = replace(tiny_run.model, fit=replace(tiny_run.model.fit, threshold=0.1))
    found = fedquilt.evaluate(model, data)
    ill = found.predictions.query("label == 'ill'")
    assert found.figures.overall.sensitivity == pytest.approx((ill["p_ill"] >= 0.1).mean())
    assert (
        found.figures.overall.sensitivity
        > fedquilt.evaluate(tiny_run.model, data).figures.overall.sensitivity
    )


def test_a_mapping_names_the_labels_and_the_splits_are_not_needed(tiny_run, data):
    expected = fedquilt.evaluate(tiny_run.model, data).figures.overall
    own = data | {
        "subjects": data["subjects"].assign(dx=(data["subjects"]["label"] == "ill") * 1).drop(columns="label")
    }
    mapping = {"subjects": {"columns": {"label": {"column": "dx", "values": {"0": "well", "1": "ill"}}}}}
    assert fedquilt.evaluate(tiny_run.model, own, mapping=mapping).figures.overall == expected
    # The new cohort is in the plain layout, whatever the training data's was.
    trained = mapping["subjects"]["columns"] | {"split": {"column": "part"}}
    model = replace(tiny_run.model, study=vary(tiny_run.model.study, {"mapping.subjects.columns": trained}))
    data["subjects"]["split"] = "external"
    assert fedquilt.evaluate(model, data).figures.overall == expected
    assert fedquilt.evaluate(model, own).figures.overall == expected


def test_one_class_and_unlabelled_or_trained_on_subjects_are_noted(tiny_run, data):
    roster = data["subjects"]
    data["subjects"] = roster.assign(
        label=roster["label"].where(roster["label"] == "well", ""), split="train"
    )[5:]
    figures = fedquilt.evaluate(tiny_run.model, data).figures
    well = (data["subjects"]["label"] == "well").sum()
    assert (figures.overall.subjects, figures.overall.auc, figures.overall.sensitivity) == (well, None, None)
    assert "specificity" in figures.overall.intervals
    notes = " ".join(figures.notes)
    for words in "Every subject is 'well'", f"left out: {200 - well} ids", f"marks {well} of these":
        assert words in notes


@pytest.mark.parametrize(
    ("change", "by", "message"),
    [
        (
            lambda t: t.replace({"label": {"ill": "sick"}}),
            (),
            r"column 'label': 'sick' is not one of the model's",
        ),
        (lambda t: t.assign(label=""), (), "no subject has a label"),
        (lambda t: t.drop(columns="label"), (), "has no column 'label'"),
        (lambda t: None, (), "'subjects' is missing"),
        (lambda t: t.assign(subject_id="x" + t["subject_id"]), (), "same ids"),
        (lambda t: t, "wart", "Did you mean 'ward'"),
        (lambda t: t.assign(age=t["age"].map("1,0{}".format)), "age", "'1,020' in 'age' is ambiguous"),
        (lambda t: t, "subject_id", "has 200 values"),
        (lambda t: t.astype(str).replace({"age": {"33": "thirty"}}), "age", "for 's013' it is 'thirty'"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tiny_run, data, tmp_path, change, by, message):
    changed = change(data.pop("subjects"))
    with pytest.raises(fedquilt.UserError, match=message):
        fedquilt.evaluate(
            tiny_run.model, data if changed is None else data | {"subjects": changed}, tmp_path, by=by
        )
    assert not list(tmp_path.iterdir())


def test_the_page_is_sound_and_users_text_stays_text(tiny_run, data, tmp_path, browser):
    column, roster = AWKWARD_NAMES[0], data["subjects"]
    roster["site"] = np.array(AWKWARD_NAMES[:4])[roster.index % 4]
    roster[column] = np.where(roster.index < 1, "=1+1", AWKWARD_NAMES[4])
    found = fedquilt.evaluate(tiny_run.model, data, tmp_path, by=column)
    visit = browser.open(tmp_path / "report.html")
    assert visit.faults == []
    assert f"AUC of {found.figures.overall.auc:.3f}" in visit.text
    assert ",'=1+1," in (tmp_path / "metrics.csv").read_text()


def test_the_pages_notes_count_subjects_and_name_none(tiny_run, data, tmp_path):
    data["subjects"].loc[:1, "label"] = ""
    data |= {name: data[name][data[name]["subject_id"] != "s007"] for name in ("labs", "scan", "noise")}
    notes = " ".join(fedquilt.evaluate(tiny_run.model, data, tmp_path).figures.notes)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "s001" in notes and "s007" in notes
    assert "left out: 2 ids." in page and "class shares in training." in page
    assert not any(subject in page for subject in data["subjects"]["subject_id"])
    assert ID_LISTS.sub("", "photo: not images, so left out: s1.txt.") == "photo: not images, so left out."


def test_the_runs_own_cohort_is_recognised(tiny_run):
    own, fitted = tiny_tables(), (tiny_run.subjects["split"] != "test").sum()
    for path in tiny_run.folder, tiny_run.folder / "model":
        assert f"{fitted} of these 120 subjects" in fedquilt.evaluate(path, own).figures.notes[-1]
    others = {name: table.assign(subject_id="x" + table["subject_id"]) for name, table in own.items()}
    assert fedquilt.evaluate(tiny_run.folder, others).figures.notes == ()
