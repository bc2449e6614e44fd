"""`fedquilt site`: a hospital's commands."""

import sys
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedquilt.options import Fingerprint, StudyFile, group, log_to_stderr, parse_names
from fedquilt.shared_models.errors import UserError

if TYPE_CHECKING:
    from fedquilt.client.hospital.home import SiteHome
    from fedquilt.deployment.enrolment import EnrolmentRequest, Invite

app = group("Take part from a hospital's own machine. The site decides what it answers.")

Home = Annotated[Path, typer.Argument(help="The site's folder, for its key, policy, ledger and log.")]
StudyName = Annotated[str, typer.Argument(help="The study's name, or its file.")]
APPROVED_DAYS = 90
SHORT = 12  # digits of a hash in a table


@app.command()
def init(
    home: Home,
    name: Annotated[str, typer.Option(help="The site's name, as studies know it.")],
    data: Annotated[Path, typer.Option(help="The folder of the site's data.")],
    invite: Annotated[Path, typer.Option(help="The coordinator's invite.yaml.")],
    fingerprint: Fingerprint = None,
    modalities: Annotated[str | None, typer.Option(metavar="A,B", help="Allow only these.")] = None,
    proxy: Annotated[str | None, typer.Option(metavar="URL", help="The hospital's HTTPS proxy.")] = None,
    proxy_authority: Annotated[Path | None, typer.Option(help="Its authority, if it opens TLS.")] = None,
) -> None:
    """Make the site's key, policy, ledger and request to be enrolled."""
    from fedquilt.client.hospital.home import SETTINGS
    from fedquilt.client.hospital.settings import SiteSettings
    from fedquilt.deployment.site_keys import create_site, trust_for

    settings = SiteSettings.of(
        "site init",
        name=name,
        data=data.resolve(),
        modalities=parse_names(modalities),
        proxy=proxy,
        proxy_authority=proxy_authority and proxy_authority.resolve(),
    )
    invited = _invite(invite, fingerprint)
    trust_for(settings, invited)
    _introduce(home, create_site(home, settings, invited))
    print(f"The site's policy is {home / SETTINGS}. Once it is enrolled: fedquilt site check {home}")


@app.command()
def renew(
    home: Home,
    invite: Annotated[Path | None, typer.Option(help="A new invite, if the coordinator sent one.")] = None,
    fingerprint: Fingerprint = None,
) -> None:
    """Replace the site's key, and keep its ledger, approvals and log. It must then be enrolled again."""
    from fedquilt.deployment.enrolment import INVITE
    from fedquilt.deployment.site_keys import renew_key

    _introduce(home, renew_key(_open(home), _invite(invite or home / INVITE, fingerprint)))


@app.command()
def approve(
    home: Home,
    study: StudyFile,
    runs: Annotated[int, typer.Option(min=1, max=10**6, help="How many runs to allow.")] = 3,
    until: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help=f"The last day.  [default: in {APPROVED_DAYS} days]"),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    allow_non_private: Annotated[
        bool, typer.Option("--allow-non-private", help="Consent to a study without differential privacy.")
    ] = False,
) -> None:
    """Show what a study would take from this site, and approve it."""
    from fedquilt.deployment import approving
    from fedquilt.shared_models.study import load_study

    opened, loaded = _open(home), load_study(study)
    last_day = until.date() if until else date.today() + timedelta(days=APPROVED_DAYS)
    proposal = approving.propose(opened, loaded, runs, last_day)
    print(proposal.words)
    if loaded.privacy is None and not allow_non_private:
        raise UserError(
            "Nothing was approved. Without privacy, weights and scores can reveal patients. "
            "To consent to that, add --allow-non-private."
        )
    if opened.approvals.find(loaded.name):
        print("This replaces the earlier approval of a study of this name.")
    if not (yes or typer.confirm("Approve?")):
        print("Nothing was approved.")
        raise typer.Exit(1)
    approving.approve(opened, proposal)
    print(f"Approved. If the site is not running yet: fedquilt site start {home}")


@app.command()
def revoke(home: Home, study: StudyName) -> None:
    """Take back an approval. A run in progress is refused from its next round."""
    from fedquilt.deployment import approving

    name = _name_of(study)
    approving.revoke(_open(home), name)
    print(f"{name} is no longer approved.")


