"""Dataclasses as named arrays: the one form of a message, a checkpoint and a saved model."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import numpy as np

Arrays = dict[str, np.ndarray]
T = TypeVar("T")

_quoted = functools.lru_cache(maxsize=4096)(functools.partial(quote, safe=""))
_hints = functools.cache(typing.get_type_hints)


def pack(value: Any, prefix: str = "") -> Arrays:
    """Flatten a dataclass of arrays, numbers, dicts and other dataclasses. None is left out."""
    arrays: Arrays = {}
    for name, part in (value if isinstance(value, dict) else vars(value)).items():
        if isinstance(part, np.ndarray | np.generic | int | float):
            arrays[prefix + _quoted(name)] = np.asarray(part)
        elif part is not None:
            arrays.update(pack(part, f"{prefix}{_quoted(name)}/"))
    return arrays


def unpack(kind: type[T], arrays: Arrays) -> T:
    """The inverse of `pack`, guided by the dataclass's annotations."""
    tree: dict[str, Any] = {}
    for key, array in arrays.items():
        *parents, last = key.split("/")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = array
    return _build(kind, tree)


def _build(kind: Any, node: Any) -> Any:
    if kind is np.ndarray and node is not None:
        return node
    if kind in (int, float, bool) and node is not None:
        return kind(node.item())
    if isinstance(kind, types.UnionType):
        return None if node is None else _build(kind.__args__[0], node)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        return kind(**{name: _build(hint, (node or {}).get(name)) for name, hint in _hints(kind).items()})
    if typing.get_origin(kind) is dict:
        return {unquote(name): _build(kind.__args__[1], node[name]) for name in sorted(node or ())}
    raise ValueError("an array is missing")
