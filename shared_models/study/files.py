"""Studies as YAML: loading, changing by dotted key, and saving."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study.document import Study
from fedquilt.shared_models.study.presets import is_resolved, with_defaults

MOST_BYTES = 20_000_000
MOST_FAULTS_SHOWN = 10
NOTHING = ("", "~", "null")

Validated = TypeVar("Validated")


class _TextLoader(yaml.BaseLoader):
    """Keeps scalars as typed, so that `no`, `None` and `007` stay those words until a key types them."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                problem = "this key is given twice, or is not a name"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            mapping[key.value] = self.construct_value(value)
        return mapping

    def construct_value(self, node: yaml.Node | None) -> Any:
        plain = isinstance(node, yaml.ScalarNode) and not node.style
        if node is None or (plain and node.value in NOTHING):
            return None
        return self.construct_object(node, deep=True)


def _parse_yaml(text: str, origin: str) -> Any:
    try:
        loader = _TextLoader(text)
        return loader.construct_value(loader.get_single_node())
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces, close each bracket, and quote text that holds a colon."
        raise UserError(f"{origin}{line}: not valid YAML: {error.problem}. {hint}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{origin} is not YAML text. Save it as plain UTF-8 text.") from error


def read_keys(path: Path) -> Any:
    """What a YAML file of settings holds, with its scalars as text."""
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is larger than a study may be ({MOST_BYTES // 1_000_000} MB).")
    try:
        return _parse_yaml(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from error


def load_study(path: Path | str, settings: Mapping[str, Any] | None = None) -> Study:
    """Read a study file, with `settings` by dotted key over it. Its `data` is relative to the file."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"{path} is not a study file. Draft one with: fedquilt init DATA --out study.yaml")
    typed = read_keys(path)
    if not isinstance(typed, dict):
        raise UserError(f"{path} holds no 'key: value' lines. Draft a study with: fedquilt init DATA")
    typed = _with_settings(typed, settings or {})
    if isinstance(typed.get("data"), str | Path):
        typed["data"] = str((path.parent / Path(typed["data"]).expanduser()).resolve())
    return parse_study(typed, str(path))


def parse_study(typed: dict[str, Any], origin: str = "The study") -> Study:
    return validated(Study.from_typed, typed, origin)


def validated(build: Callable[[Any], Validated], typed: Any, origin: str) -> Validated:
    """Build settings from their keys, with one error that names each wrong key."""
    try:
        return build(typed)
    except ValidationError as error:
        faults = [_describe(fault) for fault in error.errors()[:MOST_FAULTS_SHOWN]]
        raise UserError(f"{origin}: " + "\n  ".join(faults)) from error


def vary(study: Study, settings: Mapping[str, Any]) -> Study:
    """The study with some dotted keys changed. Presets are applied afresh."""
    return parse_study(_with_settings(study.typed, settings)) if settings else study


def parse_setting(setting: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`, where the value is YAML."""
    key, equals, value = setting.partition("=")
    if not (key.strip() and equals):
        raise UserError(f"'{setting}' is not KEY=VALUE. Write it like training.rounds=30.")
    return key.strip(), _parse_yaml(value, f"'{setting}'")


def parse_choices(setting: str) -> tuple[str, list[Any]]:
    """Split `KEY=A,B`, where each value is YAML, and may be a list or a mapping in brackets."""
    key, _, values = setting.partition("=")
    if not values.strip():
        raise UserError(f"'{setting}' is not KEY=A,B. Write it like model.experts=0,4.")
    key, choices = parse_setting(f"{key}=[{values}]")
    return key, [None if choice in NOTHING else choice for choice in choices]


def resolved(study: Study) -> dict[str, Any]:
    """The study with every preset written out, so that it means the same when defaults change."""
    modalities = study.model_dump(mode="json", include={"modalities", "mapping"}, exclude_defaults=True)
    return study.model_dump(mode="json", exclude_none=True) | modalities


def dump_study(study: Study) -> str:
    return yaml.safe_dump(resolved(study), sort_keys=False, allow_unicode=True, default_flow_style=None)


def _with_settings(typed: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    typed = _without_presets(typed) if settings else dict(typed)
    for key, value in settings.items():
        *parents, last = key.split(".")
        section = typed
        for parent in parents:
            if not isinstance(section.get(parent), dict | None):
                raise UserError(f"Cannot set {key}: '{parent}' holds a value, not keys. Set it as a whole.")
            section[parent] = dict(section.get(parent) or {})
            section = section[parent]
        section[last] = copy.deepcopy(value)
        if value is None:
            del section[last]
    return typed


def _without_presets(typed: dict[str, Any]) -> dict[str, Any]:
    """A resolved study spells out its presets. Take them out, so that a new preset or budget applies."""
    if not is_resolved(typed):
        return dict(typed)
    own = parse_study(typed)
    named = {"name": own.model.name, "preset": own.model.preset}
    kept: dict[str, Any] = {"model": named, "training": {}, "federation": {}}
    # Some defaults follow from other keys, so the comparison is made again with those that were kept.
    for _ in range(2):
        defaults = with_defaults(own.model_dump(exclude_none=True) | kept)
        for section in kept:
            spelt = getattr(own, section).model_dump(exclude_defaults=True)
            kept[section] |= {k: v for k, v in spelt.items() if str(defaults[section].get(k)) != str(v)}
    return typed | kept | {"calibration": own.calibration.model_dump(exclude_none=True)}


def _describe(fault: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "missing":
        return f"{key} is missing. Add it."
    if fault["type"] == "value_error":
        problem = str(fault["ctx"]["error"])
    elif fault["type"] in ("tuple_type", "list_type"):
        problem = "write a list in brackets, such as [a, b]"
    elif fault["type"] in ("model_type", "dict_type"):
        problem = "write keys and values, such as {key: value}, with a space after each colon"
    else:
        given = f" (found '{fault['input']}')" if isinstance(fault["input"], str | int | float) else ""
        problem = fault["msg"].replace("Input", "the value").replace(" after validation", "") + given
    return (f"{key}: " if key else "") + problem + ("" if problem[-1] in ".?" else ".")
