"""A modality's folder of images or volumes as a table of features. A file that may not be used stays shut."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedquilt.client.data.cohort import TEST, Roster
from fedquilt.client.data.faults import DataError
from fedquilt.client.data.mapping import study_ids
from fedquilt.client.data.matching import UNHELD, match_ids
from fedquilt.client.data.sources import Export, Source
from fedquilt.client.data.tables import TEXT
from fedquilt.client.images.cache import FeatureCache
from fedquilt.client.images.files import FORMS, by_subject, is_empty
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.extras import require_extra
from fedquilt.shared_models.study import Modality


@dataclass(frozen=True)
class Folder:
    """The names in a modality's folder."""

    origin: Path
    kind: str
    found: dict[str, list[Path]]  # by subject id
    others: list[Path]  # in no form that is read
    site: str | None

    @property
    def ids(self) -> np.ndarray:
        return np.array(list(self.found), object)

    def locate(
        self, roster: Roster, allowed: np.ndarray
    ) -> tuple[dict[int, Path], dict[Path, str], list[str]]:
        """The allowed subjects' images by place in the roster, what is wrong with any names, and notes."""
        places, notes = match_ids(self.origin, self.ids, roster, self.site)
        paths = {}
        faults: dict[Path, str] = {}
        for place, (first, *rest) in zip(places.tolist(), self.found.values(), strict=True):
            if place >= 0 and allowed[place] and not is_empty(first):
                paths[place] = first
                faults |= dict.fromkeys(rest, f"is for the same subject as {first.name}")
        subjects, lacking = set(roster.ids), set(roster.ids[allowed]) - self.found.keys()
        strays = []
        for path in self.others:
            names = _possible_ids(path)
            if names & lacking:
                faults[path] = f"is not {FORMS[self.kind]}"
            elif not names & subjects:
                strays.append(path.name)
        if strays:
            notes.append(f"{self.origin}: not {FORMS[self.kind]}, so left out: {listing(strays)}.")
        if not paths:
            notes.append(f"{self.origin} has no {self.kind} of {UNHELD}")
        return paths, faults, notes

    def owners(self, paths: Collection[Path]) -> set[str]:
        """The ids that any of these files may be for."""
        named = {subject for subject, own in self.found.items() if any(path in paths for path in own)}
        return named.union(*(_possible_ids(path) for path in self.others if path in paths))


def _possible_ids(path: Path) -> set[str]:
    return {path.name, path.stem, Path(path.stem).stem}


def open_folders(export: Export, name: str, skipped: Collection[str] = ()) -> list[Folder]:
    """What each site's paths hold. A path with `{id}` is one subject's, and any other is a folder of them."""
    export.require_folder(name)
    keys, kind, matches = export.keys(name), export.kind(name), export.matches(name, skipped)
    folders = []
    for site in dict.fromkeys(export.site_of(name, match) for match in matches):
        own = [match for match in matches if export.site_of(name, match) == site]
        entries, others = [], []
        for match in own:
            if "id" not in match.slots and match.path.is_file():
                raise UserError(
                    f"{match.path} is a file, where '{name}' needs a folder of {kind}s. Name the folder, "
                    "or put {id} in the path where the subject's id stands."
                )
            named, rest = (
                ({match.slots["id"]: [match.path]}, [])
                if "id" in match.slots
                else by_subject(match.path, kind)
            )
            entries += [(subject, path) for subject, paths in named.items() for path in paths]
            others += rest
        ids = study_ids(np.array([subject for subject, _ in entries], TEXT), keys, export.prefix(site))
        found: dict[str, list[Path]] = {}
        for subject, (_, path) in zip(ids, entries, strict=True):
            found.setdefault(subject, []).append(path / keys.array if keys.array else path)
        origin = Path(os.path.commonpath([match.path for match in own]))
        folders.append(Folder(origin, kind, found, others, site))
    return folders


@dataclass
class FolderReader:
    """Reads a source's folders one after another, and gathers the faults of all, to be named at once."""

    source: Source
    roster: Roster
    encode: bool = True  # False decodes and checks each image, and gives zeros for its features
    training: bool = False  # whether to make the second view that `training_noise` asks for
    noised: dict[str, np.ndarray] = field(default_factory=dict)
    paths: dict[str, np.ndarray] = field(default_factory=dict)
    _faults: dict[Path, str] = field(default_factory=dict)
    _folders: list[Folder] = field(default_factory=list)

    def read(
        self,
        name: str,
        folders: Sequence[tuple[Folder, np.ndarray]],
        modality: Modality,
        noise: np.ndarray | None = None,
    ) -> tuple[np.ndarray, list[str]]:
        """The modality's [subjects, features], and notes.

        Each folder comes with the subjects that may use it. `noise` is each subject's level α.
        """
        require_extra("imaging")
        from fedquilt.client.images.features import Wanted, faults_of, fill_digests, fill_features

        paths: dict[int, Path] = {}
        notes = []
        for folder, allowed in folders:
            self._folders.append(folder)
            found, faults, remarks = folder.locate(self.roster, allowed)
            twice = {
                found[at]: f"is for the same subject as {paths[at]}" for at in found.keys() & paths.keys()
            }
            self._faults |= faults | twice
            paths |= found
            notes += remarks
        self.paths[name] = np.array([paths.get(place) for place in range(len(self.roster))], object)
        values = np.full((len(self.roster), modality.width), np.nan)
        if self._faults or not (self.encode and paths):
            self._faults |= faults_of(list(paths.values()), modality)
            values[list(paths)] = 0
            return values, notes
        levels = np.zeros(len(values)) if noise is None else noise
        wanted = [Wanted(path, (levels[place],), values[place]) for place, path in paths.items()]
        if not modality.frozen:
            self._faults |= fill_digests(wanted, modality)
            return values, notes
        if self.training and modality.training_noise:
            second = self.noised[name] = np.full_like(values, np.nan)
            wanted += [
                Wanted(path, (levels[place], modality.training_noise), second[place])
                for place, path in paths.items()
                if self.roster.splits[place] != TEST
            ]
        assert isinstance(self.source, Path)
        origins = [folder.origin for folder, _ in folders]
        self._faults |= fill_features(wanted, modality, FeatureCache(self.source, *origins))
        return values, notes

    def require_sound(self) -> None:
        if self._faults:
            lines = [f"{path} {problem}." for path, problem in sorted(self._faults.items())]
            count = f"{len(lines):,} {'image' if len(lines) == 1 else 'images'}"
            advice = (
                "Export each again, within the limits, or remove it so that its subject lacks the modality:"
            )
            owners = set(self.roster.ids) & set().union(
                *(each.owners(self._faults) for each in self._folders)
            )
            raise DataError("\n  ".join([f"{count} cannot be used. {advice}", *lines]), owners)
