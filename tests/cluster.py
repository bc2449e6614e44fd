"""A coordinator and sites as real processes on loopback, and a hospital's proxy to put between them."""

import asyncio
import contextlib
import io
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from fedquilt.cli import app
from fedquilt.client.hospital.home import SiteHome
from fedquilt.deployment import keys
from fedquilt.deployment.run import run_study
from fedquilt.deployment.server_home import ServerHome
from fedquilt.deployment.status import status_table
from fedquilt.reports.progress import Progress
from fedquilt.shared_models.study import dump_study

PATIENCE = 180
PROXIED_HOST = "coordinator.test"  # only the proxy knows it


def cli(*words):
    """Run a command in this process, and give what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        app(list(map(str, words)), standalone_mode=False)
    return printed.getvalue()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.1)


def write_site(folder, tables, site):
    """One site's rows alone, out of DataFrames by file name."""
    subjects = tables["subjects"]
    own = subjects.loc[subjects["site"] == site, "subject_id"]
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        if len(rows := table[table["subject_id"].isin(own)]):
            rows.drop(columns="site", errors="ignore").to_csv(folder / f"{name}.csv", index=False)
    return folder


def charges(ledger, study):
    query = (
        "SELECT study, epsilon, delta, release, patients, noise, rate FROM runs JOIN charges USING (run) "
        "WHERE study = ? ORDER BY id"
    )
    with contextlib.closing(sqlite3.connect(ledger)) as database:
        return database.execute(query, (study.name,)).fetchall()


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port, self.processes = folder, free_port(), {}
        self.server = ServerHome(folder / "coordinator" / "home")
        self._threads = self.enter_context(ThreadPoolExecutor())
        self.callback(lambda: [self.kill(name) for name in list(self.processes)])
        cli("server", "init", self.server.path, "--host", "127.0.0.1", "--port", self.port)

    def home(self, site):
        return SiteHome(self.folder / site)

    def add(self, site, data, enrol=True, proxy=None):
        invite, options = self.server.path / "invite.yaml", []
        if proxy:
            invite = self.folder / f"{site}-invite.yaml"
            invite.write_text(self.server.invite().model_copy(update={"host": PROXIED_HOST}).as_yaml())
            options = ["--proxy", proxy.url, "--proxy-authority", proxy.authority]
        cli("site", "init", self.folder / site, "--name", site, "--data", data, "--invite", invite, *options)
        if enrol:
            cli("server", "enrol", self.server.path, self.folder / site / "request.yaml")
        return self.home(site)

    def study_file(self, study):
        path = self.folder / "coordinator" / f"{study.name}.yaml"
        path.write_text(dump_study(study.model_copy(update={"data": None})), encoding="utf-8")
        return path

    def approve(self, study, *sites):
        for site in sites:
            cli("site", "approve", self.folder / site, self.study_file(study), "--yes", "--allow-non-private")

    def spawn(self, name, *words, script=("-m", "fedquilt")):
        folder = self.folder if (self.folder / name / "site.yaml").exists() else self.server.path.parent
        with (folder / f"{name}.log").open("ab") as log:
            command = [sys.executable, *map(str, (*script, *words))]
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
        return self.processes[name]

    def start(self, *names):
        for name in names:
            home = self.server.path if name == "server" else self.folder / name
            self.spawn(name, "server" if name == "server" else "site", "start", home)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def stop(self, name):
        self.processes[name].terminate()
        self.processes[name].wait(PATIENCE)
        return self.processes.pop(name).returncode

    def states(self):
        return status_table(self.server)[1].set_index("site")["state"].to_dict()

    def connected(self, *sites):
        def there():
            assert all(self.processes[name].poll() is None for name in ("server", *sites))
            return status_table(self.server)[0] and all(self.states()[site] == "connected" for site in sites)

        until(there)

    def out(self, study):
        return self.folder / "coordinator" / f"run-{study.name}"

    def run(self, study, sites=None, **options):
        return run_study(self.server, study, self.out(study), Progress(False), chosen=sites, **options)

    def begin(self, *given, **options):
        """`run` in the background, as a future."""
        return self._threads.submit(self.run, *given, **options)


class Proxy:
    """Opens TLS with a hospital's own authority, and keeps all that a site sends. It dials one port only."""

    def __init__(self, cluster):
        key, leaf = keys.new_key(), keys.new_key()
        authority = keys.new_authority(key)
        self.authority, both = cluster.folder / "hospital.crt", cluster.folder / "proxy.pem"
        self.authority.write_text(keys.certificate_pem(authority))
        certificate = keys.certificate_pem(keys.issue(PROXIED_HOST, leaf, authority, key))
        both.write_bytes(certificate.encode() + keys.key_pem(leaf))
        self._inward = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._inward.load_cert_chain(both)
        self._outward = ssl.create_default_context(cadata=cluster.server.invite().authority)
        self._port, self._replies_left, self._open = cluster.port, None, set()
        self.sent, self.is_cut = bytearray(), threading.Event()
        self._loop = asyncio.new_event_loop()
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        cluster.callback(self._loop.call_soon_threadsafe, server.close)

    def cut_at_reply(self, number):
        """Cut the link as the site begins to send that reply: it has been worked out, and never arrives."""
        self._replies_left = number

    def mend(self):
        self.is_cut.clear()

    async def _serve(self, reader, writer):
        writers = {writer}
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            asked = await reader.readuntil(b"\r\n\r\n")
            if self.is_cut.is_set() or not asked.startswith(f"CONNECT {PROXIED_HOST}:{self._port} ".encode()):
                writer.write(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
            else:
                back, onward = await asyncio.open_connection("127.0.0.1", self._port, ssl=self._outward)
                writers.add(onward)
                self._open |= writers
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await writer.start_tls(self._inward)
                await asyncio.gather(self._pass(reader, onward, True), self._pass(back, writer, False))
        self._open -= writers
        for each in writers:
            each.close()

    async def _pass(self, reader, writer, outward):
        with contextlib.closing(writer):
            while chunk := await reader.read(2**16):
                if outward:
                    self.sent += chunk
                    if self._replies_left and b"/v1/fleet/push-messages" in chunk:
                        self._replies_left -= 1
                        if not self._replies_left:
                            self.is_cut.set()
                            return [each.transport.abort() for each in self._open]
                writer.write(chunk)
                await writer.drain()
        return None
