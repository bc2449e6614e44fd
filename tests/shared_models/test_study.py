import json

import pytest

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import dump_study, load_study, parse_setting, vary

STUDY = """\
data: cohort
classes: [no, yes]
modalities:
  labs:
    file: private-name.csv
    columns:
      chol: {range: [80, 650], missing: [0]}
      grade: {categories: [None, 007, 1.10]}
"""


@pytest.fixture
def load(tmp_path):
    def load(text=STUDY, settings=None):
        (tmp_path / "study.yaml").write_text(text, encoding="utf-8")
        return load_study(tmp_path / "study.yaml", settings)

    return load


def test_words_stay_as_typed_and_data_is_relative_to_the_file(load, tmp_path):
    study = load()
    assert study.classes == ("no", "yes")
    assert study.modalities["labs"].columns["grade"].categories == ("None", "007", "1.10")
    assert study.modalities["labs"].levels == (0, 3)
    assert study.data == tmp_path.resolve() / "cohort"


def test_settings_override_and_presets_apply_afresh(load):
    study = load(settings=dict([parse_setting("training.rounds=7")]))
    paper = vary(study, {"model.preset": "paper"})
    assert (paper.training.rounds, paper.model.experts, paper.model.tokens) == (7, 16, 16)


def test_a_dumped_study_loads_the_same(load):
    study = load(STUDY + "simulation: {drop: {labs: 0.3}}\n")
    assert load(dump_study(study)).model_dump() == study.model_dump()


def test_the_protocol_holds_nothing_of_the_source(load):
    sent = json.loads(load(STUDY + "simulation: {sites: 2}\n").protocol_json())
    assert not {"data", "simulation"} & sent.keys()
    assert list(sent["modalities"]["labs"]) == ["columns"]
    assert sent["modalities"]["labs"]["columns"]["chol"] == {"range": [80, 650]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no 'key: value' lines"),
        (STUDY + "trainig: {}", "Did you mean 'training'"),
        (STUDY + "training: {rounds: 0}", "training.rounds"),
        (STUDY + "data: again", "line 9.*twice"),
        (STUDY + "format: 99", "Upgrade FedQuilt"),
        (STUDY + "simulation: {withhold: {a: [lab]}}", "Did you mean 'labs'"),
        (STUDY.replace("[no, yes]", "[no, No]"), "'No' repeats 'no'"),
        (STUDY.replace("[80, 650]", "[650, 80]"), "lowest, highest"),
        (STUDY.replace("labs:", "shared:"), "evidence uses the name"),
    ],
)
def test_a_fault_is_named(load, text, message):
    with pytest.raises(UserError, match=f"study.yaml.*{message}"):
        load(text)
