"""Notes on what a mapping names and the data lacks, where the rest can be read without it."""

from collections.abc import Iterator

import numpy as np

from fedquilt.client.data.cohort import Roster
from fedquilt.client.data.mapping import read_lists
from fedquilt.client.data.matching import match_ids
from fedquilt.client.data.paths import find
from fedquilt.client.data.sources import SUBJECTS, Export
from fedquilt.shared_models.errors import listing


def omissions(export: Export, roster: Roster) -> Iterator[str]:
    for name in SUBJECTS, *export.modalities:
        yield from _absent_files(export, name)
    yield from _unknown_in_lists(export, roster)


def _absent_files(export: Export, name: str) -> Iterator[str]:
    """Where all of the files are absent, the reader says so."""
    files, suffixes = export.keys(name).file, export.suffixes(name)
    if len(files) > 1:
        roots = export.roots(export.site)
        absent = [f"'{file}'" for file in files if not any(find(root, file, suffixes) for root in roots)]
        if 0 < len(absent) < len(files):
            at_site = f" at {export.site}" if export.site else ""
            yield f"Of the files for {name}{at_site}, these are not there: {listing(absent)}. Mend them."


def _unknown_in_lists(export: Export, roster: Roster) -> Iterator[str]:
    """A listed id that is no subject's is a split or a refusal that is not applied."""
    keys = export.keys(SUBJECTS)
    for file in filter(None, (rule.lists for rule in keys.columns.values())):
        for site in dict.fromkeys(export.site_of(SUBJECTS, match) for match in export.matches(SUBJECTS)):
            path = export.beside(site, file)
            ids = np.array(list(read_lists(path, keys, export.prefix(site))), object)
            yield from match_ids(path, ids, roster, None)[1]
