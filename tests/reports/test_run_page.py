"""What a run's page claims, given its figures."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fedquilt
from fedquilt.shared_models.figures import ClassPerformance, Coverage, Evidence, Performance
from fedquilt.shared_models.run_figures import save_figures
from support import tiny_tables, write_study

BOTH = {"well": ClassPerformance(90), "ill": ClassPerformance(10)}
WHOLE = Performance(100, 0.9, 0.91, sensitivity=0.2, specificity=0.99, classes=BOTH)
SHORT = Performance(90, classes=BOTH | {"ill": ClassPerformance(0)})


@pytest.fixture
def text(tiny_run, tmp_path):
    """The words of the tiny run's page, with some of its figures changed."""
    run = shutil.copytree(tiny_run.folder, tmp_path / "run")

    def words(**changed):
        save_figures(replace(tiny_run.figures, **{"overall": WHOLE} | changed), run)
        page = fedquilt.report(run).read_text(encoding="utf-8")
        return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", "", page, flags=re.S).split())

    return words


def test_accuracy_comes_with_the_commonest_class_and_the_cases_found(text):
    assert (
        "91% correctly, where always naming the commonest class gives 90%. "
        "Predicting ill from a probability of 0.5, it finds 20% of those subjects"
    ) in text()


def test_released_figures_say_where_a_class_may_be_left_out(text):
    def with_south(south):
        return text(basis="released", sites={"north": WHOLE, "south": south})

    assert "may flatter" in with_south(SHORT) and "A class is missing at south." in with_south(SHORT)
    assert "flatter" not in with_south(WHOLE)
    assert "flatter" not in with_south(replace(SHORT, confusion=((90, 0), (0, 0))))


def test_noised_figures_of_few_subjects_say_that_they_may_be_far_off(text):
    assert "noise can move these figures far" in text(basis="noised")
    assert "noise can move" not in text(basis="noised", overall=replace(WHOLE, subjects=5000))


def test_modalities_are_not_ranked_on_a_few_of_the_subjects(text):
    def of(subjects):
        sizes = {"labs": 2.0, "scan": 1.0}
        return text(evidence=tuple(Evidence(name, "measured", subjects, sizes[name]) for name in sizes))

    assert "labs moves its predictions most" in of(100) and "for only" not in of(100)
    assert "moves its predictions most" not in of(20) and "for only 20 subjects" in of(20)


def test_a_suppressed_count_does_not_follow_from_the_rest(text):
    cells = {"labs": Coverage("measured", 197, 195), "scan": Coverage("measured", 197, 150)}
    words = text(basis="released", coverage={"north": cells | {"noise": Coverage("absent")}})
    assert "Most of 197" in words and "195 of" not in words and "150 of 197" in words


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_simulation_under_a_smallest_group_opens_with_the_exact_auc(tmp_path):
    tables = tiny_tables(300)
    roster = tables["subjects"]
    rare = roster.query("site == 'south' and label == 'ill'").index
    roster["split"] = np.where((roster.index % 3 == 0) & ~roster.index.isin(rare[8:]), "test", "train")
    tables["labs"].loc[rare[:8], "sugar"] = 0.0
    study = write_study(tmp_path, {"model.name": "linear", "simulation.smallest_group": 10}, tables)
    run = fedquilt.simulate(study, tmp_path / "run")
    tested, released = run.subjects.dropna(), run.metrics["test"]["auc"]
    exact = roc_auc_score(tested["label"] == "ill", tested["p_ill"])
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    assert released > exact + 0.005
    assert re.findall(r"AUC of (\d\.\d+)", page) == [f"{exact:.3f}", f"{released:.3f}"]
    assert "outside the privacy guarantee" not in page
