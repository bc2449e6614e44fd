"""Private studies from end to end."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

import fedquilt
from fedquilt.client.policy import Policy
from fedquilt.client.privacy.ledger import Account, Ledger
from fedquilt.server.coordinator import Coordinator
from fedquilt.server.private.weighting import voices
from fedquilt.server.run_folder import RunFolder
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.payloads import AskGradient
from fedquilt.shared_models.privacy.accounting import Mechanism
from fedquilt.shared_models.privacy.plan import plan_for
from fedquilt.shared_models.study import vary
from fedquilt.simulations.budgets import idle_settings
from fedquilt.simulations.engine import federate, open_doors
from fedquilt.simulations.partition import load_sites
from imaging import image_study, write_images
from private_support import LINEAR, charges, independent_epsilon, private_study
from support import NETWORKS, as_bytes, states, tiny_tables, write_study

pytestmark = pytest.mark.filterwarnings("ignore:A private round")

PRIVATE = {"privacy.epsilon": 3}
MIXED = PRIVATE | {"sites": {"north": {"epsilon": 1, "patients": 290}, "east": {"role": "test"}}}
THREE_SITES = tiny_tables(1200, ("north", "south", "east"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    study = write_study(folder / "data", MIXED | {"training.rounds": 6}, THREE_SITES)
    return fedquilt.simulate(study, folder / "run", seed=0)


def ledger_epsilon(path, patients):
    counts = Counter((noise, rate) for _, whose, noise, rate in charges(path) if whose == patients)
    return independent_epsilon([Mechanism(*key, count) for key, count in counts.items()], 1e-5)


def test_a_private_model_learns(run):
    assert run.metrics["test"]["auc"] > 0.8


@pytest.mark.parametrize(("site", "budget"), [("north", 1), ("south", 3)])
def test_what_a_ledger_was_charged_comes_to_the_stated_epsilon(run, site, budget):
    path, stated = run.folder / "ledgers" / f"{site}.sqlite", run.metrics["privacy"]["sites"][site]["epsilon"]
    assert stated <= Ledger(path).spent().epsilon == budget
    for patients in "training", "validation", "test":
        assert 0.98 * budget <= ledger_epsilon(path, patients) <= stated


def test_a_site_that_only_tests_releases_only_scores(run):
    assert [charge[0] for charge in charges(run.folder / "ledgers" / "east.sqlite")] == ["test scores"]


def test_exact_figures_are_marked_and_small_groups_are_suppressed(run):
    released = run.metrics["released"]["sites"]
    assert run.metrics["outside_the_guarantee"] == ["test", "sites"]
    assert released["north"]["auc"] is None and run.metrics["sites"]["north"]["auc"]
    assert released["east"]["auc"] not in (None, run.metrics["sites"]["east"]["auc"])
    assert released["north"]["training_subjects"] == 290


def test_the_model_follows_from_the_ledgers_replies_alone(run, tmp_path, monkeypatch):
    """With no checkpoint every request is replayed, and no site may touch its data."""
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / "checkpoint.safetensors").unlink()
    shutil.rmtree(folder / "model")
    monkeypatch.setattr("fedquilt.client.privacy.door.BOUNDED_ANSWERS", {})
    fedquilt.simulate(out=folder, resume=True)
    for file in (run.folder / "model").iterdir():
        assert (folder / "model" / file.name).read_bytes() == file.read_bytes()


def test_only_a_seed_repeats_the_noise_and_it_voids_the_guarantee(tmp_path):
    study = write_study(tmp_path / "data", PRIVATE | LINEAR)
    runs = [
        fedquilt.simulate(study, tmp_path / str(n), seed=seed) for n, seed in enumerate([1, 1, None, None])
    ]
    fits = [as_bytes(each.model.fit) for each in runs]
    assert fits[0] == fits[1] and fits[2] != fits[3]
    for each, seeded in (runs[0], True), (runs[2], False):
        assert json.loads((each.folder / "model/model.json").read_text())["privacy"]["guarantee"] != seeded
        for folder in each.folder, each.folder / "model":
            assert ("NO GUARANTEE" in (folder / "privacy.txt").read_text()) == seeded


def test_a_resumed_run_is_not_charged_twice_and_needs_its_ledgers(tmp_path, monkeypatch):
    study, out, save = (
        write_study(tmp_path / "data", PRIVATE | LINEAR),
        tmp_path / "run",
        RunFolder.checkpoint,
    )

    def die_before_saving(folder, state, always):
        if state.history[-1].stage == "training":
            raise KeyboardInterrupt
        save(folder, state, always)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "checkpoint", die_before_saving)
        fedquilt.simulate(study, out)
    north = out / "ledgers" / "north.sqlite"
    aside = north.rename(tmp_path / "aside")
    with pytest.raises(UserError, match="missing or damaged"):
        fedquilt.simulate(study, out, resume=True)
    aside.rename(north)
    assert not fedquilt.simulate(study, out, resume=True).history["left_out"].any()
    spent = Counter(charge[0] for charge in charges(north))
    assert spent == {
        "class counts": 1,
        "column histograms": 2,
        "gradients": 2,
        "calibration": 1,
        "test scores": 1,
    }
    assert Ledger(north).spent().epsilon == 3


def test_a_noisier_site_weighs_less(tmp_path):
    sizes = {"north": {"epsilon": 1, "patients": 50}, "south": {"patients": 50}, "east": {"patients": 50}}
    study = write_study(tmp_path, PRIVATE | LINEAR | {"sites": sizes}, THREE_SITES)
    heard = voices(study, states(study)[-1].findings, AskGradient)
    assert 0 < heard["north"].weight < heard["south"].weight == heard["east"].weight


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"simulation.epsilon_cap": 2}, "past its cap"), ({"sites.south.epsilon": 0.001}, "Raise")],
)
def test_a_budget_that_cannot_be_met_is_refused_before_anything_is_written(tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        fedquilt.simulate(write_study(tmp_path / "data", PRIVATE | settings), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_one_sites_refusal_costs_the_others_nothing(tmp_path):
    study = write_study(tmp_path / "data", PRIVATE | LINEAR | {"simulation.epsilon_cap": 5})
    consortium = load_sites(study)
    doors = open_doors(consortium, tmp_path)
    doors["north"].ledger.reserve(Account("earlier", "earlier", plan_for(study, "north")), Policy("north"))
    with pytest.raises(UserError, match=r"refused before any training \(north: the study needs epsilon 3"):
        federate(Coordinator(study, 0), consortium, doors=doors)
    assert doors["south"].ledger.spent().epsilon == 0


@pytest.mark.parametrize("name", ["paper", "imdr", "imdr paper", "mlp"])
def test_each_network_trains_with_sites_that_hold_little_or_nothing(tmp_path, name):
    withhold = {"north": ["labs"], "east": ["labs", "scan", "noise"]}
    settings = NETWORKS[name] | PRIVATE | {"simulation.withhold": withhold}
    found = states(write_study(tmp_path, settings, tiny_tables(45, ("north", "south", "east"))))
    assert not any(record.left_out for record in found[-1].history)
    first, last = found[0].findings.fit.weights, found[-1].findings.fit.weights
    assert np.isfinite(last).all() and (first != last).mean() > 0.99


def test_both_eyes_count_as_one_patient(tmp_path, feature_cache):
    data = write_images(tmp_path / "data", 24)
    rows = "".join(f"s{n},{('well', 'ill')[n % 2]},p{n % 12},north,train\n" for n in range(24))
    (data / "subjects.csv").write_text("subject_id,label,patient_id,site,split\n" + rows)
    study = vary(image_study(data), {"privacy.epsilon": 1000, "training.rounds": 2, "model.name": "imdr"})
    last = states(study)[-1]
    assert last.findings.patients["north"] == pytest.approx(12, abs=2)
    assert not any(record.left_out for record in last.history)


def test_only_changed_settings_are_noted_as_idle():
    assert not idle_settings(private_study({"training": {"local_steps": 1}}))
    assert idle_settings(private_study({"training": {"local_steps": 5}}))[0].endswith(
        ": training.local_steps."
    )
