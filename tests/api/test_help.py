import pytest
from typer.testing import CliRunner

from fedquilt.cli import app


@pytest.mark.parametrize("command", ["compare", "server evaluate"])
def test_help_is_plain_text(command):
    shown = CliRunner().invoke(app, [*command.split(), "--help"]).stdout
    assert "[required]" in shown
    assert "\\" not in shown
