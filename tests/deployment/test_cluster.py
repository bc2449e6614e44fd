"""Real processes on loopback: one coordinator, `north` behind a proxy that opens TLS, and `south` direct."""

import json
import os
import shutil
import ssl
import stat
from dataclasses import replace
from pathlib import Path

import httpx
import pandas as pd
import pytest

import fedquilt
from cluster import PATIENCE, Cluster, Proxy, charges, cli, free_port, until, write_site
from fedquilt.deployment import dialling
from fedquilt.deployment.evaluation import evaluate_model
from fedquilt.deployment.flower import envelope, supernode
from fedquilt.reports.progress import Progress
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import vary
from support import as_bytes, tamper, tiny_study, tiny_tables, write_study

pytestmark = [pytest.mark.xdist_group("cluster"), pytest.mark.filterwarnings("ignore:A private round")]

SITES = ["north", "south"]
MARKER = "zq7marker"
PRIVATE = {"privacy.epsilon": 1, "federation.quorum": 1}
QUICK = {"model.direct": False}  # 11 rounds, where the direct path would add 66


def marked_tables():
    tables = tiny_tables(240)
    for table in tables.values():
        table["subject_id"] = MARKER + table["subject_id"]
        table["remark"] = f"seen by {MARKER}"
    return tables


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.proxy = Proxy(cluster)
        for site, proxy in zip(SITES, (cluster.proxy, None), strict=True):
            cluster.add(site, write_site(cluster.folder / f"{site}-data", marked_tables(), site), proxy=proxy)
        cluster.start("server", *SITES)
        cluster.connected(*SITES)
        yield cluster
        assert cluster.stop("south") == 0
        assert cluster.states()["south"] == "offline"
        assert [cluster.stop("server"), cluster.stop("north")] == [0, 0]


@pytest.fixture
def approved(cluster, request):
    """Makes a study of the test's own name, which both sites approve."""

    def make(settings):
        study = tiny_study({"name": request.node.name[5:40]} | settings)
        cluster.approve(study, *SITES)
        return study

    return make


def simulated(study, folder):
    data = write_study(folder / "pooled", tables=marked_tables()).data
    return fedquilt.simulate(
        vary(study, {"data": str(data), "simulation.smallest_group": 10}), folder / "simulated"
    )


def releases(cluster, site, study):
    entries = cluster.home(site).audit.entries()
    return [entry for entry in entries if (entry.event, entry.study) == ("release", study.name)]


def assert_whole(cluster, study, result):
    """Every round once and with both sites, and one reservation with one charge for each release."""
    assert result.history["round"].tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    assert set(result.history["left_out"]) == {""}
    for site in SITES:
        runs = [run for run in cluster.home(site).ledger.runs() if run.study == study.name]
        assert [(run.epsilon, run.charges) for run in runs] == [(1, 7)]
        sent = {(entry.round, entry.sent) for entry in releases(cluster, site, study)}
        assert sorted(number for number, _ in sent) == [2, 3, 4, 5, 6, 7, 8]  # so noise was never drawn twice


def test_the_model_is_a_simulations_and_each_site_can_predict_with_it(cluster, approved, tmp_path):
    study = approved({"federation.quorum": 1})
    assert "Every site is ready" in cli(
        "server", "check", cluster.server.path, cluster.study_file(study), "--sites", "north,south"
    )
    assert not releases(cluster, "north", study)
    result, expected = cluster.run(study, SITES), simulated(study, tmp_path)
    assert as_bytes(result.model.fit) == as_bytes(expected.model.fit)
    assert result.metrics == expected.metrics
    for site in SITES:
        (kept,) = cluster.home(site).models.glob(f"{study.name}-*")
        own, theirs = (fedquilt.predict(m, cluster.folder / f"{site}-data") for m in (kept, expected.model))
        pd.testing.assert_frame_equal(own.table, theirs.table)


def test_a_private_run_has_a_simulations_ledger_and_shapes(cluster, approved, tmp_path, monkeypatch):
    study, sizes = approved(PRIVATE), {site: [] for site in SITES}
    result = cluster.run(study, SITES)

    def measure(site, request, arrays):
        sizes[site].append(sum(array.nbytes for array in arrays.values()))
        return arrays

    tamper(monkeypatch, measure)
    expected = simulated(study, tmp_path)
    assert_whole(cluster, study, result)
    for site in SITES:
        ledgers = cluster.home(site).ledger.path, expected.folder / "ledgers" / f"{site}.sqlite"
        assert charges(ledgers[0], study) == charges(ledgers[1], study)
        assert [entry.bytes for entry in releases(cluster, site, study)] == sizes[site][1:]
    (kept,) = cluster.home("north").models.glob(f"{study.name}-*")
    assert Model.load(kept).privacy == result.model.privacy
    assert result.model.privacy["guarantee"]


