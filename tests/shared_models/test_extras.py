import pytest

from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models import extras
from fedquilt.shared_models.errors import UserError
from imaging import image_study


def test_a_coordinator_without_the_extra_is_told_to_install_it(monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "imaging", ("Images need", ("not_installed",)))
    with pytest.raises(UserError, match=r"fedquilt\[imaging\]"):
        Coordinator(image_study(frozen=False), 0)
