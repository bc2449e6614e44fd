"""A user's own network or aggregation rule, as a value in a study.

A file or a message holds only its name, and nothing is ever looked up by that name. The code is present only
where a Python caller handed over the object itself.
"""

import dis
import functools
import hashlib
import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, Self

from pydantic import PlainSerializer, PlainValidator

from fedquilt.shared_models.errors import UserError, suggest

_WRITTEN = re.compile(r"own:(.{1,200})@[0-9a-f]{8}")
_PLAIN = int | float | complex | str | bytes | None


class Own(str):
    """`own:TITLE@HASH`. The hash follows the code, so a run is never resumed or reused after an edit."""

    code: Callable[..., Any] | None = None

    @classmethod
    def of(cls, code: Callable[..., Any]) -> Self:
        parts = _parts(code, getattr(_root(code), "__module__", ""), {})
        own = cls(f"own:{title_of(code)}@{hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:8]}")
        own.code = code
        return own

    @property
    def label(self) -> str:
        return self.removeprefix("own:").rpartition("@")[0]

    def supplied(self, keyword: str) -> Callable[..., Any]:
        """The code, which is given as `network` or `aggregation`."""
        if self.code is None:
            loading = f", or fedquilt.load_model(RUN, network={self.label})" * (keyword == "network")
            raise UserError(
                f"The study's {keyword} is its author's own, {self.label}, and FedQuilt neither stores nor "
                f"sends code. Supply it in Python: fedquilt.simulate(..., {keyword}={self.label}){loading}. "
                "A deployment runs only what is built in."
            )
        return self.code

    def __deepcopy__(self, memo: object) -> Self:
        return self


def resupplied(name: str, network: Callable[..., Any] | None) -> str:
    """A saved model's network, with its code, which may have been edited since."""
    if not isinstance(name, Own):
        if network is not None:
            raise UserError(f"The model's network is the built-in '{name}'. Leave out network=.")
        return name
    given = name if network is None else Own.of(network)
    if given.label != name.label:
        raise UserError(f"The model was trained with {name.label}, not {given.label}. Supply that one.")
    if given != name:
        warnings.warn(
            f"{name.label}, or Python's version, has changed since the model was trained.", stacklevel=3
        )
    own = Own(name)
    own.code = given.supplied("network")
    return own


def built_in_or_own(*names: str) -> tuple[PlainValidator, PlainSerializer]:
    """The annotations of a key that takes one of these names, or code."""

    def validate(given: Any) -> str:
        if callable(given):
            return Own.of(given)
        if isinstance(given, Own) or given in names:
            return given
        if isinstance(given, str) and _WRITTEN.fullmatch(given):
            return Own(given)
        raise ValueError(f"there is no '{given}'. {suggest(str(given), names)}")

    return PlainValidator(validate), PlainSerializer(str, when_used="json")


def title_of(code: Any) -> str:
    if not isinstance(code, functools.partial):
        return getattr(code, "__name__", type(code).__name__)[:100]
    given = [*map(_short, code.args), *(f"{key}={_short(value)}" for key, value in code.keywords.items())]
    return f"{title_of(code.func)}({', '.join(given)})"[:200]


def _short(value: Any) -> str:
    return repr(value) if isinstance(value, _PLAIN | tuple | list) else title_of(value)


def _root(code: Any) -> Any:
    return _root(code.func) if isinstance(code, functools.partial) else code


def _parts(thing: Any, module: str, seen: dict[int, Any]) -> Iterator[Any]:
    """What decides its behaviour: its bytecode and values, and those that it uses from its own module."""
    inner: list[Any] = []
    if isinstance(thing, _PLAIN):
        yield thing
    elif id(thing) in seen:
        yield list(seen).index(id(thing))
    elif isinstance(thing, set | frozenset):
        yield sorted(map(_short, thing))
    elif isinstance(thing, tuple | list | dict):
        inner = [part for pair in thing.items() for part in pair] if isinstance(thing, dict) else [*thing]
    elif isinstance(thing, functools.partial):
        inner = [thing.func, thing.args, thing.keywords]
    elif isinstance(thing, CodeType):
        inner = [thing.co_code, thing.co_names, thing.co_consts]
    elif inspect.ismethod(thing) or isinstance(thing, staticmethod | classmethod):
        inner = [thing.__func__, getattr(thing, "__self__", None)]
    elif getattr(thing, "__module__", None) != module:
        yield thing.tolist() if hasattr(type(thing), "tolist") else title_of(thing)
    elif inspect.isfunction(thing):
        used = [thing.__globals__.get(name) for name in _names(thing.__code__)]
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        inner = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, used]
    else:
        members = getattr(thing, "__dict__", {}).items()
        own = {key: value for key, value in members if inspect.isfunction(value) or key[:2] != "__"}
        inner = [own, thing.__bases__ if inspect.isclass(thing) else type(thing)]
    if inner and not isinstance(thing, tuple | CodeType):  # whether equal constants are one object is chance
        seen[id(thing)] = thing
    for part in inner:
        yield from _parts(part, module, seen)


def _names(code: CodeType) -> Iterator[str]:
    """The globals that it reads."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, CodeType) else ()
