import shutil

import joblib
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedquilt
from cluster import write_site
from fedquilt import UserError
from fedquilt.cli import app
from fedquilt.client.hospital.home import SiteHome
from fedquilt.client.hospital.settings import SiteSettings
from support import tiny_tables, write_study

TABLES = tiny_tables(300)


def joined(tmp_path, settings):
    """A site's home with the model of a run, as the site would have kept it."""
    study = write_study(tmp_path / "all", {"model.name": "linear"} | settings, TABLES)
    run = fedquilt.simulate(study, tmp_path / "run")
    home = SiteHome(tmp_path / "home")
    home.create(SiteSettings(name="north", data=write_site(tmp_path / "data", TABLES, "north")))
    shutil.copytree(run.folder / "model", home.models / "tiny-0123abcd")
    return study, home


def compare(home, *arguments):
    return CliRunner().invoke(app, ["site", "compare", str(home.path), *arguments], catch_exceptions=False)


def gains_of(home):
    [file] = home.path.glob("comparisons/*/gains.csv")
    return pd.read_csv(file)


def test_a_hospital_finds_what_a_simulation_finds_for_it(tmp_path):
    study, home = joined(tmp_path, {})
    assert "By AUC" in compare(home, "tiny", "--seeds", "1").stdout
    with joblib.parallel_config(backend="sequential"):
        simulated = fedquilt.compare(study, tmp_path / "out", methods=["federated", "local"], folds=1).gains
    pd.testing.assert_frame_equal(gains_of(home), simulated.query("site == 'north'"), check_dtype=False)


@pytest.mark.filterwarnings("ignore:A private round")
@pytest.mark.parametrize("terms", [{"epsilon": 1}, {"role": "test"}])
def test_it_changes_no_record_of_a_private_site(tmp_path, terms):
    _, home = joined(tmp_path, {"privacy.epsilon": 3, "sites.north": terms})
    before = {file: file.read_bytes() for file in home.path.rglob("*") if file.is_file()}
    compare(home, str(tmp_path / "all" / "study.yaml"), "--seeds", "1")
    assert {file: file.read_bytes() for file in before} == before
    assert gains_of(home).eval("low <= gain <= high").all()
    assert gains_of(home)["alone"][0] > 0.75


def test_it_takes_only_a_model_that_the_site_kept(tmp_path):
    _, home = joined(tmp_path, {})
    with pytest.raises(UserError, match=r"no model of the study 'tin'.*It has: tiny-0123abcd"):
        compare(home, "tin")
    with pytest.raises(UserError, match="Give one of tiny-0123abcd"):
        compare(home, "tiny", "--model", str(tmp_path / "run" / "model"))