def test_a_model_is_evaluated_without_training_at_the_sites_that_approve(cluster, tiny_run, tmp_path):
    study = vary(tiny_run.model.study, {"name": "evaluated"})
    replace(tiny_run.model, study=study).save(tmp_path / "model")
    command = "server", "evaluate", cluster.server.path, tmp_path / "model", "--sites", "north,south", "--out"
    with pytest.raises(UserError, match=r"No site evaluated the model \(north: it has not approved"):
        cli(*command, tmp_path / "out")
    cluster.approve(vary(study, {"sites.south.role": "test"}), "south")
    assert "south" in cli(*command, tmp_path / "out", "--set", "sites.south.role=test")
    found = json.loads((tmp_path / "out" / "evaluation.json").read_text())
    exact = fedquilt.evaluate(tiny_run.model, cluster.folder / "south-data").figures.overall
    assert (found["basis"], found["overall"]["subjects"]) == ("released", exact.subjects)
    for name in "auc", "accuracy", "brier":
        assert found["overall"][name] == pytest.approx(getattr(exact, name), abs=0.02)
    assert found["notes"] == ["north is left out, since it has not approved the study."]
    assert [entry.question for entry in releases(cluster, "south", study)] == ["Scores"]
    assert not releases(cluster, "north", study)
    assert sorted(path.suffix for path in (tmp_path / "out").iterdir()) == [".csv", ".csv", ".html", ".json"]
    assert not any(MARKER in path.read_text() for path in (tmp_path / "out").iterdir())
    with pytest.raises(UserError, match="exists"):
        cli(*command, tmp_path / "out")
    with pytest.raises(UserError, match="the model fixes that"):
        cli(*command, tmp_path / "again", "--set", "privacy.epsilon=1")


def test_a_private_evaluation_is_noised_and_charged(cluster, approved, tmp_path):
    study = approved({"privacy.epsilon": 0.25})
    model = Model(study, Coordinator(study, 0).first_state().findings.fit)
    found = evaluate_model(cluster.server, model, tmp_path, Progress(False), chosen=SITES).figures
    assert (found.basis, found.overall.auc, found.combinations) == ("noised", None, ())
    assert "north 0.25, south 0.25" in found.notes[-1]
    for site in SITES:
        (charge,) = charges(cluster.home(site).ledger.path, study)
        assert (charge[1], charge[3]) == (0.25, "test scores")
        assert [entry.detail for entry in releases(cluster, site, study)] == ["noised"]


def test_a_study_that_is_not_approved_is_refused(cluster):
    study = tiny_study({"name": "unapproved"})
    cluster.approve(study, "south")
    with pytest.raises(UserError, match="north: it has not approved the study"):
        cluster.run(study, SITES)
    assert not releases(cluster, "north", study) + releases(cluster, "south", study)
    assert not list(cluster.out(study).iterdir())
    assert "refusal    unapproved Terms" in cli("site", "log", cluster.folder / "north", "--last", 1)


def test_a_study_whose_approved_parts_were_edited_is_refused(cluster, approved):
    study = vary(approved(PRIVATE), {"privacy.epsilon": 2})
    with pytest.raises(UserError, match="differs from the one that it approved, in: model, privacy"):
        cluster.run(study, SITES)
    assert not releases(cluster, "north", study)


def test_a_study_past_the_cap_is_refused(cluster, approved):
    study = approved({"privacy.epsilon": 11})
    with pytest.raises(UserError, match="needs epsilon 11"):
        cluster.run(study, SITES)
    assert not releases(cluster, "north", study)
    assert study.name not in [run.study for run in cluster.home("north").ledger.runs()]


def test_a_site_that_is_not_enrolled_is_refused(cluster):
    home = cluster.add("stranger", cluster.folder / "south-data", enrol=False)
    with pytest.raises(UserError, match="step 'enrolment' failed"):
        cli("site", "check", home.path)
    assert "stranger" not in cluster.states()


def test_a_revoked_site_is_shut_out_at_once_until_it_is_enrolled_again(cluster, approved):
    study = approved(PRIVATE)
    cli("server", "revoke", cluster.server.path, "south")
    assert cluster.processes["south"].wait(PATIENCE) == 2
    assert "not enrolled, or was revoked" in (cluster.folder / "south.log").read_text()
    assert cluster.states()["south"].startswith("revoked")
    with pytest.raises(UserError, match="'south' is not enrolled"):
        cluster.run(study, SITES)

    # It comes back under a new key, while a run is waiting for it.
    cli("site", "renew", cluster.folder / "south")
    cli("server", "enrol", cluster.server.path, cluster.folder / "south" / "request.yaml")
    running = cluster.begin(study, SITES)
    cluster.start("south")
    assert_whole(cluster, study, running.result(PATIENCE))


