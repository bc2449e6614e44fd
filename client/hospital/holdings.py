"""A site's own data for one study, split as a simulation splits it, and how to tell that it has changed."""

import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedquilt.client.data.cohort import UNLABELLED, Cohort
from fedquilt.client.data.held import fingerprint, held, under_policies
from fedquilt.client.data.leniency import without_bad_patients
from fedquilt.client.data.reader import read_cohort, read_roster
from fedquilt.client.data.sources import exports_of
from fedquilt.client.hospital.settings import SiteSettings
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.networks.weights import FOLDER_VARIABLE
from fedquilt.shared_models.study import Study

MOST_READS = 3


@dataclass(frozen=True)
class Holdings:
    cohort: Cohort  # labelled subjects only, each with a split
    notes: tuple[str, ...]
    fingerprint: str
    stamp: str  # of the files, as they were read
    left_out: tuple[str, ...] = ()  # which patients a lenient reading left out, and why


def read_holdings(settings: SiteSettings, study: Study, weights: Path, lenient: bool = False) -> Holdings:
    """Files that change while they are read are read again, so that old and new are never mixed.

    `lenient` leaves out each patient who has a bad row, where that would otherwise be an error.
    """
    read = functools.partial(_read, settings, study)

    for _ in range(MOST_READS):
        stamp = stamp_of(settings.data)
        exports = exports_of(settings.data, settings.mapping(study), study.modalities)
        with local_weights(weights):
            (cohort, notes), left_out = without_bad_patients(exports, read) if lenient else (read(), ())
        if stamp == stamp_of(settings.data):
            return Holdings(cohort, notes, fingerprint({settings.name: cohort}), stamp, left_out)
    raise UserError(
        f"The files in {settings.data} keep changing. Write them elsewhere, and then move them in."
    )


def stamp_of(data: Path) -> str:
    """Changes when a file in the folder is added, removed, replaced or written. Links are followed."""
    digest, seen = hashlib.sha256(), set()
    for folder, inner, files in os.walk(data, followlinks=True):
        inner[:] = [] if (real := os.path.realpath(folder)) in seen else sorted(inner)
        seen.add(real)
        for name in sorted(files):
            with suppress(OSError):  # gone since it was listed, or a broken link
                stat = Path(folder, name).stat()
                facts = folder, name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
                digest.update(ascii(facts).encode())
    return digest.hexdigest()


def _read(
    settings: SiteSettings, study: Study, without: frozenset[str] = frozenset()
) -> tuple[Cohort, tuple[str, ...]]:
    policy, mapping = settings.policy(study), settings.mapping(study)
    roster = read_roster(settings.data, study, mapping=mapping, without=without)
    rows = np.flatnonzero(roster.labels != UNLABELLED)
    roster, allowed = under_policies(roster, study, {policy: rows})
    cohort = read_cohort(settings.data, study, roster, allowed, mapping=mapping)
    notes = cohort.notes
    if roster.sites is not None and len(named := sorted(set(roster.sites[rows]))) > 1:
        notes += (f"The subjects name several sites ({listing(named)}). All count as this site's own.",)
    return held(cohort.take(rows), study), notes


@contextmanager
def local_weights(folder: Path) -> Iterator[None]:
    """With this variable set, an encoder's weights are never downloaded."""
    if os.environ.get(FOLDER_VARIABLE):
        yield
        return
    os.environ[FOLDER_VARIABLE] = str(folder)
    try:
        yield
    finally:
        del os.environ[FOLDER_VARIABLE]
