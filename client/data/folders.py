"""A modality's folder of images or volumes as a table of features. A file that may not be used stays shut."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedquilt.client.data.cohort import TEST, Roster
from fedquilt.client.data.matching import match_ids
from fedquilt.client.data.sources import Source
from fedquilt.client.images.cache import FeatureCache
from fedquilt.client.images.extra import require_imaging
from fedquilt.client.images.files import FORMS, by_subject, visible
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import Modality, fold


@dataclass(frozen=True)
class Folder:
    """The names in a modality's folder."""

    origin: Path
    kind: str
    found: dict[str, list[Path]]  # by subject id
    others: list[Path]  # in no form that is read

    @property
    def ids(self) -> np.ndarray:
        return np.array(list(self.found), object)

    def locate(
        self, roster: Roster, allowed: np.ndarray
    ) -> tuple[dict[int, Path], dict[Path, str], list[str]]:
        """The allowed subjects' images by place in the roster, what is wrong with any names, and notes."""
        places, notes = match_ids(self.origin, self.ids, roster)
        paths = {}
        faults: dict[Path, str] = {}
        for place, (first, *rest) in zip(places.tolist(), self.found.values(), strict=True):
            if place >= 0 and allowed[place]:
                paths[place] = first
                faults |= dict.fromkeys(rest, f"is for the same subject as {first.name}")
        subjects, lacking = set(roster.ids), set(roster.ids[allowed]) - self.found.keys()
        strays = []
        for path in self.others:
            names = {path.name, path.stem, Path(path.stem).stem}
            if names & lacking:
                faults[path] = f"is not {FORMS[self.kind]}"
            elif not names & subjects:
                strays.append(path.name)
        if strays:
            notes.append(f"{self.origin}: not {FORMS[self.kind]}, so left out: {listing(strays)}.")
        if not paths:
            notes.append(f"{self.origin} has no {self.kind} of the subjects that may use it.")
        return paths, faults, notes


def open_folder(source: Source, name: str, modality: Modality) -> Folder | None:
    """The modality's folder, in any case of letters, or None where the source has none."""
    if not isinstance(source, Path):
        if fold(name) in (fold(str(key)) for key in source):
            raise UserError(
                f"'{name}' is of kind {modality.kind}. Give a data folder in place of DataFrames."
            )
        return None
    path = source / (modality.folder or name)
    if not (path.exists() or path.is_symlink()):
        beside = visible(path.parent) if path.parent.is_dir() else []
        alike = [each for each in beside if fold(each.name) == fold(path.name)]
        if len(alike) > 1:
            raise UserError(f"{path.parent} holds {listing(each.name for each in alike)}. Keep one.")
        if not alike:
            return None
        path = alike[0]
    return Folder(path, modality.kind, *by_subject(path, modality.kind))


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

    def read(
        self,
        name: str,
        folder: Folder,
        modality: Modality,
        allowed: np.ndarray,
        noise: np.ndarray | None = None,
    ) -> tuple[np.ndarray, list[str]]:
        """The modality's [subjects, features], and notes. `noise` is each subject's level α."""
        require_imaging()
        from fedquilt.client.images.features import Wanted, faults_of, fill_digests, fill_features

        paths, faults, notes = folder.locate(self.roster, allowed)
        self._faults |= faults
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
        self._faults |= fill_features(wanted, modality, FeatureCache(self.source, folder.origin))
        return values, notes

    def require_sound(self) -> None:
        if self._faults:
            lines = [f"{path} {problem}." for path, problem in sorted(self._faults.items())]
            count = f"{len(lines):,} {'image' if len(lines) == 1 else 'images'}"
            advice = (
                "Export each again, within the limits, or remove it so that its subject lacks the modality:"
            )
            raise UserError("\n  ".join([f"{count} cannot be used. {advice}", *lines]))
