"""The commands that need no running process."""

import io
import ssl
import subprocess
import sys

import pandas as pd
import pytest
import yaml

from cluster import Cluster, cli, write_site
from fedquilt.deployment import keys
from fedquilt.deployment.enrolment import Invite
from fedquilt.deployment.site_keys import proxy_for
from fedquilt.shared_models.errors import UserError
from support import tiny_study, tiny_tables


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.data = write_site(tmp_path / "data", tiny_tables(), "north")
        cluster.site = cluster.add("north", cluster.data)
        yield cluster


def init_site(cluster, folder, name, *more):
    invite = cluster.server.path / "invite.yaml"
    words = "--name", name, "--data", cluster.data, "--invite", invite, *more
    return cli("site", "init", cluster.folder / folder, *words)


def test_both_sides_show_the_same_fingerprints_and_no_private_key_travels(cluster):
    shown = dict(line.split(": ") for line in init_site(cluster, "east", "east").splitlines()[:2])
    request, own = cluster.folder / "east" / "request.yaml", shown["This site's fingerprint"]
    with pytest.raises(UserError, match="may have been replaced"):
        cli("server", "enrol", cluster.server.path, request, "--fingerprint", own[::-1])
    spoken = own.upper().replace("-", " ")
    assert own in cli("server", "enrol", cluster.server.path, request, "--fingerprint", spoken)
    status = cli("server", "status", cluster.server.path)
    assert "NOT running" in status
    assert all(fingerprint in status for fingerprint in shown.values())
    assert "PRIVATE" not in request.read_text() + (cluster.server.path / "invite.yaml").read_text()
    with pytest.raises(UserError, match="may have been replaced"):
        init_site(cluster, "west", "west", "--fingerprint", own)
    assert not (cluster.folder / "west").exists()


def test_a_name_is_not_taken_over_and_a_folder_is_not_replaced(cluster):
    init_site(cluster, "second", "North")
    with pytest.raises(UserError, match="enrolled with another key"):
        cli("server", "enrol", cluster.server.path, cluster.folder / "second" / "request.yaml")
    with pytest.raises(UserError, match="never replaced"):
        init_site(cluster, "north", "north")
    with pytest.raises(UserError, match="never replaced"):
        cli("server", "init", cluster.server.path, "--host", "localhost")
    with pytest.raises(UserError, match="Did you mean 'north'"):
        cli("server", "revoke", cluster.server.path, "nort")


def test_terms_for_an_earlier_spelling_of_a_name_are_refused(cluster):
    init_site(cluster, "second", "North")
    cli("server", "revoke", cluster.server.path, "north")
    cli("server", "enrol", cluster.server.path, cluster.folder / "second" / "request.yaml")
    study = cluster.study_file(tiny_study({"sites.north.role": "test"}))
    with pytest.raises(UserError, match="Did you mean 'North'"):
        cli("server", "check", cluster.server.path, study)


@pytest.mark.parametrize("name", ["server.pem", "authority.crt"])
def test_a_damaged_certificate_is_named(cluster, name):
    (cluster.server.path / name).write_bytes(b"\xff half")
    with pytest.raises(UserError, match=f"{name} is damaged"):
        cli("server", "status", cluster.server.path)


def test_renewal_keeps_the_authority_and_the_ledger(cluster):
    certificate = cluster.server.path / "server.pem"
    before = certificate.read_bytes(), cluster.server.invite(), cluster.server.enrolled()
    cluster.server.renew()
    assert certificate.read_bytes() != before[0]
    assert cluster.server.invite() == before[1]
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate)
    cluster.approve(tiny_study(), "north")
    cli("site", "renew", cluster.site.path)
    key = keys.load_key(cluster.site.path / "site.key")
    assert keys.public_pem(key.public_key()).encode() != before[2]["north"]
    assert cluster.site.approvals.find("tiny")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2}, "Upgrade FedQuilt"),
        ({"public_key": "none"}, "public_key: it is not a P-384"),
        ({"name": "a\x1b[2J"}, "printable"),
        ({"nmae": "a"}, "Did you mean 'name'"),
    ],
)
def test_a_bad_request_is_named(cluster, change, words):
    path = cluster.site.path / "request.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | change))
    with pytest.raises(UserError, match=words):
        cli("server", "enrol", cluster.server.path, path)


def test_other_mistakes_are_named(cluster):
    server, study = cluster.server.path, cluster.study_file(tiny_study())
    mistakes = {
        "no 'https://' and no port": ["server", "init", cluster.folder / "new", "--host", "https://a:1"],
        "not the file that": ["server", "enrol", server, server / "invite.yaml"],
        "`fedquilt site init` writes": ["site", "budget", server],
        "is not running": ["server", "run", server, study, "--out", cluster.folder / "run"],
        "no run to resume": ["server", "run", server, study, "--out", cluster.folder / "run", "--resume"],
        "'nroth' is not enrolled": ["server", "check", server, study, "--set", "sites.nroth.role=test"],
        "has passed": ["site", "approve", cluster.site.path, study, "--until", "2001-01-01"],
        "step 'connection' failed": ["site", "check", cluster.site.path],
    }
    for words, command in mistakes.items():
        with pytest.raises(UserError, match=words):
            cli(*command)
    (cluster.site.path / "site.key").chmod(0o644)
    with pytest.raises(UserError, match="chmod 600"):
        cli("site", "check", cluster.site.path)


def test_a_study_without_privacy_needs_consent_even_with_yes(cluster, monkeypatch):
    words = "site", "approve", cluster.site.path, cluster.study_file(tiny_study())
    with pytest.raises(UserError, match="--allow-non-private"):
        cli(*words, "--yes")
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    cli(*words, "--allow-non-private")
    assert not cluster.site.approvals.all()
    said = " ".join(cli(*words, "--allow-non-private", "--runs", 2).split())
    for part in "can reveal patients", "sugar, salt", "fewer than 10 patients", "for 2 runs":
        assert part in said
    assert "tiny" in cli("site", "budget", cluster.site.path)
    cli("site", "revoke", cluster.site.path, words[-1])
    cli("site", "log", cluster.site.path, "--out", cluster.folder / "log.csv")
    assert pd.read_csv(cluster.folder / "log.csv")["event"].tolist() == ["approval", "revocation"]


def test_the_proxy_comes_from_the_settings_or_else_the_environment(cluster, monkeypatch):
    settings, authority = cluster.site.settings(), cluster.server.invite().authority
    monkeypatch.setenv("https_proxy", "http://usual.test:3128")
    monkeypatch.setenv("no_proxy", "near.test")

    def chosen(host, proxy=None):
        invite = Invite(host=host, port=1, authority=authority)
        url = proxy_for(settings.model_copy(update={"proxy": proxy}), invite)
        return url and url.host

    assert [chosen("far.test"), chosen("near.test")] == ["usual.test", None]
    assert chosen("near.test", "http://own.test:1") == "own.test"
    assert {chosen(host, "http://own.test:1") for host in ("localhost", "127.0.0.2", "::1")} == {None}


def test_help_imports_nothing_heavy():
    script = "import sys, fedquilt.cli; print({'torch', 'flwr', 'pandas', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
