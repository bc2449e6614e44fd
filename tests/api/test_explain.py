import re
import stat
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedquilt
from browser import AWKWARD_NAMES, MARKUP
from fedquilt.cli import app
from fedquilt.client.data.reader import read_for_prediction
from fedquilt.client.prediction import Predictor
from fedquilt.reports.patient import patient_page
from fedquilt.server.private.scaling import declared_scaling
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import parse_study, vary
from imaging import image_study, write_images
from support import random_network, states, tiny_study, tiny_tables, write_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def untrained(study, **fitted):
    """A model with random weights."""
    classes, count = np.zeros(len(study.classes)), len(study.modalities)
    scalings = {name: declared_scaling(modality) for name, modality in study.modalities.items()}
    weights, centres = random_network(study).weights(), np.zeros((count, len(classes)))
    fit = Fit(scalings, weights, np.ones(2), classes, classes, centres, np.ones((count, count)), **fitted)
    return Model(study, fit)


def text_of(page):
    return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", " ", page.read_text("utf-8"), flags=re.S).split())


@pytest.mark.parametrize("subject", ["s001", "s005"])
def test_the_numbers_are_those_of_predict(tiny_run, tmp_path, subject):
    tables = tiny_tables(seed=1)
    found = fedquilt.explain(tiny_run.model, tables, subject, tmp_path / "page.html")
    prediction = fedquilt.predict(tiny_run.model, tables)
    for own, whole in (found.table, prediction.table), (found.evidence, prediction.evidence):
        rows = whole[whole["subject_id"] == subject].reset_index(drop=True)
        pd.testing.assert_frame_equal(own, rows, atol=1e-5)
    probability = found.table[f"p_{found.label}"].item()
    assert found.label == found.table["prediction"].item()
    assert found.waterfall["source"].tolist()[:2] == ["baseline", "shared"]
    assert found.waterfall["probability"].iloc[-1] == pytest.approx(probability)
    text = text_of(tmp_path / "page.html")
    assert f"{probability:.1%}" in text and "For research use only" in text
    assert ("scan reconstructed, not measured" in text) == (subject == "s005")
    assert ("volume" in set(found.columns["column"])) == (subject == "s001")


@pytest.mark.parametrize("logit", [-9.0, 0.0])
def test_the_answer_says_when_reconstructed_evidence_weighs_most(tiny_run, logit):
    found = fedquilt.explain(tiny_run.model, tiny_tables(), "s005")
    found.waterfall.loc[found.waterfall["status"] == "reconstructed", "logit"] = logit
    assert ("The largest part is reconstructed" in patient_page(tiny_run.model, found)) == bool(logit)


def test_a_linear_models_columns_add_up_to_its_evidence_and_the_signal_leads(tmp_path):
    study = write_study(tmp_path, {"model.name": "linear"})
    model, tables = Model(study, states(study)[-1].findings.fit), tiny_tables()
    subject = tables["labs"].set_index("subject_id")["sugar"][1::5].idxmax()
    found = fedquilt.explain(model, tables, subject, label="ill")
    sums = found.columns.groupby("modality")["logit"].sum()
    evidence = found.waterfall.set_index("source")["logit"][sums.index]
    assert sums.to_numpy() == pytest.approx(evidence.to_numpy(), abs=0.05)
    assert found.columns["column"][0] == "sugar" and found.columns["logit"][0] > 0.3


def test_values_are_shown_in_the_users_terms(tmp_path):
    columns = {
        "side": {"categories": ["left", "right"], "other": True},
        "dose": {"unit": "mg/dL", "range": [0, 10]},
        "gap": {},
        "count": {},
    }
    model = untrained(tiny_study({"modalities": {"labs": {"columns": columns}}}))
    labs = pd.DataFrame({"subject_id": [7], "side": "both", "dose": 12.5, "gap": np.nan, "count": 1234567})
    found = fedquilt.explain(model, {"labs": labs}, 7, tmp_path / "page.html").columns.set_index("column")
    assert found["value"].to_dict() == {"side": "other", "dose": 12.5, "gap": None, "count": 1234567}
    text = text_of(tmp_path / "page.html")
    assert all(each in text for each in ("12.5 mg/dL out of range", "labs not recorded", "1234567"))


def test_a_withheld_modality_leaves_no_trace_on_the_page(tiny_run, tmp_path):
    tables, pages = tiny_tables(), []
    tables["subjects"]["withheld"] = "labs"
    for labs in tables["labs"], tables["labs"].assign(sugar="never read"), tables["labs"][2:]:
        found = fedquilt.explain(tiny_run.model, tables | {"labs": labs}, "s001", tmp_path / "page.html")
        pages.append((tmp_path / "page.html").read_text("utf-8"))
    assert len(set(pages)) == 1 and not re.search("labs|sugar", pages[0]) and "withholds 1" in pages[0]
    assert "labs" not in {*found.waterfall["source"], *found.columns["modality"]}


def test_a_subject_with_nothing_gets_a_page_that_says_so(tiny_run, tmp_path):
    tables = {name: table for name, table in tiny_tables().items() if name in ("subjects", "scan")}
    assert fedquilt.explain(tiny_run.model, tables, "s000", tmp_path / "page.html").columns.empty
    assert "nothing of this subject to use" in text_of(tmp_path / "page.html")


