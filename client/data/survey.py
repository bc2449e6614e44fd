"""Which modalities a data folder seems to hold, going by the names in it."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from fedquilt.client.data import formats
from fedquilt.client.data.mapping import study_ids
from fedquilt.client.data.sources import GENOTYPE_SUFFIXES, OTHER_SUFFIXES, SUBJECTS, Export
from fedquilt.client.data.tables import TEXT
from fedquilt.client.images.files import (
    DICOM_SUFFIXES,
    SUFFIXES,
    Unreadable,
    array_shape,
    as_unreadable,
    by_subject,
    in_archive,
    stem_of,
)
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.extras import require_extra
from fedquilt.shared_models.study import fold
from fedquilt.shared_models.study.document import EVIDENCE_SOURCES, MOST_MODALITIES

_COMPANIONS = (".bim", ".fam")


def survey(
    folder: Path, subjects: Collection[str], withheld: Mapping[str, Collection[str]]
) -> tuple[dict[str, str], list[str], list[str]]:
    """The kind of each modality by name, the names of what cannot be read, and notes.

    `withheld` has the subjects whose files stay shut, by a modality's folded name.
    """
    kinds: dict[str, str] = {}
    unread, notes = [], []
    for path in sorted(folder.iterdir(), key=lambda path: (fold(path.name), path.name)):
        stem = path.name if path.is_dir() else stem_of(path.name, (*formats.SUFFIXES, *GENOTYPE_SUFFIXES))
        name = (stem or path.name.partition(".")[0]).strip()
        if path.name.startswith((".", "~$", "__")) or fold(name) == SUBJECTS or path.suffix in _COMPANIONS:
            continue
        shut = withheld.get(fold(name), ())
        kind = _folder_kind(path, subjects, shut) if path.is_dir() else stem and kind_of([path])
        if not kind:
            if path.is_dir():
                notes.append(
                    f"{path} is left out: it has no image or volume that is named by a subject's id."
                )
            elif fold(path.name).endswith(OTHER_SUFFIXES):
                notes.append(
                    f"{path} is left out. If it is a modality, save it as {listing(formats.SUFFIXES)}."
                )
            else:
                continue
            unread.append(name)
        elif kind == "table" == kinds.get(name) and (folder / f"{name}.csv").exists():
            notes.append(f"{path} is left out, since {name}.csv is there too.")
        elif fold(name) in (*EVIDENCE_SOURCES, *map(fold, kinds)):
            raise UserError(
                f"{path}: the name '{name}' is taken, by evidence or by another modality. Rename it."
            )
        else:
            kinds[name] = kind
    if len(kinds) > MOST_MODALITIES:
        raise UserError(f"{folder} has more modalities than a study may have ({MOST_MODALITIES}). Join some.")
    return kinds, [name for name in unread if fold(name) not in map(fold, kinds)], notes


def kind_of(paths: Sequence[Path], shut: Collection[Path] = ()) -> str:
    """The kind of a modality's file, or of some subjects' images.

    A header tells where a name cannot, but never that of a file which is to stay `shut`.
    """
    for path in sorted(paths, key=shut.__contains__):
        if path not in shut and (shape := array_shape(path)):
            if 0 not in shape:
                return "volume" if len(shape) == 3 and shape[2] not in (1, 3) else "image"
        elif path.suffix.lower() in DICOM_SUFFIXES:
            return "volume" if path not in shut and _has_frames(path) else "image"
        elif path.is_dir() or stem_of(path.name, SUFFIXES["volume"]):
            return "volume"
        elif in_archive(path) or stem_of(path.name, SUFFIXES["image"]):
            return "image"
        else:
            return "genotypes" if stem_of(path.name, GENOTYPE_SUFFIXES) else "table"
    return "image"


def mapped_kind(export: Export, name: str, withheld: Collection[str]) -> str:
    """The kind of what a mapping gives for a modality. The `withheld` subjects' files stay shut."""
    matches, keys = export.matches(name), export.keys(name)
    if not matches:
        raise UserError(
            f"There is no {export.describe(name)}, which the mapping gives for '{name}'. Mend the path."
        )
    owners = {match.path: match.slots.get("id", "") for match in matches}
    if matches[0].path.is_dir() and "id" not in matches[0].slots:
        found = (by_subject(matches[0].path, kind)[0] for kind in SUFFIXES)
        owners = {paths[0]: subject for each in found for subject, paths in each.items()}
    paths = [path / keys.array if keys.array else path for path in owners]
    ids = study_ids(np.array(list(owners.values()), TEXT), keys, "")
    return kind_of(paths, {path for path, subject in zip(paths, ids, strict=True) if subject in withheld})


def _folder_kind(folder: Path, subjects: Collection[str], withheld: Collection[str]) -> str | None:
    """The kind in whose forms the folder holds the most subjects."""
    if not os.access(folder, os.R_OK):
        return None
    found = {kind: by_subject(folder, kind)[0] for kind in SUFFIXES}
    own = [{paths[0]: id_ for id_, paths in each.items() if id_ in subjects} for each in found.values()]
    most = max(own, key=len)
    return kind_of(list(most), {path for path in most if most[path] in withheld}) if most else None


def _has_frames(path: Path) -> bool:
    require_extra("imaging")
    from fedquilt.client.images.dicom import count_frames

    try:
        with as_unreadable():
            return count_frames(path) > 1
    except Unreadable:
        return False  # `check` names it