def test_a_wrong_authority_is_refused(cluster, tmp_path):
    cli("server", "init", tmp_path / "other", "--host", "127.0.0.1", "--port", cluster.port)
    invite, data = tmp_path / "other" / "invite.yaml", cluster.folder / "south-data"
    cli("site", "init", tmp_path / "site", "--name", "east", "--data", data, "--invite", invite)
    with pytest.raises(UserError, match="step 'TLS' failed"):
        cli("site", "check", tmp_path / "site")
    with pytest.raises(UserError, match="another coordinator's invite"):
        cli("server", "enrol", cluster.server.path, tmp_path / "site" / "request.yaml")


def test_site_check_names_a_fault_of_the_proxy_and_loopback_never_uses_one(cluster, tmp_path, monkeypatch):
    closed = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setenv("https_proxy", closed)
    monkeypatch.setenv("no_proxy", "")
    assert "with no proxy" in cli("site", "check", cluster.folder / "south")
    assert f"ok  proxy: {cluster.proxy.url}" in cli("site", "check", cluster.folder / "north")
    copy = shutil.copytree(cluster.folder / "north", tmp_path / "north")
    text = (copy / "site.yaml").read_text()
    for step, dropped in ("proxy", cluster.proxy.url), ("TLS", str(cluster.proxy.authority)):
        (copy / "site.yaml").write_text(text.replace(dropped, "null"))
        with pytest.raises(UserError, match=f"step '{step}' failed"):
            cli("site", "check", copy)


def test_the_public_port_serves_the_fleet_api_alone(cluster):
    trust = ssl.create_default_context(cadata=cluster.server.invite().authority)
    with httpx.Client(
        base_url=f"https://127.0.0.1:{cluster.port}",
        headers={"content-type": "application/protobuf"},
        verify=trust,
        trust_env=False,
    ) as client:
        others = "control/start-run", "control/register-node", "runtime/acquire-task", "fleet/register-node"
        for path in *(f"/v1/{call}" for call in others), "/status", "/ask", "/docs":
            assert {client.post(path).status_code, client.get(path).status_code} == {404}
        assert client.post("/v1/fleet/pull-messages").status_code == 401
        too_large = bytes(envelope.LARGEST_BODY + 1)
        assert client.post("/v1/fleet/push-object", content=too_large).status_code == 413


def test_a_bundle_with_code_is_refused(cluster, approved, tmp_path):
    study = approved(PRIVATE)
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    script = f"""
from pathlib import Path
from fedquilt.deployment import serving
from fedquilt.deployment.flower.bundle import make_bundle
home = serving.ServerHome(Path({str(cluster.server.path)!r}))
serving.serve(home, serving.Link(home.enrolled, make_bundle({{"app.py": {code!r}}})))
"""
    assert cluster.stop("server") == 0
    try:
        cluster.spawn("server", script=("-c", script))
        cluster.connected(*SITES)
        with pytest.raises(UserError, match="a site runs no code that it is sent"):
            cluster.run(study, SITES)
    finally:
        cluster.stop("server")
        cluster.start("server")
        cluster.connected(*SITES)
    assert not (tmp_path / "ran").exists()
    assert not releases(cluster, "north", study)
    assert "bundle" in cluster.home("north").audit.entries(1)[0].detail


def test_a_request_past_the_sites_bound_is_refused(cluster, approved):
    study, path = approved(PRIVATE), cluster.folder / "south" / "site.yaml"
    before = path.read_text()
    path.write_text(before.replace("message_mb: 256", "message_mb: 1"))
    try:
        with pytest.raises(UserError, match=r"south: the request is larger than its bounds\.message_mb"):
            cluster.run(vary(study, {"description": "long " * 10**6}), ["south"])
    finally:
        path.write_text(before)


