import pytest

from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models import imaging
from fedquilt.shared_models.errors import UserError
from imaging import image_study


def test_a_coordinator_without_the_extra_is_told_to_install_it(monkeypatch):
    monkeypatch.setattr(imaging, "MODULES", ("not_installed",))
    with pytest.raises(UserError, match=r"fedquilt\[imaging\]"):
        Coordinator(image_study(frozen=False), 0)
