"""Without privacy, a site sends nothing that is drawn from fewer patients than its smallest group."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies

from fedquilt.client.answers.groups import Groups
from fedquilt.client.data.cohort import TRAIN
from fedquilt.client.policy import Policy
from fedquilt.shared_models.packing import pack
from fedquilt.simulations.partition import load_sites
from support import as_bytes, states, tamper, tiny_tables, write_study

RULED = {"simulation.smallest_group": 10, "training.rounds": 1, "training.batch_size": 64}
ROWS = 12  # of one patient


def sent_by(site, study):
    """The site's replies by question, and the run's last state."""
    replies = {}

    def listen(name, request, arrays):
        if name == site:
            replies.setdefault(type(request.question).__name__, []).append(arrays)
        return arrays

    with pytest.MonkeyPatch.context() as patch:
        tamper(patch, listen)
        return replies, states(study)[-1]


def test_a_hospital_has_the_rule_and_a_simulation_does_not(tmp_path):
    assert Policy("north").smallest_group == 10
    assert load_sites(write_study(tmp_path)).policies["north"].smallest_group == 1


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    strategies.lists(strategies.tuples(strategies.integers(0, 9), strategies.integers(0, 15)), max_size=40)
)
def test_each_merged_bin_is_a_run_of_neighbours_with_enough_patients(rows):
    bins, patients = np.array(sorted(rows), int).reshape(-1, 2).T
    counts = Groups(patients, 4).merged(bins, 10)
    assert counts.sum() == (len(rows) if len(set(patients)) >= 4 else 0)
    for at in np.flatnonzero(counts):
        joined = slice(counts[:at].sum(), counts[: at + 1].sum())
        assert len(set(patients[joined])) >= 4
        assert at in bins[joined]


@pytest.mark.parametrize(
    ("sizes", "hidden"),
    [((1, 5, 9), [1, 1, 0]), ((2, 2, 9), [1, 1, 0]), ((0, 5, 9), [0, 0, 0]), ((1, 9), [1, 1])],
)
def test_a_small_part_cannot_be_found_by_subtracting_the_others(sizes, hidden):
    members = np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=0)
    assert Groups(np.arange(len(members)), 4).hidden_parts(members).tolist() == hidden


def test_smoothed_scores_keep_only_each_runs_mean_and_spread_and_nearly_the_auc():
    few = Groups(np.arange(3), 3)
    assert np.array_equal(few.smoothed(np.array([10, 50, 60]), 99), few.smoothed(np.array([20, 30, 70]), 99))
    assert not few.take(np.arange(2)).smoothed(np.array([10, 50]), 99).any()
    well, ill = np.random.default_rng(0).normal([[400], [550]], 100, (2, 25)).astype(int)
    others, own = (Groups(np.arange(25), 10).smoothed(bins, 1000) for bins in (well, ill))
    assert own @ others.cumsum() / 25**2 == pytest.approx((ill[:, None] > well).mean(), abs=0.02)


def test_rare_columns_are_judged_by_patients():
    patients = np.array([0, 0, 0, 1, 2, 3, 4, 5, 6])
    columns = {
        (1, 1, 1, 0, 0, 0, 0, 0, 0): True,  # three rows, and one patient
        (0, 0, 0, 0, 0, 0, 1, 1, 1): False,
        (7, 7, 7, 7, 7, 7, 7, 2, 9): True,
        (1, 2, 3, 4, *[np.nan] * 5): True,
        (5,) * 9: False,
        (np.nan,) * 9: False,
    }
    assert Groups(patients, 3).rare(np.array(list(columns)).T).tolist() == list(columns.values())


def test_a_tiny_site_sends_only_zeros_however_many_rows_it_has(tmp_path):
    tables = tiny_tables(240)
    subjects = tables["subjects"]
    subjects["patient_id"] = subjects["subject_id"].where(subjects["site"] == "north", subjects.index % 18)
    subjects["patient_id"] = subjects["patient_id"].astype(str)
    replies, end = sent_by("south", write_study(tmp_path, RULED, tables))
    del replies["AskTerms"]
    assert len(replies) == 9
    assert replies["AskScores"][0].pop("details/smoothed")  # its policy, and nothing of a patient
    assert not any(array.any() for each in replies.values() for arrays in each for array in arrays.values())
    assert np.isfinite(end.findings.fit.weights).all()


@pytest.mark.parametrize("name", ["cerd", "imdr"])
@pytest.mark.parametrize("rare", ["modality", "column"])
def test_one_patients_rare_values_change_no_byte_of_the_model(tmp_path, rare, name):
    tables = tiny_tables(240)
    subjects, scan = tables["subjects"], tables["scan"].copy()
    south = subjects["subject_id"][subjects["site"] == "south"]
    holder = scan["subject_id"].isin(south[south.isin(scan["subject_id"])][:ROWS])
    own = subjects["subject_id"].isin(scan["subject_id"][holder])
    subjects["patient_id"] = subjects["subject_id"].mask(own, "one patient")
    subjects["split"] = np.where(own, "train", "")
    others = scan["subject_id"].isin(south) & ~holder
    scan.loc[others, "volume"] = np.nan
    ends = []
    for factor in 1, -3:
        scan.loc[holder, "volume"] *= factor
        tables["scan"] = scan[~others] if rare == "modality" else scan
        study = write_study(tmp_path, RULED | {"model.name": name}, tables)
        replies, end = sent_by("south", study)
        ends.append(as_bytes({"weights": end.findings.fit.weights, **pack(end.findings.fit.scalings)}))
    assert ends[0] == ends[1]
    assert ("changes/tokenizer%2Fscan" in replies["AskUpdate"][0]) == (rare == "column")
    assert "changes/tokenizer%2Flabs" in replies["AskUpdate"][0]
    assert (replies["AskEvidenceSums"][0]["subjects"][1] == 0) == (rare == "modality")


def test_no_count_is_small_and_small_folds_are_not_held_out(tmp_path):
    study = write_study(tmp_path, RULED, tiny_tables(150))
    replies, _ = sent_by("south", study)
    counts = np.concatenate(
        [
            array.ravel()
            for question in ("AskCensus", "AskHistograms", "AskScores")
            for arrays in replies[question]
            for name, array in arrays.items()
            if not name.startswith(("distances", "histograms", "details"))
        ]
    )
    assert counts[counts > 0].min() >= 10
    held_out = replies["AskDirectGradients"][0]["held_out_loss"][:, 0] / np.log(2)  # subjects, at even odds
    assert 0 < np.count_nonzero(held_out) < 6
    assert held_out[held_out > 0].min().round() >= 10


def test_a_rare_category_is_hidden_with_its_complement(tmp_path):
    tables = tiny_tables(240)
    study = write_study(tmp_path, RULED, tables)
    roster = load_sites(study).cohorts["south"].roster
    trained = pd.Series(roster.ids[roster.splits == TRAIN])
    few = trained[trained.isin(tables["scan"]["subject_id"])][:3]
    tables["scan"] = tables["scan"].assign(
        side=np.where(tables["scan"]["subject_id"].isin(few), "left", "right")
    )
    replies, _ = sent_by("south", write_study(tmp_path, RULED, tables))
    assert replies["AskMoments"][0]["powers/scan"].any(0).tolist() == [True, True, False, False]
    for arrays in replies["AskDirectGradients"]:
        assert arrays["gradients/direct%2Fscan"][..., 0].any()
        assert not arrays["gradients/direct%2Fscan"][..., 2:4].any()


def test_a_request_for_a_tiny_batch_gets_no_update(tmp_path):
    replies, _ = sent_by("south", write_study(tmp_path, RULED | {"training.batch_size": 4}, tiny_tables(240)))
    assert not any(name.startswith("changes") for arrays in replies["AskUpdate"] for name in arrays)


def test_a_threshold_gets_only_cases_risks_and_none_beside_a_small_class(tmp_path):
    tables = tiny_tables(240)
    subjects = tables["subjects"]
    subjects["split"] = np.where(subjects.index < 100, "validation", "train")
    settings = RULED | {"model.name": "linear", "calibration.sensitivity": 0.9}
    sent = []
    for well in 30, 5:
        subjects.loc[:99, "label"] = np.where(subjects.index[:100] < 2 * well, "well", "ill")
        replies, _ = sent_by("south", write_study(tmp_path, settings, tables))
        sent.append(replies["AskRisks"][0]["histograms"].sum(1).tolist())
    assert sent == [[0, 20], [0, 0]]


def test_a_lone_holder_that_dropout_hides_is_not_counted_in_an_update(tmp_path):
    tables = tiny_tables(240)
    roster = tables["subjects"]
    roster.loc[1, "split"] = "train"
    tables["scan"] = tables["scan"].query("index % 2 == 0 or index == 1")
    settings = {"training.rounds": 6, "training.local_steps": 1, "training.batch_size": 512}
    study = write_study(tmp_path, RULED | settings | {"model.modality_dropout": 0.5}, tables)
    updates = sent_by("south", study)[0]["AskUpdate"]
    assert "changes/tokenizer%2Flabs" in updates[0]
    assert not any("tokenizer%2Fscan" in name for arrays in updates for name in arrays)
