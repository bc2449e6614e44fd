"""`site start`: dial the coordinator, answer it, and dial again when the connection fails."""

import logging
import os
import random
import time

from fedquilt.client.app import client_app
from fedquilt.client.hospital.guarded import GuardedSite
from fedquilt.client.hospital.home import SiteHome
from fedquilt.client.hospital.settings import MEGABYTE
from fedquilt.deployment.dialling import Failed, dial, route_of
from fedquilt.deployment.flower.supernode import Worker, run_supernode
from fedquilt.deployment.folders import alone, require_private
from fedquilt.shared_models.errors import UserError

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 5.0
_log = logging.getLogger(__name__)


def start_site(home: SiteHome) -> None:
    """Until SIGINT or SIGTERM, or a fault that somebody must mend."""
    settings = home.settings()
    require_private(home.path)
    os.umask(0o077)
    with alone(home.path, f"The site in {home.path} is running already."):
        site, approved = GuardedSite(home), [each.study.name for each in home.approvals.all()]
        home.audit.entries(last=1)
        _log.info("%s has approved: %s.", site.name, ", ".join(approved) or "nothing yet")

        def most_bytes() -> int:
            """While `site.yaml` has a mistake, the last bound holds, and the site answers nothing."""
            nonlocal settings
            try:
                settings = home.settings()
            except UserError as error:
                _log.error("%s", error)
            return settings.bounds.message_mb * MEGABYTE

        keep_answering(home, Worker(client_app(site), most_bytes, site.record_refusal))


def keep_answering(home: SiteHome, worker: Worker) -> None:
    while True:
        _await_coordinator(home)
        run_supernode(route_of(home), worker)
        time.sleep(FIRST_PAUSE)


def _await_coordinator(home: SiteHome) -> None:
    pause, said = FIRST_PAUSE, ""
    while True:
        try:
            steps = list(dial(home))
        except Failed as fault:
            if fault.lasting:
                raise
            if fault.step == "version":  # it connects all the same, so that the coordinator can name it
                _log.warning("%s", fault)
                return
            if fault.step != said:
                _log.warning("%s Trying again until it works.", fault)
            said = fault.step
        else:
            _log.info("Connected: %s.", steps[1].detail)
            return
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(2 * pause, LONGEST_PAUSE)