def test_a_version_mismatch_is_named_before_round_1(cluster, approved, monkeypatch):
    study, home = approved(PRIVATE), cluster.add("older", cluster.folder / "south-data")
    monkeypatch.setattr(supernode, "VERSION", "0.0.1")
    with supernode.Client(dialling.route_of(home)) as client:
        key = cluster.server.enrolled()["older"]
        node = client.ActivateNode(
            supernode.fleet_pb2.ActivateNodeRequest(public_key=key, heartbeat_interval=30)
        )
        beat = {"node": {"node_id": node.node_id}, "heartbeat_interval": 30}
        client.SendNodeHeartbeat(supernode.heartbeat_pb2.SendNodeHeartbeatRequest(**beat))
    assert "0.0.1" in cli("server", "status", cluster.server.path)
    with pytest.raises(UserError, match=r"older: it runs FedQuilt 0\.0\.1"):
        cluster.run(study, [*SITES, "older"])
    assert not cluster.out(study).exists()


def test_a_site_killed_mid_round_takes_part_again(cluster, approved):
    study = approved(PRIVATE)
    cluster.proxy.cut_at_reply(5)
    running = cluster.begin(study, SITES)
    until(cluster.proxy.is_cut.is_set)
    cluster.kill("north")
    cluster.proxy.mend()
    cluster.start("north")
    assert_whole(cluster, study, running.result(PATIENCE))
    assert [entry.round for entry in releases(cluster, "north", study)].count(5) == 2


def test_a_killed_coordinator_resumes(cluster, approved):
    study = approved(PRIVATE)
    cluster.proxy.cut_at_reply(5)
    words = cluster.server.path, cluster.study_file(study), "--out", cluster.out(study)
    cluster.spawn("run", "server", "run", *words, "--sites", "north,south")
    until(cluster.proxy.is_cut.is_set)
    with pytest.raises(UserError, match="Another `server run` is using"):
        cluster.run(study, SITES, resume=True)
    cluster.kill("run")
    cluster.kill("server")
    cluster.proxy.mend()
    cluster.start("server")
    cluster.connected()
    cluster.add("bystander", cluster.folder / "south-data")
    assert_whole(cluster, study, cluster.run(study, resume=True))


def test_a_run_outlasts_a_cut_link_and_a_restart_of_the_link(cluster, approved, tmp_path):
    study = approved(QUICK)
    cluster.proxy.cut_at_reply(3)
    running = cluster.begin(study, SITES)
    until(cluster.proxy.is_cut.is_set)
    cluster.proxy.cut_at_reply(7)
    cluster.proxy.mend()
    until(cluster.proxy.is_cut.is_set)
    cluster.kill("server")
    cluster.proxy.mend()
    cluster.start("server")
    result = running.result(PATIENCE)
    assert set(result.history["left_out"]) == {""}
    assert as_bytes(result.model.fit) == as_bytes(simulated(study, tmp_path).model.fit)


def test_no_marker_crosses_even_when_the_site_fails(cluster, approved):
    study, labs = approved(QUICK), cluster.folder / "north-data" / "labs.csv"
    cluster.run(study, SITES)
    before, failing = labs.read_text(), vary(study, {"name": "failing"})
    cluster.approve(failing, *SITES)
    try:
        pd.read_csv(labs).assign(sugar=f"ask {MARKER}").to_csv(labs, index=False)
        words = cluster.server.path, cluster.study_file(failing), "--sites", "north"
        said = cli("server", "check", *words)
        with pytest.raises(UserError, match="north: it failed, and its own log says why") as failure:
            cluster.run(failing, SITES)
    finally:
        labs.write_text(before)
    assert MARKER in cluster.home("north").audit.entries(1)[0].detail
    assert b"its own log says why" in cluster.proxy.sent  # so the proxy does read the messages
    files = [path.read_bytes() for path in (cluster.folder / "coordinator").rglob("*") if path.is_file()]
    for content in cluster.proxy.sent, said.encode(), str(failure.value).encode(), *files:
        assert MARKER.encode() not in content


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="needs Linux's /proc")
def test_there_is_one_port_no_child_and_nothing_for_other_accounts(cluster):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listening = {f"socket:[{row[9]}]": int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A"}
    for name, ports in ("server", [cluster.port]), ("north", []), ("south", []):
        process = Path(f"/proc/{cluster.processes[name].pid}")
        held = [Path(os.path.realpath(each)).name for each in (process / "fd").iterdir()]
        assert [listening[each] for each in held if each in listening] == ports
        assert not "".join(path.read_text() for path in process.glob("task/*/children"))
    public = {"invite.yaml", "request.yaml", "authority.crt"}
    for home in cluster.server.path, cluster.folder / "north":
        for path in home, *home.rglob("*"):
            assert path.name in public or not stat.S_IMODE(path.stat().st_mode) & 0o077, path


def test_a_second_start_is_refused(cluster):
    with pytest.raises(UserError, match="running already"):
        cli("server", "start", cluster.server.path)
    with pytest.raises(UserError, match="is running"):
        cli("site", "renew", cluster.folder / "south")
