import os
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from cluster import write_site
from fedquilt.client.hospital import guarded
from fedquilt.client.hospital.guarded import GuardedSite
from fedquilt.client.hospital.home import SiteHome
from fedquilt.client.hospital.settings import SiteSettings
from fedquilt.deployment import approving
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models import payloads
from fedquilt.shared_models.errors import Refusal, UserError
from fedquilt.shared_models.inputs import Scaling
from fedquilt.shared_models.payloads import AskCensus, AskReadiness, AskTerms, Request
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import vary
from fedquilt.shared_models.study.mapping import SiteMapping
from support import MODALITIES, tiny_study, tiny_tables

STUDY = tiny_study()


@pytest.fixture
def home(tmp_path):
    data = write_site(tmp_path / "data", tiny_tables(240), "north")
    home = SiteHome(tmp_path / "home")
    home.create(SiteSettings(name="north", data=data))
    approve(home, STUDY)
    return home


def approve(home, study, runs=2):
    approving.approve(home, approving.propose(home, study, runs, date.today()))


def ask(site, question=None, study=STUDY, run="one", number=2):
    return site.release(Request(question or AskCensus(), study.protocol_json(), number, 0, run))


def edit(home, **changes):
    (home.path / "site.yaml").write_text(home.settings().model_copy(update=changes).as_yaml())


def test_a_release_is_logged_with_its_request_and_the_datas_fingerprint(home):
    sent = ask(GuardedSite(home))
    approval, *_, release = entries = home.audit.entries()
    assert [entry.event for entry in entries] == ["approval", "request", "run", "release"]
    assert (release.question, release.round, release.data) == ("Census", 2, approval.data)
    assert release.bytes == sum(array.nbytes for array in sent.values())
    assert [run.run for run in home.ledger.runs()] == [release.run]


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"classes": ["ill", "well"]}, "classes"),
        ({"modalities.labs.columns": ["salt", "sugar"]}, "modalities"),
        ({"modalities.labs.columns.remark": {}}, "modalities"),
        ({"model.width": 32}, "model"),
        ({"privacy.epsilon": 1}, "privacy"),
        ({"split.fold": 1}, "split"),
        ({"sites.north.role": "test"}, "sites.north"),
    ],
)
def test_an_edit_to_an_approved_part_is_refused_and_named(home, change, part):
    with pytest.raises(Refusal, match=f"approved, in: .*{part}"):
        ask(GuardedSite(home), study=vary(STUDY, change))
    assert not home.ledger.runs()
    assert home.audit.entries(1)[0].event == "refusal"


def test_training_settings_vary_within_the_bounds(home):
    site = GuardedSite(home)
    assert ask(site, study=vary(STUDY, {"training.rounds": 1000, "sites.south.role": "test"}))
    with pytest.raises(Refusal, match=r"training\.rounds is 1001"):
        ask(site, study=vary(STUDY, {"training.rounds": 1001}))


def test_only_a_release_uses_up_a_run_and_a_begun_run_goes_on(home):
    site = GuardedSite(home)
    for run in "abc":
        ask(site, AskTerms(), run=run)
    assert ask(site, AskReadiness())["runs_left"] == 2
    ask(site, run="a")
    ask(site, run="b")
    with pytest.raises(Refusal, match="used up"):
        ask(GuardedSite(home), AskTerms(), run="c")
    assert ask(GuardedSite(home), run="a")


def test_an_earlier_approvals_runs_count_against_a_new_one(home):
    site = GuardedSite(home)
    ask(site, run="a")
    ask(site, run="b")
    approve(home, STUDY, runs=1)
    ask(site, run="a")
    with pytest.raises(Refusal, match="used up"):
        ask(site, run="b")


def test_refused_questions_cannot_reserve_more_than_the_approved_runs(home):
    approve(home, study := vary(STUDY, {"privacy.epsilon": 1}), runs=1)
    site = GuardedSite(home)
    for run, reason in ("a", "not in its plan"), ("b", "used up"):
        with pytest.raises(Refusal, match=reason):
            ask(site, study=study, run=run)
    assert home.ledger.spent().epsilon == 1


def test_a_run_past_the_cap_uses_up_no_run(home):
    approve(home, study := vary(STUDY, {"privacy.epsilon": 1}))
    edit(home, epsilon_cap=0.5)
    with pytest.raises(Refusal, match="needs epsilon"):
        ask(GuardedSite(home), payloads.AskClassCounts(), study)
    assert not home.audit.runs_under(home.approvals.find("tiny").id)


