"""Which combinations of modalities are told apart. There are up to 2³² of them, so the rest are pooled."""

import functools
import itertools
import math

import numpy as np

MOST_LISTED = 1200  # in a site's answer
MOST_SHOWN = 32


@functools.cache
def listed(modalities: int) -> np.ndarray:
    """The codes of the combinations that a site counts, rising: all those of up to ten modalities, and
    beyond that the ones that have, or lack, the fewest.
    """
    codes: set[int] = set()
    for size in range(modalities // 2 + 1):
        if len(codes) + 2 * math.comb(modalities, size) > MOST_LISTED and 2**modalities > MOST_LISTED:
            break
        for chosen in itertools.combinations(range(modalities), size):
            code = sum(1 << index for index in chosen)
            codes |= {code, 2**modalities - 1 - code}
    return np.array(sorted(codes))


def codes_of(present: np.ndarray) -> np.ndarray:
    """Each subject's combination, from bool [subjects, modalities], with a bit per modality."""
    return present @ (1 << np.arange(present.shape[1]))


def names_of(code: int, modalities: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for index, name in enumerate(modalities) if code >> index & 1)


def largest(subjects: np.ndarray) -> np.ndarray:
    """The positions of the combinations to show, from each one's number of subjects."""
    return np.argsort(-subjects, kind="stable")[: min(np.count_nonzero(subjects), MOST_SHOWN)]