def test_the_threshold_decides_the_class_and_is_shown(tiny_run, tmp_path):
    tables = tiny_tables()
    table = fedquilt.predict(tiny_run.model, tables).table.query("0.05 < p_ill < 0.5")
    model = replace(tiny_run.model, fit=replace(tiny_run.model.fit, threshold=0.04))
    assert fedquilt.explain(model, tables, table["subject_id"].iloc[0], tmp_path / "page.html").label == "ill"
    text = text_of(tmp_path / "page.html")
    assert "ill is predicted from 4.0% up" in text and "not the likelier class" in text


def test_the_command_writes_a_private_page_and_replaces_nothing_else(tiny_run, tmp_path):
    def run(subject, out):
        arguments = [tiny_run.folder, tiny_run.model.study.data, "--subject", subject, "--out", out]
        return CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False)

    page, other = tmp_path / "page.html", tmp_path / "other.html"
    assert run("s001", page).exit_code == run("s002", page).exit_code == 0
    assert "Subject s002" in text_of(page) and stat.S_IMODE(page.stat().st_mode) == 0o600
    other.write_text("<!DOCTYPE html><title>Mine</title>")
    for out, message in (other, "holds something else"), (tmp_path, "is a folder"):
        with pytest.raises(fedquilt.UserError, match=message):
            run("s001", out)
    assert other.read_text() == "<!DOCTYPE html><title>Mine</title>"


def test_an_unknown_subject_or_class_is_named(tiny_run):
    tables = tiny_tables()
    tables["subjects"]["patient_id"] = ["p1", "p1", *tables["subjects"]["subject_id"][2:]]
    for subject, label, message in (
        ("S001", None, "no subject has the id 'S001'.*120 ids"),
        ("p1", None, "is a patient.*'s000', 's001'"),
        ("s001", "il", "no class 'il'. Did you mean 'ill'"),
    ):
        with pytest.raises(fedquilt.UserError, match=message):
            fedquilt.explain(tiny_run.model, tables, subject, label=label)


def test_a_mapping_gives_the_studys_names(tiny_run):
    tables = tiny_tables()
    renamed = tables | {"labs": tables["labs"].rename(columns={"sugar": "GLU"})}
    mapping = {"modalities": {"labs": {"columns": {"sugar": {"column": "GLU"}}}}}
    found = fedquilt.explain(tiny_run.model, renamed, "s001", mapping=mapping)
    pd.testing.assert_frame_equal(found.columns, fedquilt.explain(tiny_run.model, tables, "s001").columns)


@pytest.mark.parametrize("keys", [{}, {"frozen": False, "pretrained": False}], ids=["frozen", "trained"])
def test_only_the_subjects_image_is_opened_and_its_map_is_embedded(tmp_path, feature_cache, keys):
    data = write_images(tmp_path / "data", 3)
    (data / "labs.csv").write_text("subject_id,sugar\ns1,4\n")
    study = vary(image_study(stage=1, **keys), {"modalities.labs": {"columns": ["sugar"]}})
    model = untrained(study)
    expected = Predictor(model).predict(read_for_prediction(data, study)).table["p_ill"][1]
    (data / "photo" / "s0.png").write_text("damaged")
    found = fedquilt.explain(model, data, "s1", tmp_path / "page.html")
    assert found.table["p_ill"].item() == pytest.approx(expected, abs=1e-4)
    assert found.columns["column"].tolist() == ["sugar"] and list(found.pictures) == ["photo"]
    shown = 1 + (found.pictures["photo"].heated is not None)
    assert (tmp_path / "page.html").read_text("utf-8").count("data:image/png;base64,") == shown


def test_genotypes_give_dosages_or_count_as_a_whole(tmp_path):
    from bed_reader import to_bed

    for name in "risk", "genome":
        properties = {
            "iid": ["a", "b"],
            "sid": ["rs1", "rs2"],
            "allele_1": ["C", "C"],
            "allele_2": ["T", "T"],
        }
        to_bed(tmp_path / f"{name}.bed", np.array([[2.0, 1.0], [0.0, 1.0]]), properties)
    kinds = {
        "risk": {"kind": "genotypes", "columns": ["rs1"]},
        "genome": {"kind": "genotypes", "features": 16},
    }
    found = fedquilt.explain(untrained(tiny_study({"modalities": kinds})), tmp_path, "a", tmp_path / "p.html")
    assert found.columns["column"].tolist() == ["rs1"]
    text = text_of(tmp_path / "p.html")
    assert f"dosage {found.columns['value'][0]:.0f}" in text and "genome counts as a whole" in text


@pytest.mark.parametrize("classes", [2, 8])
def test_the_page_holds_awkward_names_as_text(browser, tmp_path, classes):
    names = AWKWARD_NAMES
    numbers = {name: {"unit": unit, "range": [0, 1]} for name, unit in zip(names, names[::-1], strict=True)}
    words = {name: {"categories": list(names)} for name in names}
    modalities = {
        name: {"file": f"{at}.csv", "columns": (numbers, words)[at % 2]} for at, name in enumerate(names[:4])
    }
    study = parse_study({"description": MARKUP, "classes": names[:classes], "modalities": modalities})
    for at, cells in enumerate([np.linspace(-1e6, 1, len(names)), names]):
        row = {"subject_id": MARKUP} | dict(zip(names, cells, strict=True))
        pd.DataFrame([row]).to_csv(tmp_path / f"{at}.csv", index=False)
    model = untrained(study, threshold=0.3 if classes == 2 else None)
    fedquilt.explain(model, tmp_path, MARKUP, tmp_path / "page.html", label=names[1])
    visit = browser.open(tmp_path / "page.html")
    assert visit.faults == []
    assert f"Subject {MARKUP}" in visit.text and "4 more, together" in visit.text
