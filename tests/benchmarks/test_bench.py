"""That `make bench` runs and measures what it says. No figure of speed is asserted."""

import json
import sys

import pytest
import torch
import typer.main

import apart
import bench
import by_hand
import measure
import pooled
import rounds
import stock
from fedquilt.cli import app
from fedquilt.server.grid import node_context
from fedquilt.shared_models import flower
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.network import Network
from harness import Skipped, Table
from parts import commands
from parts.flower import CORE_ALONE
from small_cerd import SmallCerd
from support import tiny_study, write_study

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
FAMILY = """
import os, time
shared, ready, done = b"1" * 100_000_000, os.pipe(), os.pipe()
for _ in range(2):
    if not os.fork():
        own = b"2" * 50_000_000
        os.write(ready[1], b".")
        os.read(done[0], 1)
        os._exit(0)
    os.read(ready[0], 1)
time.sleep(2)
os.write(done[1], b"..")
os.wait(), os.wait()
"""


@pytest.fixture
def study_file(tmp_path):
    write_study(tmp_path / "data")
    return tmp_path / "data/study.yaml"


def test_a_family_counts_its_shared_pages_once():
    cost = measure.run(sys.executable, "-c", FAMILY)
    assert 200 < cost.megabytes < 260  # the largest process has 150, and their resident sizes sum to 400


def test_a_call_gives_its_result_or_its_error_and_not_its_parents_memory():
    cost = measure.call("operator:add", [1], ["a"])
    assert cost.result == [1, "a"]
    assert cost.megabytes < 100
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        measure.call("operator:truediv", 1, 0)


def test_help_loads_no_heavy_library():
    assert measure.call("parts.startup:loaded", "--help").result == "none"


def test_tables_are_printed_and_saved_although_other_parts_stop(tmp_path, monkeypatch, capsys):
    def stopping(error):
        raise error

    rows = [{"Name": "a", "Size": 1200, "Seconds": 0.5}, {"Name": "b", "Seconds": 1234.5, "MB": 99.99}]
    parts = {
        "broken": lambda _: stopping(RuntimeError("no")),
        "absent": lambda _: stopping(Skipped("no Ray")),
        "sound": lambda _: [Table("Title", rows)],
    }
    monkeypatch.setattr(bench, "PARTS", parts)
    with pytest.raises(SystemExit, match=r"failed: broken$"):
        bench.main(["--out", str(tmp_path / "figures.json")])
    assert "| --- |\n| a | 1,200 | 0.500 |  |\n| b |  | 1,234 | 100 |\n" in capsys.readouterr().out
    saved = json.loads((tmp_path / "figures.json").read_text())["parts"]
    assert saved["sound"]["tables"] == [{"title": "Title", "rows": rows}]
    assert saved["absent"]["skipped"] == "no Ray"


def test_every_command_for_one_machine_is_timed_with_options_that_it_takes(tmp_path):
    known = typer.main.get_command(app).commands
    calls = commands.calls(tmp_path / "study.yaml", tmp_path, 100, {"training.rounds": 1})
    assert calls.keys() == known.keys() - {"server", "site"}
    for name, (arguments, options) in calls.items():
        known[name].make_context(name, list(map(str, [*arguments, *commands.as_words(options)])))


def test_pooled_training_takes_the_simulations_steps_and_learns_as_much(study_file, tmp_path):
    found = pooled.compare(study_file, {}, tmp_path, "cpu")
    assert (found["same"]["steps"], found["joined"]["steps"]) == (8, 4)  # two each of sites, rounds and steps
    assert [run["auc"] for run in found.values()] == pytest.approx([found["simulation"]["auc"]] * 3, abs=0.05)


def test_the_plain_network_has_as_many_weights_as_the_core():
    study = tiny_study(CORE_ALONE | {"model.stand_in": False})
    shapes = [(shape.numbers, shape.inputs) for shape in map(Shape.of, study.modalities.values())]
    assert sum(each.numel() for each in SmallCerd(shapes, 2).parameters()) == Network(study).flat.numel()


def test_the_stock_client_trains_on_a_sites_subjects(tiny_run, tmp_path):
    sites, _, config = rounds.prepare(tiny_run.model.study.data / "study.yaml", {}, tiny_run.folder, tmp_path)
    first = {name: each.clone() for name, each in stock.network(str(tmp_path)).state_dict().items()}
    content = flower.RecordDict({"arrays": flower.ArrayRecord(first), "config": flower.ConfigRecord(config)})
    flower.adopt_run(1, 1)
    context = node_context(2)
    context.node_config["partition-id"] = 0
    reply = stock.train(flower.Message(content, 2, flower.MessageType.TRAIN), context).content
    assert sites == 2
    assert reply["metrics"]["num-examples"] == tiny_run.metrics["sites"]["north"]["training_subjects"]
    assert not torch.equal(reply["arrays"].to_torch_state_dict()["positions"], first["positions"])


def test_the_script_by_hand_predicts_for_every_subject(study_file):
    subjects, found = by_hand.probabilities(study_file.parent)
    assert found.sum(axis=1).tolist() == pytest.approx([1] * len(subjects))


def test_a_run_ends_with_its_sites_in_another_process(study_file):
    assert apart.coordinate(study_file, {})["Weights, MB"] == Network(tiny_study()).flat.numel() * 4 / 1e6
