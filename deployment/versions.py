"""Both sides must run one version of FedQuilt. Each names its own in a header."""

from importlib.metadata import version

VERSION = version("fedquilt")
VERSION_HEADER = "fedquilt-version"


def mismatch(site: str | None, coordinator: str) -> str | None:
    differs = site not in (None, coordinator)
    return f"it runs FedQuilt {site}, and the coordinator runs {coordinator}" if differs else None
