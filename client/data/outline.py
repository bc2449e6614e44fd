"""A study before it is written: what is known of it so far, and its YAML."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from fedquilt.shared_models.study.document import FORMAT

_TEMPLATE = """\
# Drafted by fedquilt init. Read it before you share it: it names your columns and their common categories.
format: {format}
name: {name}
{data}classes: {classes}

# name is cerd, imdr, linear or mlp; preset is auto or paper.
model: {model}
{mapping}
# A column is a number unless it lists categories. Remove any column that gives the label away.
#   a number:   {{unit: mg/dL, range: [80, 650], missing: [0]}}
#   a category: {{categories: [low, high], other: true}}, where other takes any value that is not listed
# A folder is of kind image or volume, and takes keys such as {{encoder: resnet50, size: 320}}.
modalities:
{modalities}
"""


@dataclass
class Outline:
    """A study's keys as a user would type them. `init` fills in what is empty."""

    name: str
    data: Path | None
    classes: list[str] = field(default_factory=list)
    modalities: dict[str, dict[str, Any]] = field(default_factory=dict)
    mapping: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=lambda: {"name": "cerd", "preset": "auto"})
    keeps: Callable[[str, str], bool] = lambda modality, column: True
    notes: list[str] = field(default_factory=list)

    def as_yaml(self, out: Path) -> str:
        lines = []
        for name, keys in self.modalities.items():
            lines.append(f"  {_inline(name)}:")
            for key, value in keys.items():
                if isinstance(value, dict):
                    lines += [f"    {key}:", *(f"      {_inline(k)}: {_inline(v)}" for k, v in value.items())]
                else:
                    lines.append(f"    {key}: {_inline(value)}")
        data = mapping = ""
        if self.data is not None:
            relative = Path(os.path.relpath(self.data.resolve(), out.parent.resolve())).as_posix()
            data = f"data: {_inline(relative)}  # relative to this file\n"
        if self.mapping:
            mapping = "\n# How these files are read. It is never sent to a site.\n" + yaml.safe_dump(
                {"mapping": self.mapping}, default_flow_style=None, allow_unicode=True, sort_keys=False
            )
        return _TEMPLATE.format(
            format=FORMAT,
            name=_inline(self.name.strip() or "study"),
            data=data,
            classes=_inline(self.classes),
            model=_inline(self.model),
            mapping=mapping,
            modalities="\n".join(lines),
        )


def _inline(value: Any) -> str:
    """A value as YAML on one line, quoted where it needs to be."""
    listed = yaml.safe_dump(
        [value], default_flow_style=True, width=sys.maxsize, allow_unicode=True, sort_keys=False
    )
    return listed.strip()[1:-1]
