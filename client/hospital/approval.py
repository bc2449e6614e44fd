"""What a site has agreed to: its own copy of a study, for a number of runs and until a date."""

import functools
import hashlib
import json
import uuid
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from fedquilt.shared_models.errors import Refusal, UserError, listing
from fedquilt.shared_models.storage import PRIVATE_FOLDER, read_json, write_json
from fedquilt.shared_models.study import Protocol, Study, parse_study, resolved

FORMAT = 1
SOURCE = ("data", "mapping", "simulation")
MAY_VARY = {"description", "training", "federation", "sites"}  # of `sites`, the site's own terms may not


@dataclass(frozen=True)
class Approval:
    study: Study  # with none of `SOURCE`
    runs: int
    until: date  # the last day, by the site's own clock
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @functools.cached_property
    def _protocol(self) -> Protocol:
        return Protocol.model_validate_json(self.study.protocol_json())

    @property
    def days_left(self) -> int:
        return (self.until - date.today()).days + 1

    def require_covers(self, protocol: Protocol, site: str) -> None:
        approved, asked = _fixed_parts(self._protocol, site), _fixed_parts(protocol, site)
        if edited := [key for key in approved if approved[key] != asked[key]]:
            hint = f" (it approved calibration.method: {self.study.calibration.method})"
            raise Refusal(
                f"the study differs from the one that it approved, in: {listing(edited)}"
                + hint * (edited == ["calibration"])
            )
        if self.days_left <= 0:
            raise Refusal(f"its approval ended on {self.until}")


def _fixed_parts(protocol: Protocol, site: str) -> dict[str, str]:
    """As text, since the order of classes, modalities and columns matters."""
    # Under privacy, calibration decides who is a validation patient, and so what each patient bears.
    parts = protocol.model_dump(
        mode="json", exclude=MAY_VARY | (set() if protocol.privacy else {"calibration"})
    )
    parts[f"sites.{site}"] = protocol.terms(site).model_dump(mode="json")
    return {key: json.dumps(part) for key, part in parts.items()}


def own_copy(study: Study) -> Study:
    """The study without its source, since where and how a site's files lie is for the site to say."""
    return parse_study({key: part for key, part in resolved(study).items() if key not in SOURCE})


@dataclass(frozen=True)
class Approvals:
    """One per study's name. They are read at each request, so a change applies to a running site."""

    folder: Path

    def add(self, approval: Approval) -> None:
        self.folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
        content = {"format": FORMAT, "id": approval.id, "runs": approval.runs, "until": str(approval.until)}
        write_json(
            self._path(approval.study.name), content | {"study": resolved(approval.study)}, private=True
        )

    def remove(self, study: str) -> bool:
        """Whether there was one."""
        found = self._path(study).is_file()
        self._path(study).unlink(missing_ok=True)
        return found

    def find(self, study: str) -> Approval | None:
        path = self._path(study)
        return _load(path, path.read_bytes()) if path.is_file() else None

    def all(self) -> list[Approval]:
        found = (_load(path, path.read_bytes()) for path in self.folder.glob("*.json"))
        return sorted(found, key=lambda approval: approval.study.name)

    def _path(self, study: str) -> Path:
        return self.folder / f"{hashlib.sha256(study.encode()).hexdigest()[:32]}.json"


@functools.lru_cache(maxsize=8)
def _load(path: Path, content: bytes) -> Approval:
    """`content` only keys the cache."""
    stored = read_json(path, FORMAT)
    try:
        study = own_copy(parse_study(stored["study"], str(path)))
        return Approval(study, int(stored["runs"]), date.fromisoformat(stored["until"]), stored["id"])
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Remove it, and approve the study again.") from error
