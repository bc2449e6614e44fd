"""PLINK sets and h5ad files, read a block at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedquilt.client.data.tables import require_size
from fedquilt.shared_models.errors import UserError, listing

MOST_VARIANTS = 5_000_000
MOST_SUBJECTS = 1_000_000
CELLS_AT_ONCE = 2**22
# The usual names for the counted allele and the other, in an h5ad's `var`.
ALLELE_COLUMNS = (
    ("counted", "other"),
    ("counted", "alt"),
    ("allele_1", "allele_2"),
    ("a1", "a2"),
    ("a1", "a0"),
    ("alt", "ref"),
)
_WITH_ALLELE = re.compile(r"(.+)_([ACGT])")  # as PLINK's --recode A names its columns

# Places among the wanted subjects, the first variant, and float32 [variants, subjects] with NaN for no call.
Block = tuple[slice, int, np.ndarray]


@dataclass(frozen=True)
class Variants:
    ids: list[str]
    counted: list[str]  # empty text where the file does not say
    other: list[str]


class Plink:
    form = "a PLINK 1 set"

    def __init__(self, path: Path) -> None:
        from bed_reader import open_bed

        for part in path.with_suffix(".bim"), path.with_suffix(".fam"):
            if not part.is_file():
                raise UserError(f"{part} is missing. Put a PLINK set's .bed, .bim and .fam side by side.")
            require_size(part, size=part.stat().st_size)
        self._bed = open_bed(path, num_threads=1)
        _require_counts(path, self._bed.iid_count, self._bed.sid_count)
        if path.stat().st_size != 3 + (self._bed.iid_count + 3) // 4 * self._bed.sid_count:
            raise UserError(f"{path} does not fit its .bim and .fam in size. Copy all three again.")

    def subjects(self) -> list[str]:
        return self._bed.iid.tolist()

    def variants(self, alleles: tuple[str, str] | None) -> Variants:
        bed = self._bed
        named = zip(bed.sid.tolist(), bed.chromosome.tolist(), bed.bp_position.tolist(), strict=True)
        ids = [f"{chromosome}:{position}" if name == "." else name for name, chromosome, position in named]
        return Variants(ids, bed.allele_1.tolist(), bed.allele_2.tolist())

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        step, count = CELLS_AT_ONCE // len(rows) + 1, self._bed.sid_count
        for start in range(0, count, step):
            yield slice(None), start, self._bed.read((rows, np.arange(start, min(start + step, count)))).T


class H5ad:
    """AnnData's format on disk: `X` is subjects by variants, dense or sparse."""

    form = "an h5ad file of AnnData 0.7 or later"

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            self._shape = tuple(map(int, file["X"].attrs.get("shape", getattr(file["X"], "shape", ()))))
            _require_counts(path, *self._shape)

    def subjects(self) -> list[str]:
        with self._open() as file:
            return _texts(file["obs"][file["obs"].attrs["_index"]], self._shape[0])

    def variants(self, alleles: tuple[str, str] | None) -> Variants:
        with self._open() as file:
            table, count = file["var"], self._shape[1]
            names = {name.lower(): name for name in table}
            ids = _texts(table[table.attrs["_index"]], count)
            if "snp" in names and re.fullmatch(r"(variant)?\d+", ids[0]):  # the index only counts rows
                ids = _texts(table[names["snp"]], count)
            for pair in [alleles] if alleles else ALLELE_COLUMNS:
                if all(name.lower() in names for name in pair):
                    return Variants(ids, *(_texts(table[names[name.lower()]], count) for name in pair))
        if alleles:
            raise UserError(f"{self._path} has no {listing(alleles)} in 'var'. Use two of: {listing(table)}.")
        matches = list(map(_WITH_ALLELE.fullmatch, ids))
        ids = [match[1] if match else name for match, name in zip(matches, ids, strict=True)]
        return Variants(ids, [match[2] if match else "" for match in matches], [""] * count)

    def blocks(self, rows: np.ndarray) -> Iterator[Block]:
        with self._open() as file:
            matrix = file["X"]
            sparse = str(matrix.attrs.get("encoding-type", ""))[:3]
            if sparse == "csc":
                step = CELLS_AT_ONCE // self._shape[0] + 1
                for start in range(0, self._shape[1], step):
                    lines = np.arange(start, min(start + step, self._shape[1]))
                    yield slice(None), start, _sparse_lines(matrix, lines, self._shape[0])[:, rows]
                return
            step = CELLS_AT_ONCE // self._shape[1] + 1
            for start in range(0, len(rows), step):
                lines = rows[start : start + step]
                if sparse == "csr":
                    block = _sparse_lines(matrix, lines, self._shape[1])
                else:
                    block = np.array([matrix[line] for line in lines], np.float32)
                yield slice(start, start + step), 0, np.ascontiguousarray(block.T)

    def _open(self) -> Any:
        import h5py

        # The cache holds a band of compressed chunks, so that each is unpacked once.
        return h5py.File(self._path, "r", rdcc_nbytes=2**29, rdcc_nslots=100_003, locking=False)


def _sparse_lines(matrix: Any, lines: np.ndarray, length: int) -> np.ndarray:
    edges, indices, data = matrix["indptr"][lines[0] : lines[-1] + 2], matrix["indices"], matrix["data"]
    block = np.zeros((len(lines), length), np.float32)
    for values, at in zip(block, lines - lines[0], strict=True):
        values[indices[edges[at] : edges[at + 1]]] = data[edges[at] : edges[at + 1]]
    return block


def _texts(column: Any, count: int) -> list[str]:
    """A column of text, which may be stored as categories or with a mask."""
    parts = list(column) if hasattr(column, "keys") else []
    values = column["codes"] if "codes" in parts else column["values"] if parts else column
    if values.shape != (count,):
        raise ValueError("its names do not fit its matrix")
    if "codes" in parts:
        names = [*_texts(column["categories"], min(len(column["categories"]), count)), ""]
        return [names[code] for code in values[:]]
    return [(each.decode() if isinstance(each, bytes) else str(each)).strip() for each in values[:].tolist()]


def _require_counts(path: Path, subjects: int, variants: int) -> None:
    if not (0 < subjects <= MOST_SUBJECTS and 0 < variants <= MOST_VARIANTS):
        raise UserError(
            f"{path} has {subjects:,} subjects and {variants:,} variants. A file of genotypes may have 1 to "
            f"{MOST_SUBJECTS:,} and 1 to {MOST_VARIANTS:,}. Filter it, or split it by chromosome."
        )
