import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path):
    """What release 0.1.0 stored for a tiny synthetic study: runs, predictions and a comparison."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    for path in [*tmp_path.glob("*/run.json"), *tmp_path.glob("*/study.yaml")]:
        path.write_text(path.read_text().replace("@HERE@", tmp_path.as_posix()))
    return tmp_path
