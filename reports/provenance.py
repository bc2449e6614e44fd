"""What a page says of where its results came from, given a resolved study."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# The rest names the study, or its files on one machine.
UNLISTED = ("format", "name", "description", "classes", "modalities", "data", "mapping")


def is_synthetic(study: Mapping[str, Any]) -> bool:
    """The demo and `synth` mark their studies, and `synth` its folder too."""
    marked = study["name"].startswith("synthetic-") and "synthetic" in study["description"].lower()
    return marked or ("data" in study and Path(study["data"], "SYNTHETIC.md").is_file())


def settings(study: Mapping[str, Any]) -> dict[str, list[tuple[str, str]]]:
    """By section, each dotted key and its value."""
    sections = {name: list(_flattened(values, "")) for name, values in study.items() if name not in UNLISTED}
    return {name: pairs for name, pairs in sections.items() if pairs}


def _flattened(values: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(values, dict):
        for name, value in values.items():
            yield from _flattened(value, f"{key}.{name}" if key else name)
    else:
        yield key, values if isinstance(values, str) else json.dumps(values, ensure_ascii=False)
