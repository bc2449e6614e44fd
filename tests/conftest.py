import pytest
import torch
from hypothesis import settings

import fedquilt
from support import write_study

pytest_plugins = ["browser", "imaging"]

torch.set_num_threads(1)  # so that sites stay in this process, where tests can watch them

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of the tiny study, shared between tests: read it, and change nothing in it."""
    folder = tmp_path_factory.mktemp("tiny")
    return fedquilt.simulate(write_study(folder / "data"), folder / "run")
