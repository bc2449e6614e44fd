"""The audit lets a sound run stand, and catches one with too little noise."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import fedquilt
from fedquilt.cli import app
from fedquilt.client.privacy.randomness import Secure
from fedquilt.shared_models.errors import UserError
from fedquilt.simulations.audit import lower_bound
from support import NETWORKS, tiny_tables, write_study


def one_site_study(folder, name):
    return write_study(folder, NETWORKS[name] | {"privacy.epsilon": 1}, tiny_tables(20, ["north"]))


@pytest.fixture
def weaken(monkeypatch):
    noised = Secure.noised
    return lambda: monkeypatch.setattr(Secure, "noised", lambda own, sums, size: noised(own, sums, size / 10))


@pytest.mark.parametrize("name", ["auto", "paper", "imdr", "imdr paper", "mlp", "linear"])
def test_canaries_stay_under_the_claim_and_catch_a_tenth_of_the_noise(tmp_path, name, weaken):
    study = one_site_study(tmp_path / "data", name)
    (sound,) = fedquilt.audit(study, tmp_path / "sound").itertuples()
    assert sound.holds and sound.lower_bound <= sound.claimed < sound.ceiling
    weaken()
    (weak,) = fedquilt.audit(study, tmp_path / "weak").itertuples()
    assert not weak.holds and weak.lower_bound > weak.claimed


def test_a_failed_audit_exits_with_an_error_and_is_never_overwritten(tmp_path, weaken):
    study, out = one_site_study(tmp_path, "auto"), tmp_path / "audit"
    weaken()
    result = CliRunner().invoke(app, ["audit", str(tmp_path / "study.yaml"), "--out", str(out)])
    assert result.exit_code == 1 and "FAILED" in result.stdout
    assert json.loads((out / "audit.json").read_text())["holds"] is False
    with pytest.raises(UserError, match="exists"):
        fedquilt.audit(study, out)


def test_a_study_without_privacy_has_nothing_to_audit(tmp_path):
    with pytest.raises(UserError, match="nothing to audit"):
        fedquilt.audit(write_study(tmp_path), tmp_path / "audit")


def test_the_bound_is_just_under_the_epsilon_of_randomised_response():
    rng = np.random.default_rng(0)
    present, truthful = rng.random(20_000) < 0.5, rng.random(20_000) < np.e / (1 + np.e)
    assert 0.85 < lower_bound((present == truthful) + rng.random(20_000) / 2, present, 0, 0.05) <= 1
    assert lower_bound(rng.random(20_000), present, 0, 0.05) == 0