def test_a_bad_row_stops_only_a_study_without_privacy(home):
    approve(home, private := vary(STUDY, {"name": "private", "privacy.epsilon": 1}))
    site, path = GuardedSite(home), home.settings().data / "labs.csv"
    table = pd.read_csv(path, dtype=str)
    table.loc[3, "sugar"] = "see notes"
    table.to_csv(path, index=False)
    assert ask(site, payloads.AskClassCounts(), private)
    who, why = (entry.detail for entry in home.audit.entries() if entry.event == "omission")
    assert "'s006'" in who
    assert "see notes" in why
    with pytest.raises(UserError, match="see notes"):
        ask(site)
    with pytest.raises(UserError, match="see notes"):
        approve(home, private)


def test_one_run_cannot_ask_for_ever(home, monkeypatch):
    monkeypatch.setattr(guarded, "most_rounds", lambda protocol: 1)
    site = GuardedSite(home)
    for _ in range(guarded.TIMES_ASKED):
        ask(site)
    with pytest.raises(Refusal, match="more questions"):
        ask(site)
    with pytest.raises(Refusal, match="passed the rounds"):
        ask(site, number=10**6)


def test_an_approval_ends_or_is_revoked_under_a_running_site(home):
    site = GuardedSite(home)
    ask(site)
    home.approvals.add(replace(home.approvals.find("tiny"), until=date.today() - timedelta(days=1)))
    with pytest.raises(Refusal, match="approval ended"):
        ask(site)
    approving.revoke(home, "tiny")
    with pytest.raises(Refusal, match="not approved"):
        ask(site)


def test_a_withdrawal_takes_effect_at_the_next_round(home):
    edit(home, smallest_group=1)  # so that the census counts the test subjects too
    site, path = GuardedSite(home), home.settings().data / "subjects.csv"
    before = ask(site)["splits"].sum()
    stat = path.stat()
    pd.read_csv(path)[7:].to_csv(path, index=False)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # as a copy that keeps times would
    assert ask(site)["splits"].sum() == before - 7
    assert len({entry.data for entry in home.audit.entries() if entry.event == "release"}) == 2


def test_files_that_break_give_no_answer_from_the_old_data(home):
    site = GuardedSite(home)
    ask(site)
    (home.settings().data / "subjects.csv").unlink()
    for _ in range(2):
        with pytest.raises(UserError, match=r"subjects\.csv") as failure:
            ask(site)
        assert not isinstance(failure.value, Refusal)  # whose text would leave the site


def test_a_change_of_policy_applies_at_once(home):
    site = GuardedSite(home)
    assert ask(site)["together"].diagonal().all()
    edit(home, modalities=("Labs",))
    assert (ask(site)["together"].diagonal() > 0).tolist() == [True, False, False]
    edit(home, smallest_group=1000)
    assert not any(array.any() for array in ask(site).values())


@pytest.mark.parametrize("name", ["audit.sqlite", "ledger.sqlite"])
def test_a_missing_record_stops_the_site(home, name):
    site = GuardedSite(home)
    ask(site)
    (home.path / name).unlink()
    with pytest.raises(UserError, match="missing or damaged"):
        ask(site)


def hostile_questions():
    fit = Coordinator(STUDY, 0).first_state().findings.fit
    wide = np.zeros((1000, 1, 1))
    return [
        payloads.AskHistograms({"labs": np.zeros((10**9, 0))}),
        payloads.AskHistograms({"labs": np.zeros((2, 10**4))}),
        payloads.AskHistograms({"../other": np.zeros((2, 3))}),
        payloads.AskMoments({"labs": Scaling(wide, wide, wide, wide)}),
        payloads.AskDirectGradients({}, {"direct/labs": np.zeros((7, 10**4, 2, 1))}),
        payloads.AskUpdate({}, fit.weights, None, None, 10**9, 0, False),
        payloads.AskUpdate({}, fit.weights[:5], None, None, 1, 0, False),
        payloads.AskBlendLosses(fit, np.zeros(10**4)),
        payloads.AskScores(replace(fit, prior=wide)),
        payloads.AskToKeep(
            replace(fit, weights=fit.weights * np.nan), {"north": payloads.Terms(wide, 0, 0, False)}
        ),
    ]


def test_arrays_that_do_not_fit_the_study_are_refused(home):
    site = GuardedSite(home)
    for question in hostile_questions():
        with pytest.raises(Refusal, match="do not fit"):
            ask(site, question)
    with pytest.raises(Refusal, match="not valid"):
        site.release(Request(AskCensus(), '{"data": "elsewhere"}', 1, 0, "one"))
    assert not home.ledger.runs()


def test_a_model_is_kept_only_from_a_run_that_the_site_joined_and_inside_its_folder(home):
    study = vary(STUDY, {"name": "../../out"})
    approve(home, study)
    terms = {"north": payloads.Terms(np.ones(3, bool), 0, 0, False)}
    site, keep = (
        GuardedSite(home),
        payloads.AskToKeep(Coordinator(study, 0).first_state().findings.fit, terms),
    )
    with pytest.raises(Refusal, match="no part"):
        ask(site, keep, study)
    ask(site, study=study)
    ask(site, keep, study)
    assert [path.parent.parent for path in home.path.parent.rglob("model.json")] == [home.models]


