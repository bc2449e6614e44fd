import numpy as np
import pandas as pd
import pytest

from fedquilt.client.data.cohort import TEST
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import parse_study
from fedquilt.simulations.partition import load_sites

NUMBERS = np.arange(800)
IDS = [f"s{number}" for number in NUMBERS]
TWO_SITES = np.where(NUMBERS < 400, "north", "south")


@pytest.fixture
def load(tmp_path):
    """Loads 400 patients with two subjects each. A subject's measurement is its number."""

    def load(columns=None, scan=NUMBERS, **keys):
        subjects = {"patient_id": NUMBERS // 2, "label": np.where(NUMBERS // 2 % 2, "ill", "well")}
        tables = {"subjects": subjects | (columns or {}), "labs": {"x": NUMBERS}, "scan": {"x": scan}}
        for name, table in tables.items():
            pd.DataFrame({"subject_id": IDS, **table}).to_csv(tmp_path / f"{name}.csv", index=False)
        modalities = {"labs": {"columns": ["x"]}, "scan": {"columns": ["x"]}}
        study = {"data": tmp_path, "classes": ["well", "ill"], "modalities": modalities}
        return load_sites(parse_study(study | keys))

    return load


@pytest.mark.parametrize("simulation", [{}, {"label_skew": 0.5, "size_skew": 0.5}])
def test_a_patient_has_one_site_and_one_split(load, simulation):
    consortium = load({"label": np.where(NUMBERS % 3, "ill", "well")}, simulation=simulation)
    assert list(consortium.cohorts) == ["site_1", "site_2", "site_3", "site_4"]
    places = set()
    for cohort in consortium.cohorts.values():
        roster = cohort.roster
        assert [f"s{value:.0f}" for value in cohort.values["labs"][:, 0]] == roster.ids.tolist()
        places |= set(zip(roster.patients, roster.sites, roster.splits, strict=True))
    assert len(places) == 400
    assert not consortium.own_split


def test_skews(load):
    # An even site has 200 subjects on average, with a standard deviation of 17.
    assert all(abs(len(cohort) - 200) < 3.5 * 17 for cohort in load().cohorts.values())
    sizes = [len(cohort) for cohort in load(simulation={"size_skew": 1}).cohorts.values()]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] > 10 * sizes[-1]
    skewed = load(simulation={"label_skew": 1}).cohorts.values()
    assert [set(cohort.roster.labels) for cohort in skewed] == [{0}, {0}, {1}, {1}]


def test_what_a_site_withholds_is_never_read(load):
    keys = {"columns": {"site": TWO_SITES}, "simulation": {"withhold": {"North": ["scan"]}}}
    clean = load(**keys)
    north = clean.cohorts["North"]
    assert list(north.values) == ["labs"]
    assert north.roster.withheld.sum(axis=0).tolist() == [0, 400]
    assert clean.policies["North"].withheld == {"scan"}
    garbled = load(scan=np.where(NUMBERS < 400, "garbage", NUMBERS.astype(str)), **keys)
    assert (garbled.fingerprint, garbled.notes) == (clean.fingerprint, ())
    assert load(scan=NUMBERS + 1, **keys).fingerprint != clean.fingerprint


def test_drops(load):
    simulation = {
        "drop": {"labs": [{"sites": ["north"], "classes": ["ill"]}, {"rate": 0.5, "sites": ["south"]}]},
        "drop_at_test": {"scan": 1},
    }
    north, south = load({"site": TWO_SITES}, simulation=simulation).cohorts.values()
    assert (north.present[:, 0] == (north.roster.labels == 0)).all()
    assert (north.present[:, 1] == (north.roster.splits != TEST)).all()
    assert not north.roster.withheld.any()
    assert 0.4 < south.present[:, 0].mean() < 0.6
    assert len(set(zip(south.roster.patients, south.present[:, 0], strict=True))) == 200


def test_own_split_and_unlabelled_subjects(load):
    labels = ["", "", *["ill", "well"] * 399]
    columns = {"site": "only", "label": labels, "split": np.where(NUMBERS < 100, "test", "train")}
    consortium = load(columns)
    assert consortium.own_split
    assert len(consortium.cohorts["only"]) == 798
    assert (consortium.cohorts["only"].roster.splits == TEST).sum() == 98
    assert "2 ids ('s0', 's1')" in consortium.notes[0]


def test_notes_on_sites(load):
    notes = load({"site": ["north"] + ["south"] * 799}, simulation={"size_skew": 0.5}).notes
    assert "no effect: size_skew" in notes[0]
    assert "more than one site: 0." in notes[1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": None}, "no 'data' key"),
        ({"sites": {"site_9": {}}}, "sites: .*'site_9'"),
        ({"simulation": {"withhold": {"x": ["labs"]}}}, "simulation.withhold: .*'x'"),
        ({"simulation": {"drop": {"labs": {"sites": ["x"]}}}}, "simulation.drop.labs.sites: .*'x'"),
        ({"simulation": {"sites": 500}}, "empty. Use fewer sites"),
        ({"simulation": {"sites": 1}, "sites": {"site_1": {"role": "test"}}}, "none trains"),
        ({"simulation": {"drop": {"labs": 1, "scan": 1}}}, "No training subject has any modality"),
        ({"columns": {"label": "ill"}}, "every training subject is 'ill'"),
        ({"columns": {"label": ""}}, "no subject has a label"),
        ({"columns": {"split": "test"}}, "no subject is left for training"),
        ({"columns": {"site": [""] + ["north"] * 799}}, "empty for s0"),
    ],
)
def test_a_fault_is_named(load, keys, message):
    with pytest.raises(UserError, match=message):
        load(**keys)


def test_too_many_sites_are_refused(load, monkeypatch):
    monkeypatch.setattr("fedquilt.simulations.partition.MOST_SITES", 100)
    with pytest.raises(UserError, match="800 sites are more"):
        load({"site": IDS})
