"""The base of every section of a study."""

from collections.abc import Collection, Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from fedquilt.shared_models.errors import suggest


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(_as_text)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    """Frozen settings. An unknown key is an error, and a key set to null takes its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:
            return {}
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"'{key}' is not a known key. {suggest(str(key), cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


def require_known(key: str, names: Iterable[str] | None, known: Collection[str]) -> None:
    for name in names or ():
        if name not in known:
            raise ValueError(f"{key}: the study does not declare '{name}'. {suggest(name, known)}")
