"""The bundle that a Flower run must name. This one holds no code, and a site accepts no other."""

import hashlib
import io
import zipfile
from collections.abc import Mapping

_MANIFEST = """\
[project]
name = "fedquilt"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedquilt"
[tool.flwr.app.components]
serverapp = "fedquilt.server.app:server_app"
clientapp = "fedquilt.client.app:client_app"
"""


def make_bundle(files: Mapping[str, str]) -> bytes:
    """The same bytes on every machine."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in {"pyproject.toml": _MANIFEST, **files}.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3
            archive.writestr(entry, text)
    return buffer.getvalue()


BUNDLE = make_bundle({})
BUNDLE_HASH = hashlib.sha256(BUNDLE).hexdigest()
