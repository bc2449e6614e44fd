"""The public rules by which sites agree on genotypes without exchanging anything.

Every stored model depends on them, so they never change.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

SKETCH_BYTES = 32
UNKNOWN_ALLELES = ("", "0", ".")
_RANKS = {"A": 0, "T": 0, "C": 2, "G": 2}


def is_canonical(counted: str, other: str) -> bool:
    """Whether a file counts the allele that a study counts: A or T against C or G, or else the first as text.

    A and T stay A and T on the other strand, and one known allele is enough to tell.
    """
    first, second = (
        (_RANKS.get(allele, 1), "" if allele in UNKNOWN_ALLELES else allele)
        for allele in (counted.upper(), other.upper())
    )
    return first <= second


def hashes(ids: Iterable[str]) -> np.ndarray:
    """64 bits for each variant id, whatever its case."""
    digests = b"".join(hashlib.blake2b(each.lower().encode(), digest_size=8).digest() for each in ids)
    return np.frombuffer(digests, "<u8")


def placed(ids: Sequence[str], features: int) -> tuple[np.ndarray, np.ndarray]:
    """Signed feature hashing (Weinberger et al., 2009): each variant's feature, and its sign."""
    bits = hashes(ids)
    return ((bits >> 1) % features).astype(int), np.where(bits & 1, 1, -1)


def sketch(ids: Iterable[str]) -> str:
    """A MinHash of a set of variants: a byte of the one that comes first in each of 32 fixed orders."""
    bits = hashes(ids)
    multipliers = hashes(map(str, range(SKETCH_BYTES))) | 1
    return bytes(int(bits[(bits * each).argmin()]) & 255 for each in multipliers).hex()


def overlap(one: str, other: str) -> float:
    """From two sketches, about what share of all their variants both sets have."""
    return sum(a == b for a, b in zip(bytes.fromhex(one), bytes.fromhex(other), strict=True)) / SKETCH_BYTES
