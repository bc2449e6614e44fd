"""The features of many images: from the cache where it has them, and otherwise from the encoder."""

import functools
import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedquilt.client.images.cache import FeatureCache
from fedquilt.client.images.files import Unreadable, content_hash
from fedquilt.client.images.views import noised, read_views
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.networks.weights import find_weights
from fedquilt.shared_models.study import Modality

SECONDS_BETWEEN_REPORTS = 10


@dataclass(frozen=True)
class Wanted:
    """One image's features, and the row of a table that takes them."""

    path: Path
    noise: tuple[float, ...]  # levels, applied one after another
    row: np.ndarray


def faults_of(paths: Sequence[Path], modality: Modality) -> dict[Path, str]:
    """Decode every image, and say what is wrong with those that cannot be read."""
    faults = {}
    for path in paths:
        try:
            read_views(path, modality)
        except Unreadable as error:
            faults[path] = str(error)
    return faults


def fill_digests(wanted: Sequence[Wanted], modality: Modality) -> dict[Path, str]:
    """For an encoder that is trained: check each image, and fill its row with a digest and its noise level.

    The digest lets a resumed run notice that a file has changed.
    """
    faults = faults_of([each.path for each in wanted], modality)
    for each in () if faults else wanted:
        each.row[:] = int(content_hash(each.path)[:12], 16), *each.noise
    return faults


def fill_features(wanted: Sequence[Wanted], modality: Modality, cache: FeatureCache) -> dict[Path, str]:
    """Fill each row, or give every fault. A file that the cache knows is not decoded again."""
    assert modality.encoder is not None
    checksum = modality.checksum or find_weights(modality.encoder, None)[1]
    settings = modality.model_dump(exclude={"folder", "training_noise", "checksum"}, exclude_defaults=True)
    faults: dict[Path, str] = {}
    missing: dict[str, list[Wanted]] = {}
    for each in wanted:
        try:
            levels = [float(alpha) for alpha in each.noise if alpha]
            key = json.dumps([content_hash(each.path), levels, settings, checksum], sort_keys=True)
        except Unreadable as error:
            faults[each.path] = str(error)
            continue
        if (features := cache.get(key)) is None:
            missing.setdefault(key, []).append(each)
        else:
            each.row[:] = features
    if not missing:
        return faults
    weights, _ = find_weights(modality.encoder, checksum)

    from fedquilt.client.images.encoder import FrozenEncoder

    for key, features in FrozenEncoder(modality, weights).stream(_decoded(missing, modality, faults)):
        if not np.isfinite(features).all():
            raise UserError(f"{weights} gives features that are not finite. Replace it with sound weights.")
        cache.put(key, features)
        for each in missing[key]:
            each.row[:] = features
    return faults


def _decoded(
    missing: Mapping[str, list[Wanted]], modality: Modality, faults: dict[Path, str]
) -> Iterator[tuple[str, np.ndarray]]:
    """The views to encode, one subject at a time. From the first fault on, the rest are only checked."""
    reported = time.monotonic()
    for done, (key, alike) in enumerate(missing.items()):
        path = alike[0].path
        if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
            print(f"Encoding {path.parent.name}: {done:,} of {len(missing):,}", file=sys.stderr)
            reported = time.monotonic()
        try:
            views = read_views(path, modality)
        except Unreadable as error:
            faults |= {each.path: str(error) for each in alike}
        if not faults:
            yield key, functools.reduce(noised, alike[0].noise, views)
