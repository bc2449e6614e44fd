import pytest

from fedquilt.client.data.reader import read_cohort, read_roster
from fedquilt.shared_models.study import parse_study


@pytest.fixture
def study():
    labs = {"chol": {"missing": [0, "?"], "range": [1, 9]}, "fbs": {"categories": ["no", "yes"]}}
    modalities = {"labs": {"columns": labs}, "scan": {"columns": ["volume"]}}
    return parse_study({"classes": ["well", "ill"], "modalities": modalities})


@pytest.fixture
def folder(tmp_path):
    """Writes tables by name into one folder, which starts with three subjects."""

    def write(**tables):
        for name, text in tables.items():
            (tmp_path / f"{name}.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path

    write(subjects="subject_id,label\n007,well\n1E5,ill\nc,ill\n")
    return write


@pytest.fixture
def read(folder, study):
    def read(study=study, allowed=None, **tables):
        source = folder(**tables)
        return read_cohort(source, study, read_roster(source, study), allowed)

    return read
