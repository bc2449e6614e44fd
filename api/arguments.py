"""What the functions' arguments may be, and each as the object that the work needs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedquilt.shared_models.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from fedquilt.client.data.sources import Source
    from fedquilt.reports.progress import Progress
    from fedquilt.shared_models.saved_model import Model
    from fedquilt.shared_models.study import Study
    from fedquilt.shared_models.study.mapping import SiteMapping

Settings = Mapping[str, Any]
Code = Callable[..., Any]


def as_model(model: Model | Path | str) -> Model:
    from fedquilt.shared_models.saved_model import Model

    return model if isinstance(model, Model) else Model.load(model)


def as_source(data: Path | str | Mapping[str, pd.DataFrame]) -> Source:
    if not isinstance(data, Path | str | Mapping):
        raise UserError('Give a folder, or DataFrames by name, such as {"subjects": labels, "labs": frame}.')
    return Path(data) if isinstance(data, str) else data


def as_mapping(mapping: Settings | Path | str | None) -> SiteMapping | None:
    from fedquilt.client.data.mapping import load_mapping

    return None if mapping is None else load_mapping(mapping)


def check_seed(seed: int | None) -> None:
    if seed is not None and not 0 <= seed < 2**32:
        raise UserError(f"The seed {seed} is out of range. Give one from 0 to {2**32 - 1}.")


def with_own(settings: Settings | None, network: Code | None, aggregation: Code | None) -> Settings:
    from fedquilt.shared_models.study.own import Own

    given = {"model.name": network, "federation.aggregation": aggregation}
    own = {key: Own.of(code) if callable(code) else code for key, code in given.items() if code is not None}
    return {**(settings or {}), **own}


def as_study(study: Study | Path | str, settings: Settings | None) -> Study:
    from fedquilt.shared_models.study import Study, load_study, vary

    return vary(study, settings or {}) if isinstance(study, Study) else load_study(study, settings)


@contextmanager
def reporting(shown: bool) -> Iterator[Progress]:
    """Notes that are not shown with the progress bars become warnings, so that none is lost."""
    from fedquilt.reports.progress import Progress

    with Progress(shown) as progress:
        yield progress
    for note in () if shown else progress.notes:
        warnings.warn(note, stacklevel=4)
