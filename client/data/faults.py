"""Faults gathered while reading, so that one pass names them all."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Self

from fedquilt.shared_models.errors import UserError

MOST_SHOWN = 50


class DataError(UserError):
    """One or more faults in the files. `subjects` are the ids of those whose own rows or images are bad."""

    def __init__(self, faults: Iterable[str] | str, subjects: Iterable[str] = ()) -> None:
        self.subjects = frozenset(subjects)
        self.faults = (faults,) if isinstance(faults, str) else tuple(dict.fromkeys(faults))
        count = len(self.faults)
        rest = [f"And {count - MOST_SHOWN:,} more."] if count > MOST_SHOWN else []
        title = [f"The data has {count:,} faults."] if count > 1 else []
        super().__init__("\n- ".join([*title, *self.faults[:MOST_SHOWN], *rest]))


class Faults:
    """A block that ends by raising all that it gathered, with any fault that cut it short."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self._subjects: set[str] = set()

    def add(self, error: UserError) -> None:
        self.found += error.faults if isinstance(error, DataError) else [str(error)]
        self._subjects |= error.subjects if isinstance(error, DataError) else set()

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """A step whose fault does not stop the steps after it."""
        try:
            yield
        except UserError as error:
            self.add(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.found and (error is None or isinstance(error, UserError)):
            if error is not None:
                self.add(error)
            raise DataError(self.found, self._subjects) from None
