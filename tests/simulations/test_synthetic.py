import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from fedquilt.client.data.reader import read_cohort, read_roster
from fedquilt.shared_models.study import load_study
from fedquilt.simulations.inspection import inspect
from fedquilt.simulations.partition import load_sites
from fedquilt.simulations.synthetic import write_demo


def test_each_site_lacks_one_modality(tmp_path):
    study = load_study(write_demo(tmp_path))
    found = inspect(load_sites(study), study)
    assert (found.coverage == 0).sum(axis=1).tolist() == [1, 1, 1, 1]
    assert found.withheld.loc["site_2", "genetics"] == found.classes.loc["site_2"].sum()
    assert 0 < found.withheld.loc["site_1", "genetics"] < 40
    assert found.notes == ()


def test_the_signal_is_where_it_was_planted(tmp_path):
    study = load_study(write_demo(tmp_path))
    cohort = read_cohort(tmp_path, study, read_roster(tmp_path, study))
    assert all(subject.startswith("synthetic") for subject in cohort.roster.ids)

    def auc(values):
        scaled = np.nan_to_num((values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0))
        return cross_val_score(LogisticRegression(), scaled, cohort.roster.labels, scoring="roc_auc").mean()

    alone = {name: auc(values) for name, values in cohort.values.items()}
    assert sorted(alone, key=alone.get) == ["wearable", "genetics", "clinical", "biomarkers"]
    assert alone["wearable"] < 0.55
    assert 0.86 < auc(np.hstack(list(cohort.values.values()))) < 0.91


def test_the_seed_fixes_the_files(tmp_path):
    def written(name, seed):
        return {
            path.name: path.read_bytes() for path in write_demo(tmp_path / name, 50, seed).parent.iterdir()
        }

    assert written("a", 1) == written("b", 1) != written("c", 2)
