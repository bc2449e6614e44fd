"""What the coordinator can see of its sites without training: `server status`, and who is in a study."""

import time
from collections.abc import Callable, Sequence

import pandas as pd

from fedquilt.deployment import keys
from fedquilt.deployment.control import Control, NotRunning, Status
from fedquilt.deployment.presence import AWAITED, OFFLINE
from fedquilt.deployment.server_home import ServerHome
from fedquilt.deployment.versions import VERSION
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import Study


def status_table(home: ServerHome) -> tuple[bool, pd.DataFrame]:
    """Whether the coordinator is running, and a row per site that was ever enrolled."""
    try:
        with Control(home.path) as control:
            live = control.status().sites
    except NotRunning:
        live = None
    rows = []
    for name, enrolment in home.sites().items():
        site = (live or {}).get(name)
        state = ("working" if site.working and site.state != OFFLINE else site.state) if site else OFFLINE
        heard = None if site is None or site.silence is None else f"{site.silence:.0f} s ago"
        shown = f"revoked on {enrolment.revoked}" if enrolment.revoked else state
        rows.append((name, shown, site and site.version, heard, keys.fingerprint(enrolment.public_key)))
    return live is not None, pd.DataFrame(
        rows, columns=["site", "state", "version", "last heard", "fingerprint"]
    )


def members(home: ServerHome, study: Study, chosen: Sequence[str] | None) -> Callable[[], list[str]]:
    """The sites of a run: those chosen, or else all that are enrolled at the moment of asking."""
    for site in chosen or ():
        home.require_enrolled(site, "--sites: ")
    # A slip in a name would leave a site without its own budget or role.
    for site in study.sites.keys() - home.sites().keys():
        home.require_enrolled(site, "The study's 'sites': ")
    if not (home.enrolled() if chosen is None else chosen):
        raise UserError(
            f"There is no site to ask. Enrol one with: fedquilt server enrol {home.path} request.yaml"
        )
    return lambda: sorted(home.enrolled() if chosen is None else set(chosen))


def settled_status(home: ServerHome, control: Control, sites: Sequence[str]) -> Status:
    """Just after the coordinator starts, this waits for the sites to dial in again."""
    while True:
        try:
            status = control.status()
        except NotRunning:
            raise UserError(
                f"The coordinator is not running. Run: fedquilt server start {home.path}"
            ) from None
        if status.version != VERSION:
            raise UserError(f"`server start` runs FedQuilt {status.version}, not {VERSION}. Restart it.")
        if all(each.state != AWAITED for name, each in status.sites.items() if name in sites):
            return status
        time.sleep(0.2)
