"""Small YAML files that people edit or pass on, read as strictly as a study."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import yaml
from pydantic import AfterValidator

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.storage import check_format
from fedquilt.shared_models.study.files import read_keys, validated
from fedquilt.shared_models.study.section import Name, Section

LONGEST_SITE_NAME = 64


def _site_name(name: str) -> str:
    if len(name) > LONGEST_SITE_NAME or not name.isprintable() or {",", "|"} & set(name):
        raise ValueError(f"use up to {LONGEST_SITE_NAME} printable characters, with no comma and no '|'")
    return name


SiteName = Annotated[Name, AfterValidator(_site_name)]


class Settings(Section):
    newest_format: ClassVar[int] = 1
    made_by: ClassVar[str]  # the command that writes the file

    format: int = 1

    @classmethod
    def of(cls, origin: str, **given: Any) -> Self:
        return validated(cls.model_validate, given, origin)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file() or not isinstance(typed := read_keys(path), dict):
            raise UserError(f"{path} is missing or empty. Check the path. `{cls.made_by}` writes that file.")
        if str(typed.get("format")).isdecimal():
            check_format(path, int(typed["format"]), cls.newest_format)
        if not typed.keys() & cls.model_fields.keys() - {"format"}:
            raise UserError(f"{path} is not the file that `{cls.made_by}` writes. Give that one.")
        return validated(cls.model_validate, typed, str(path))

    def as_yaml(self) -> str:
        """Each key under its description, as a comment."""
        parts = []
        for key, value in self.model_dump(mode="json").items():
            description = type(self).model_fields[key].description
            parts += [f"\n# {description}\n"] * bool(description)
            parts.append(yaml.safe_dump({key: value}, allow_unicode=True, sort_keys=False))
        return "".join(parts)
