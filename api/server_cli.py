"""`fedquilt server`: the coordinator's commands."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedquilt.options import (
    Fingerprint,
    Sets,
    StudyFile,
    as_typed,
    group,
    log_to_stderr,
    parse_names,
    parse_sets,
)

app = group("Coordinate sites on their own machines. The coordinator holds no data.")

Home = Annotated[Path, typer.Argument(help="The coordinator's folder.")]
Sites = Annotated[str | None, typer.Option(metavar="A,B", help="The sites to ask.  [default: all enrolled]")]


@app.command()
def init(
    home: Home,
    host: Annotated[str, typer.Option(help="The name or address that sites will dial.")],
    port: Annotated[int, typer.Option(help="The one port that they dial.")] = 8443,
) -> None:
    """Make the coordinator's authority, and an invite for the sites."""
    from fedquilt.deployment.enrolment import INVITE
    from fedquilt.deployment.keys import fingerprint
    from fedquilt.deployment.server_home import ServerHome

    invite = ServerHome.create(home, host, port).invite()
    print(f"The coordinator's fingerprint: {fingerprint(invite.authority)}")
    print(f"Send {home / INVITE} to each site, and tell it the fingerprint by another way.")
    print(f"Next: fedquilt server start {home}")


@app.command()
def enrol(
    home: Home,
    request: Annotated[Path, typer.Argument(help="The request.yaml that a site sent.")],
    fingerprint: Fingerprint = None,
) -> None:
    """Let a site connect. This applies at once to a running coordinator."""
    from fedquilt.deployment import keys
    from fedquilt.deployment.server_home import ServerHome

    site = ServerHome.open(home).enrol(request, fingerprint)
    print(f"Enrolled {site.name}. Its fingerprint: {keys.fingerprint(site.public_key)}")
    if fingerprint is None:
        print("Compare it with the one that the site sees, and revoke the site if they differ.")


@app.command()
def revoke(home: Home, site: Annotated[str, typer.Argument(help="The site's name.")]) -> None:
    """Shut a site out. This applies at once to a running coordinator."""
    from fedquilt.deployment.server_home import ServerHome

    ServerHome.open(home).revoke(site)
    print(f"Revoked {site}.")


@app.command()
def start(home: Home) -> None:
    """Serve the sites until stopped."""
    from fedquilt.deployment.server_home import ServerHome
    from fedquilt.deployment.serving import serve

    log_to_stderr()
    serve(ServerHome.open(home))


@app.command()
def status(home: Home) -> None:
    """Show each site's state and version."""
    from fedquilt.deployment.keys import fingerprint
    from fedquilt.deployment.server_home import AUTHORITY, CERTIFICATE, ServerHome
    from fedquilt.deployment.status import status_table
    from fedquilt.reports.terminal import print_table

    opened = ServerHome.open(home)
    (running, table), invite = status_table(opened), opened.invite()
    print_table("Sites", table)
    print(f"The coordinator at {invite.address} is {'running' if running else 'NOT running'}.")
    print(f"Its fingerprint: {fingerprint(invite.authority)}")
    certificate, authority = opened.expiry(CERTIFICATE), opened.expiry(AUTHORITY)
    print(
        f"Its certificate, which each start renews, ends on {certificate}, and its authority on {authority}."
    )


@app.command()
def check(home: Home, study: StudyFile, sites: Sites = None, sets: Sets = None) -> None:
    """Ask each site whether it would take part. Trains nothing, and exits with 1 unless all would."""
    from fedquilt.deployment.readiness import check_sites
    from fedquilt.deployment.server_home import ServerHome
    from fedquilt.reports.progress import Progress
    from fedquilt.reports.terminal import print_table
    from fedquilt.shared_models.study import load_study

    loaded = load_study(study, parse_sets(sets))
    table = check_sites(ServerHome.open(home), loaded, parse_names(sites), Progress(True))
    print_table(f"Readiness for {loaded.name}", table)
    if (table["ready"] != "yes").any():
        raise typer.Exit(1)
    chosen = "" if sites is None else f" --sites {shlex.quote(sites)}"
    print(f"Every site is ready. Next: fedquilt server run {home} {as_typed(study, sets)}{chosen} --out RUN")


@app.command()
def run(
    home: Home,
    study: StudyFile,
    out: Annotated[Path, typer.Option(help="The run's folder.")],
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in the folder.")] = False,
    sites: Sites = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**32 - 1, help="Of weights and batches, and never of noise.")
    ] = None,
    sets: Sets = None,
) -> None:
    """Train a study across the sites, and hand each the final model."""
    from fedquilt.deployment.run import run_study
    from fedquilt.deployment.server_home import ServerHome
    from fedquilt.reports.progress import Progress
    from fedquilt.reports.terminal import print_run
    from fedquilt.shared_models.study import load_study

    opened, loaded = ServerHome.open(home), load_study(study, parse_sets(sets))
    with Progress(True) as progress:
        result = run_study(opened, loaded, out, progress, chosen=parse_names(sites), seed=seed, resume=resume)
    print_run(result.model, result.metrics, out)


@app.command()
def evaluate(
    home: Home,
    model: Annotated[Path, typer.Argument(help="A run's model folder.")],
    out: Annotated[Path, typer.Option(help="A new folder for the results.")],
    sites: Sites = None,
    sets: Sets = None,
) -> None:
    """Score a model at the sites that approve its study. It trains nothing, and counts as a run there."""
    from fedquilt.deployment.evaluation import evaluate_model
    from fedquilt.deployment.server_home import ServerHome
    from fedquilt.reports.evaluation import print_evaluation
    from fedquilt.reports.progress import Progress
    from fedquilt.shared_models.saved_model import Model

    opened, loaded = ServerHome.open(home), Model.load(model)
    with Progress(True) as progress:
        found = evaluate_model(
            opened, loaded, out, progress, chosen=parse_names(sites), settings=parse_sets(sets)
        )
    print_evaluation(found, out)