@pytest.mark.parametrize("place", ["../labs.csv", "/labs.csv", "a/../../labs.csv", "C:\\labs.csv"])
def test_a_study_cannot_choose_a_path(home, place):
    with pytest.raises(UserError, match="data folder"):
        approve(home, vary(STUDY, {"modalities.labs.file": place}))


def test_a_study_cannot_choose_the_data_folder(home, tmp_path):
    approve(home, vary(STUDY, {"data": str(tmp_path / "elsewhere")}))
    assert home.approvals.find("tiny").study.data is None
    assert ask(GuardedSite(home))


def test_a_study_cannot_start_a_download(home, monkeypatch):
    image = pytest.importorskip("PIL.Image")
    monkeypatch.delenv("FEDQUILT_WEIGHTS", raising=False)
    monkeypatch.setenv("FEDQUILT_CACHE", str(home.path / "cache"))
    monkeypatch.setattr("fedquilt.shared_models.networks.weights._from_hub", pytest.fail)
    (photos := home.settings().data / "photo").mkdir()
    image.fromarray(np.eye(32, dtype=np.uint8) * 255).save(photos / "s000.png")
    with pytest.raises(UserError, match=r"weights.resnet18\.safetensors"):
        approve(home, vary(STUDY, {"modalities.photo": {"kind": "image"}}))


def test_a_network_too_large_for_the_site_is_refused_before_it_is_built(home):
    huge = {"model.width": 1024, "model.tokens": 16, "model.experts": 64, "model.feed_forward": 8}
    with pytest.raises(UserError, match="message_mb"):
        approve(home, vary(STUDY, huge))


def test_a_sites_own_mapping_gives_the_same_data_and_a_studys_is_ignored(home):
    site, path = GuardedSite(home), home.settings().data / "labs.csv"
    ask(site)
    table = pd.read_csv(path, dtype=str)
    table.rename(columns={"sugar": "GLU"}).to_csv(path.with_name("export.csv"), index=False)
    path.unlink()
    mapping = {"modalities": {"labs": {"file": "export.csv", "columns": {"sugar": "GLU"}}}}
    approve(home, vary(STUDY, {"mapping": mapping}))
    assert not ask(site)["together"][0, 0]
    edit(home, mappings={"tiny": SiteMapping.model_validate(mapping)})
    ask(site)
    first, _, last = (entry.data for entry in home.audit.entries() if entry.event == "release")
    assert first == last


def test_a_modalitys_name_cannot_reach_outside_the_data_folder(home):
    data = home.settings().data
    (data.parent / "outside.csv").write_text((data / "labs.csv").read_text())
    modalities = MODALITIES | {"../outside": MODALITIES["labs"]}
    study = vary(STUDY, {"modalities": modalities})
    approve(home, study)
    assert not ask(GuardedSite(home), study=study)["together"][-1, -1]


def test_a_run_may_have_only_a_few_sets_of_weights_scored(home):
    edit(home, smallest_group=1)
    site, fit = GuardedSite(home), Coordinator(STUDY, 0).first_state().findings.fit
    questions = [payloads.AskScores(replace(fit, prior=np.array([0.0, odds]))) for odds in (1, 1, 1, 2, 3, 4)]
    for question in questions[:-1]:
        ask(site, question)
    with pytest.raises(Refusal, match="scored as often as it may"):
        ask(site, questions[-1])


def test_a_kept_model_has_its_runs_calibration_and_not_the_approved_one(home):
    study, site = vary(STUDY, {"calibration.sensitivity": 0.9}), GuardedSite(home)
    terms = {"north": payloads.Terms(np.ones(3, bool), 0, 0, False)}
    ask(site, study=study)
    ask(site, payloads.AskToKeep(Coordinator(study, 0).first_state().findings.fit, terms), study)
    assert Model.load(next(home.models.iterdir())).study.calibration.sensitivity == 0.9


@pytest.mark.parametrize(
    ("settings", "named"),
    [({}, True), ({"calibration.method": "none"}, False), ({"sites.north.role": "test"}, False)],
)
def test_a_private_approval_names_the_validation_sums_where_they_leave(home, settings, named):
    study = vary(STUDY, {"privacy.epsilon": 3} | settings)
    assert ("validation" in approving.propose(home, study, 1, date.today()).words.split()) == named


def test_a_private_approval_fixes_the_calibration_and_a_refusal_says_how(home):
    study = vary(STUDY, {"privacy.epsilon": 3})
    approve(home, vary(study, {"calibration.method": "none"}))
    with pytest.raises(Refusal, match=r"in: calibration \(it approved calibration.method: none\)"):
        ask(GuardedSite(home), AskTerms(), study)
