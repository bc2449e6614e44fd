import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import fedquilt
from fedquilt.cli import app
from fedquilt.reports import reporting
from support import write_study


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.folder, tmp_path / "run")


def test_a_run_ends_with_a_report_that_names_no_subject(tiny_run):
    page = (tiny_run.folder / "report.html").read_text(encoding="utf-8")
    shown = float(re.search(r"AUC of (\d\.\d+)", page)[1])
    assert shown == pytest.approx(tiny_run.metrics["test"]["auc"], abs=0.0025)
    assert not any(subject in page for subject in tiny_run.subjects["subject_id"])
    assert str(tiny_run.model.study.data) not in page
    assert "synthetic data" not in page


def test_the_command_writes_the_same_report_without_the_heavy_libraries(run):
    first = (run / "report.html").read_bytes()
    (run / "report.html").unlink()
    program = (
        "import sys; from fedquilt.cli import app; app(sys.argv[1:], standalone_mode=False);"
        "assert not {'torch', 'flwr', 'matplotlib', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, "report", run], check=True)
    assert (run / "report.html").read_bytes() == first


def test_the_reports_command_repeats_the_run(tmp_path, monkeypatch):
    study = write_study(tmp_path / "data", {"model": {"name": "mlp", "direct": False}})
    (tmp_path / "data" / "SYNTHETIC.md").touch()
    first = fedquilt.simulate(study, tmp_path / "run", seed=7).folder
    page = (first / "report.html").read_text(encoding="utf-8")
    monkeypatch.chdir(first)
    assert CliRunner().invoke(app, shlex.split(re.search("<pre>(.*)</pre>", page)[1])[1:]).exit_code == 0
    weights = "model/weights.safetensors"
    assert (tmp_path / "again" / weights).read_bytes() == (first / weights).read_bytes()
    assert "synthetic data" in page


def test_a_failure_to_draw_loses_no_run(tiny_run, run, monkeypatch):
    monkeypatch.setattr(reporting, "run_page", lambda folder: 1 / 0)
    with pytest.warns(UserWarning, match="report could not be made: division by zero"):
        assert fedquilt.simulate(tiny_run.model.study, run, resume=True).metrics == tiny_run.metrics
    assert not (run / "report.html").exists()


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("run.json", None, "holds no results"),
        ("metrics.json", None, "finished run"),
        ("run.json", "{", "damaged"),
        ("run.json", json.dumps({"format": 1}), "damaged"),
        ("run.json", json.dumps({"format": 99}), "Upgrade"),
        ("figures.json", json.dumps({"format": 1}), "damaged"),
    ],
)
def test_a_folder_that_cannot_be_reported_is_refused(run, file, content, words):
    (run / file).unlink()
    if content is not None:
        (run / file).write_text(content)
    with pytest.raises(fedquilt.UserError, match=words):
        fedquilt.report(run)
