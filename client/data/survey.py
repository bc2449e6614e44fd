"""Which modalities a data folder seems to hold, going by the names in it."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from fedquilt.client.data import formats
from fedquilt.client.data.sources import GENOTYPE_SUFFIXES, OTHER_SUFFIXES, SUBJECTS
from fedquilt.client.extras import require_extra
from fedquilt.client.images.files import (
    DICOM_SUFFIXES,
    SUFFIXES,
    Unreadable,
    array_shape,
    as_unreadable,
    by_subject,
    stem_of,
)
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import fold
from fedquilt.shared_models.study.document import EVIDENCE_SOURCES, MOST_MODALITIES

_COMPANIONS = (".bim", ".fam")


def survey(folder: Path, subjects: Collection[str]) -> tuple[dict[str, str], list[str], list[str]]:
    """The kind of each modality by name, the names of what cannot be read, and notes."""
    kinds: dict[str, str] = {}
    unread, notes = [], []
    for path in sorted(folder.iterdir(), key=lambda path: (fold(path.name), path.name)):
        stem = path.name if path.is_dir() else stem_of(path.name, (*formats.SUFFIXES, *GENOTYPE_SUFFIXES))
        name = (stem or path.name.partition(".")[0]).strip()
        if path.name.startswith((".", "~$", "__")) or fold(name) == SUBJECTS or path.suffix in _COMPANIONS:
            continue
        kind = _folder_kind(path, subjects) if path.is_dir() else stem and kind_of([path])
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


def kind_of(paths: Sequence[Path]) -> str:
    """The kind of a modality's file, or of some subjects' images. A header tells where a name cannot."""
    for path in paths:
        if shape := array_shape(path):
            if 0 not in shape:
                return "volume" if len(shape) == 3 and shape[2] not in (1, 3) else "image"
        elif path.suffix.lower() in DICOM_SUFFIXES:
            return "volume" if _has_frames(path) else "image"
        elif path.is_dir() or stem_of(path.name, SUFFIXES["volume"]):
            return "volume"
        elif stem_of(path.name, SUFFIXES["image"]):
            return "image"
        else:
            return "genotypes" if stem_of(path.name, GENOTYPE_SUFFIXES) else "table"
    return "image"


def _folder_kind(folder: Path, subjects: Collection[str]) -> str | None:
    """The kind in whose forms the folder holds the most subjects."""
    if not os.access(folder, os.R_OK):
        return None
    found = {kind: by_subject(folder, kind)[0] for kind in SUFFIXES}
    own = {kind: [paths[0] for id_, paths in each.items() if id_ in subjects] for kind, each in found.items()}
    most = max(own.values(), key=len)
    return kind_of(most) if most else None


def _has_frames(path: Path) -> bool:
    require_extra("imaging")
    from fedquilt.client.images.dicom import count_frames

    try:
        with as_unreadable():
            return count_frames(path) > 1
    except Unreadable:
        return False  # `check` names it
