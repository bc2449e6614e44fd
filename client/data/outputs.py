"""Where predictions, pages and maps may be written. Each replaces only an earlier result of its kind."""

from collections.abc import Callable, Mapping
from operator import methodcaller
from pathlib import Path

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.storage import is_occupied
from fedquilt.shared_models.study import Protocol

_OPENING_BYTES = 1024


def check_outputs(paths: Mapping[str, Path | str | None]) -> None:
    """Refuse to replace anything but an earlier result of its kind. Each key is that kind's second column."""
    given = {column: Path(path) for column, path in paths.items() if path is not None}
    if len({path.resolve() for path in given.values()}) < len(given):
        raise UserError("The predictions and the evidence need a file each. Give two different paths.")
    for column, path in given.items():
        require_replaceable(path, "result.csv", methodcaller("startswith", f"subject_id,{column},".encode()))


def require_replaceable(path: Path, example: str, is_own: Callable[[bytes], bool]) -> None:
    """Refuse a path that holds anything but an earlier result, which `is_own` tells by its first bytes."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give a file's name, such as {path / example}.")
    if path.exists():
        if not path.is_file():
            raise UserError(f"{path} is not a plain file. Give another name.")
        with path.open("rb") as file:
            if (opening := file.read(_OPENING_BYTES)) and not is_own(opening):
                raise UserError(f"{path} exists, and holds something else. Give another name.")


def check_map_folder(folder: Path, protocol: Protocol) -> None:
    """Maps of two predictions are never mixed, and no image is written over."""
    if not any(modality.is_image for modality in protocol.modalities.values()):
        raise UserError("--maps: the model has no image or volume to draw on. Leave it out.")
    if is_occupied(folder):
        raise UserError(f"--maps: {folder} exists. Give a new or empty folder.")