@app.command()
def check(home: Home) -> None:
    """Test the name, proxy, TLS, enrolment and approved studies' data."""
    from fedquilt.deployment.approving import usable_holdings
    from fedquilt.deployment.dialling import Failed, dial
    from fedquilt.deployment.folders import require_private

    opened, faults = _open(home), []
    require_private(home)
    print(
        f"ok  records: {len(opened.ledger.runs())} runs in the ledger, and {opened.audit.path.name} is sound"
    )
    try:
        for step in dial(opened):
            print(f"ok  {step.name}: {step.detail}")
    except Failed as fault:
        faults.append(fault)
    for approval in opened.approvals.all():
        try:
            holdings = usable_holdings(opened, approval.study)
        except UserError as error:
            faults.append(Failed(f"data for {approval.study.name}", str(error)))
            continue
        found = f"{len(holdings.cohort):,} subjects, fingerprint {holdings.fingerprint[:SHORT]}"
        print(f"ok  data for {approval.study.name}: {found}", *holdings.notes, sep="\n    Note: ")
    if faults:
        sys.stdout.flush()
        raise UserError("\n".join(map(str, faults)))


@app.command()
def start(home: Home) -> None:
    """Dial the coordinator, and answer approved studies until stopped."""
    from fedquilt.deployment.node import start_site

    log_to_stderr()
    start_site(_open(home))


@app.command()
def budget(home: Home) -> None:
    """Show the privacy that was spent, what is left, and the approvals."""
    from fedquilt.deployment.approving import approvals_table, runs_table
    from fedquilt.reports.terminal import print_table

    opened = _open(home)
    settings, spent = opened.settings(), opened.ledger.spent()
    print_table("Runs", runs_table(opened))
    print_table("Approvals", approvals_table(opened))
    for name, used, cap in (
        ("Epsilon", spent.epsilon, settings.epsilon_cap),
        ("Delta", spent.delta, settings.delta_cap),
    ):
        print(f"{name}: {used:g} of {cap:g} is spent, and {max(cap - used, 0):g} is left.")
    if spent.unbounded:
        print("This site has joined a study without privacy, so its patients' total is unbounded.")


@app.command()
def log(
    home: Home,
    last: Annotated[int, typer.Option(min=0, help="How many of the newest entries. 0 is all.")] = 0,
    out: Annotated[Path | None, typer.Option(help="Write every field to a new CSV file.")] = None,
) -> None:
    """Show each request, refusal and release. Each release has a fingerprint of the data that was used."""
    from fedquilt.deployment.approving import log_table
    from fedquilt.shared_models.csv_files import write_table

    table = log_table(_open(home), last)
    if out is not None:
        if out.exists():
            raise UserError(f"{out} exists. Give another --out.")
        write_table(table, out)
        print(f"Wrote {out}, with {len(table):,} entries.")
        return
    for entry in table.to_dict("records"):
        known = {"run": entry["run"][:8], "round": entry["round"], "bytes": entry["bytes"]}
        words = [
            f"{key}={value}" for key, value in (known | {"data": entry["data"][:SHORT]}).items() if value
        ]
        parts = [
            entry["at"],
            f"{entry['event']:10}",
            entry["study"],
            entry["question"],
            *words,
            entry["detail"],
        ]
        print(*filter(None, parts))


@app.command()
def compare(
    home: Home,
    study: StudyName,
    model: Annotated[
        Path | None, typer.Option(help="One of the site's models.  [default: the newest]")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many times to train alone.")] = 3,
) -> None:
    """Set the federated model beside one trained here alone. Nothing is sent, and no budget is spent."""
    from fedquilt.reports.progress import Progress
    from fedquilt.reports.terminal import print_table

    opened, name = _open(home), _name_of(study)

    from fedquilt.simulations.experiments.hospital import compare_at_site

    with Progress(shown=True) as progress:
        result = compare_at_site(opened, name, model, seeds, progress)
    print_table(result.printed.caption, result.printed.cells)
    print(result.verdict)
    print(f"The result is in {result.folder}. It is exact, so no privacy guarantee covers sharing it.")


def _name_of(study: str) -> str:
    from fedquilt.shared_models.study import load_study

    return load_study(study).name if Path(study).is_file() else study


def _open(home: Path) -> "SiteHome":
    from fedquilt.client.hospital.home import SiteHome

    SiteHome(home).settings()
    return SiteHome(home)


def _invite(path: Path, fingerprint: str | None) -> "Invite":
    from fedquilt.deployment.enrolment import Invite
    from fedquilt.deployment.keys import require_fingerprint

    invite = Invite.load(path)
    require_fingerprint(invite.authority, fingerprint, path)
    return invite


def _introduce(home: Path, request: "EnrolmentRequest") -> None:
    from fedquilt.deployment.enrolment import REQUEST
    from fedquilt.deployment.keys import fingerprint

    print(f"The coordinator's fingerprint: {request.coordinator}")
    print(f"This site's fingerprint: {fingerprint(request.public_key)}")
    print(f"Send {home / REQUEST} to the coordinator, and compare both fingerprints by another way.")
