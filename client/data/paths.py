"""Finding the files that a path names, in any case of letters, where it may hold `*`, `{site}` and `{id}`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fedquilt.client.images.files import stem_of, visible
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import fold

_SLOT = re.compile(r"(\*|\{site\}|\{id\})")


@dataclass(frozen=True)
class Match:
    path: Path
    slots: Mapping[str, str]  # what stands in place of `{site}` and `{id}`


def find(start: Match, template: str, suffixes: Sequence[str] = ()) -> list[Match]:
    """All that the template names. A name without slots that is not there may have another of `suffixes`."""
    found, segments = [start], PurePosixPath(template).parts
    for depth, segment in enumerate(segments, 1):
        others = suffixes if depth == len(segments) else ()
        found = [each for above in found if above.path.is_dir() for each in _within(above, segment, others)]
    return found


def _within(above: Match, segment: str, suffixes: Sequence[str]) -> list[Match]:
    pieces = _SLOT.split(segment)
    if all(slot.strip("{}") in above.slots for slot in pieces[1::2]):
        name = _SLOT.sub(lambda slot: above.slots[slot[0].strip("{}")], segment)
        return [Match(path, above.slots) for path in named(above.path, name, suffixes)]
    pattern, seen = "", set()
    for index, piece in enumerate(pieces):
        slot = piece.strip("{}")
        if not index % 2 or slot in above.slots:
            pattern += re.escape(above.slots[slot] if index % 2 else piece)
        elif slot == "*":
            pattern += ".*"
        else:
            pattern += f"(?P={slot})" if slot in seen else f"(?P<{slot}>.+?)"
            seen.add(slot)
    matches = ((path, re.fullmatch(pattern, path.name, re.IGNORECASE)) for path in visible(above.path))
    return [
        Match(path, {**above.slots, **match.groupdict()})
        for path, match in matches
        if match and not path.name.startswith("~$")  # a spreadsheet's lock on an open file
    ]


def named(folder: Path, name: str, suffixes: Sequence[str]) -> list[Path]:
    """The entry of exactly that name, or else the one in another case or with another of `suffixes`."""
    if name in (".", "..") or "/" in name or "\\" in name:
        return []
    if (folder / name).exists() or (folder / name).is_symlink():
        return [folder / name]
    stem = stem_of(name, suffixes)
    names = {fold(name), *(fold(stem + suffix) for suffix in suffixes if stem)}
    found = [path for path in visible(folder) if fold(path.name) in names]
    if len(found) > 1:
        raise UserError(f"{folder} holds {listing(path.name for path in found)}. Keep one.")
    return found
