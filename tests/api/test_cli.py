import shutil
import subprocess
import sys

import pandas as pd
import pytest

from fedquilt.cli import main
from support import tiny_tables, write_study


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a scratch folder, and gives its exit code, output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fedquilt", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_a_folder_goes_from_init_to_evidence_with_its_names_kept_as_text(cli, tmp_path):
    tables = tiny_tables(sites=["[red]北", "[/b]"], classes=["健康", "=ill"])
    tables["血液"] = tables.pop("labs")
    write_study(tmp_path / "data", tables=tables)
    assert cli("init data --out study.yaml")[0] == cli("check study.yaml")[0] == 0
    code, out, progress = cli("simulate study.yaml --out run --set training.rounds=2")
    assert code == 0
    assert all(name in out for name in ("[red]北", "[/b]", "血液", "all sites"))
    assert "validation loss" in progress
    assert cli("predict run/model data --out p.csv --evidence e.csv")[0] == 0
    assert set(pd.read_csv("p.csv")["prediction"]) == {"健康", "'=ill"}
    assert list(pd.read_csv("e.csv")) == ["subject_id", "source", "status", "class", "logit"]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("init nowhere", "nowhere"),
        ("init data --out data/study.yaml", "exists"),
        ("check nowhere.yaml", "nowhere.yaml"),
        ("simulate data/study.yaml --out out --set training.round=2", "Did you mean 'rounds'"),
        ("simulate data/study.yaml --out out --set training.rounds=0", "training.rounds"),
        ("simulate data/study.yaml --out out --set rounds", "KEY=VALUE"),
        ("simulate data/study.yaml --out out --seed -1", "seed"),
        ("simulate data/study.yaml --out data/labs.csv/out", "labs.csv"),
        ("simulate data/study.yaml --resume", "--out"),
        ("predict data data", "model.json"),
        ("predict model nowhere", "nowhere"),
        ("predict model data --out data/labs.csv", "labs.csv"),
        ("predict model data --out same.csv --evidence same.csv", "two different paths"),
        ("compare data/study.yaml --out out --methods liner", "Did you mean 'linear'"),
        ("compare data/study.yaml --out out --vary model.experts=4,-1", "model.experts"),
        ("compare data/study.yaml --out data", "not an experiment"),
    ],
)
def test_a_mistake_gets_one_message_and_exit_code_2(cli, tmp_path, tiny_run, line, named):
    write_study(tmp_path / "data")
    shutil.copytree(tiny_run.folder / "model", tmp_path / "model")
    code, out, error = cli(line)
    assert (code, out) == (2, "")
    assert error.startswith("Error: ")
    assert named in error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "model"]


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("model.json", "{", "damaged"),
        ("model.json", '{"format": 999}', "Upgrade"),
        ("weights.safetensors", "", "damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(cli, tmp_path, tiny_run, file, content, named):
    (shutil.copytree(tiny_run.folder / "model", tmp_path / "model") / file).write_text(content)
    code, _, error = cli("predict model .")
    assert code == 2
    assert named in error


def test_the_next_command_keeps_what_was_set(cli, tmp_path):
    write_study(tmp_path / "data")
    assert cli("check data/study.yaml --set privacy.epsilon=3")[1].endswith("yaml --set privacy.epsilon=3\n")


@pytest.mark.parametrize("group", ["", "server", "site"])
def test_help_cuts_no_summary_short(cli, group):
    assert "...\n" not in cli(f"{group} --help")[1].partition("Commands:")[2]


def test_init_and_check_import_neither_torch_nor_flower(tmp_path):
    write_study(tmp_path / "data")
    script = (
        "import sys; from fedquilt.cli import app\n"
        "for line in 'init data', 'check study.yaml', 'check study.yaml --set privacy.epsilon=3':\n"
        "    app(line.split(), standalone_mode=False)\n"
        "print(sorted({'torch', 'flwr', 'scipy', 'matplotlib'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout.splitlines()[-1] == b"[]"
