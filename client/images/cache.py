"""A site's store of features. They derive from patients' images, so only their owner may read them."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.storage import PRIVATE_FOLDER

FOLDER_VARIABLE = "FEDQUILT_CACHE"
FORMAT = 1  # changes with the entries' layout, and with any step from a file to its features
_SEAL_BYTES = 32


class FeatureCache:
    """A file per entry, sealed by a hash of its key and content, and put in place whole."""

    def __init__(self, *data_folders: Path) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fedquilt"
        root = Path(os.environ.get(FOLDER_VARIABLE) or usual).expanduser().resolve()
        self.folder = root / f"features-{FORMAT}"
        for data in data_folders:
            if self.folder.is_relative_to(data.resolve()):
                raise UserError(
                    f"The feature cache, {root}, is inside the data folder {data}. "
                    f"Set {FOLDER_VARIABLE} to a folder outside it."
                )
        with self._writing():
            root.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            self.folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
            self.folder.chmod(PRIVATE_FOLDER)

    def get(self, key: str) -> np.ndarray | None:
        """The features, or None where the entry is absent or damaged."""
        try:
            entry = self._path(key).read_bytes()
        except OSError:
            return None
        content = entry[_SEAL_BYTES:]
        return np.frombuffer(content, "<f4") if entry[:_SEAL_BYTES] == _seal(key, content) else None

    def put(self, key: str, features: np.ndarray) -> None:
        content, path = features.astype("<f4").tobytes(), self._path(key)
        with self._writing():
            path.parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
                file.write(_seal(key, content) + content)
            Path(file.name).replace(path)

    def _path(self, key: str) -> Path:
        name = hashlib.sha256(key.encode()).hexdigest()
        return self.folder / name[:2] / name[2:]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"The feature cache, {self.folder}, cannot be written: {error.strerror}. "
                f"Set {FOLDER_VARIABLE} to a folder of your own that has room."
            ) from error


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
