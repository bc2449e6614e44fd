import pytest

import fedquilt
from fedquilt.shared_models.study import parse_study
from fedquilt.simulations.inspection import inspect
from fedquilt.simulations.partition import load_sites
from support import write_study

TABLES = {
    "subjects": (
        "subject_id,site,label,split,withheld\n"
        "a,north,well,train,\nb,north,ill,train,scan\nc,north,rare,validation,\n"
        "d,south,ill,train,\ne,south,well,validation,\nf,south,well,test,\n"
    ),
    "labs": "subject_id,x,same,blank,local\na,1,7,,\nb,2,7,,\ne,3,7,,1\nf,4,7,,2\n",
    "scan": "subject_id,x\nb,1\nd,2\ne,3\n",
    "genes": "subject_id,x\ne,1\nf,2\n",
}


def test_counts_and_notes(tmp_path):
    for name, text in TABLES.items():
        (tmp_path / f"{name}.csv").write_text(text)
    columns = {"labs": ["x", "same", "blank", "local"], "scan": ["x"], "genes": ["x"]}
    modalities = {name: {"columns": names} for name, names in columns.items()}
    study = parse_study({"data": tmp_path, "classes": ["well", "ill", "rare"], "modalities": modalities})
    found = inspect(load_sites(study), study)
    assert found.coverage.to_dict("index") == {
        "north": {"labs": 2, "scan": 0, "genes": 0},
        "south": {"labs": 2, "scan": 2, "genes": 2},
    }
    assert found.withheld.to_numpy().tolist() == [[0, 1, 0], [0, 0, 0]]
    assert found.classes.to_numpy().tolist() == [[1, 1, 1], [2, 1, 0]]
    assert found.splits.to_numpy().tolist() == [[2, 1, 0], [1, 1, 1]]
    expected = [
        "is labelled rare",
        "has genes",
        "both of: labs and scan.",
        "labs: empty at every site: blank.",
        "labs: the same for every subject: same.",
        "labs: empty at north: local.",
        "no modality to use: 1 at north.",
    ]
    assert all(part in note for part, note in zip(expected, found.notes, strict=True))


def test_check_refuses_a_budget_that_no_noise_meets(tmp_path):
    with pytest.raises(fedquilt.UserError, match="no amount of noise"):
        fedquilt.check(write_study(tmp_path, {"privacy.epsilon": 0.005}))
