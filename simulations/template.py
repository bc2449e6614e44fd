"""A synthetic data folder of a study's shape, for rehearsal and as the hospitals' template."""

import tempfile
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fedquilt.client.data.numerals import parse_number
from fedquilt.client.data.sources import SUBJECTS, check_source
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.extras import require_extra
from fedquilt.shared_models.storage import write_whole
from fedquilt.shared_models.study import Column, Modality, Study, dump_study, parse_study, resolved
from fedquilt.simulations.assignment import site_names
from fedquilt.simulations.partition import named_sites

PER_SITE, PER_SITE_WITH_IMAGES = 200, 40
LEAST_PER_CLASS = 10
MOST_CELLS, MOST_IMAGES = 50_000_000, 50_000
COVERAGE, MISSING_CELLS = 0.9, 0.03
SIGNAL_COLUMNS = 4  # the first of each table
SIGNAL = 0.6  # their correlation with the hidden burden
LARGEST = 1e14
VARIANTS = 200  # where a study of genotypes lists none
SHAPES = {"image": (64, 64), "volume": (16, 32, 32)}
# A spreadsheet takes the small forms of these signs for text, and the reader for the signs themselves.
SMALL_SIGNS = str.maketrans("+-=@", "\ufe62\ufe63\ufe66\ufe6b")
NOTICE = """\
# Synthetic data

`fedquilt synth` made up every subject and value in this folder from a study file alone. No patient is in it,
and a model trained on it says nothing about patients.

Lay out a site's own folder in the same way: the same files and columns, an empty cell for a missing value,
and no row or image for a subject who lacks a modality. Leave out the `site` column, this file and
`study.yaml`.
"""


def write_template(study: Study, out: Path, subjects: int | None, seed: int) -> Path:
    """Write the folder whole or not at all, and give the path of the study in it."""
    if out.is_symlink() or (out.exists() and (not out.is_dir() or any(out.iterdir()))):
        raise UserError(f"{out} exists, and is not an empty folder. Give a new one as --out.")
    check_source({}, study.modalities)
    for name in study.modalities:
        if PureWindowsPath(name).name != name or name == "..":
            raise UserError(f"modalities: '{name}' cannot name a file in the plain layout. Rename it.")
    sites = _sites(study)
    subjects = _size(study, len(sites), subjects)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".synth-", dir=out.parent) as scratch:
        folder = Path(scratch) / "data"
        write_whole(folder / "SYNTHETIC.md", NOTICE)
        write_whole(folder / "study.yaml", dump_study(_plain(study)))
        _write_data(study, folder, np.resize(sites, subjects), np.random.default_rng(seed))
        out.mkdir(exist_ok=True)
        for path in folder.iterdir():
            path.rename(out / path.name)
    return out / "study.yaml"


def _sites(study: Study) -> np.ndarray:
    """Those that the study names, or else a simulation's, and at least one that trains."""
    named, usual = list(dict.fromkeys(name for _, name in named_sites(study))), site_names(study)
    if set(named) <= set(usual):
        named = usual
    if all(study.terms(site).role == "test" for site in named):
        named += [next(f"site_{n}" for n in range(1, len(named) + 2) if f"site_{n}" not in named)]
    return np.array(named, dtype=object)


def _plain(study: Study) -> Study:
    """The study, marked as synthetic, and without what ties it to its own files."""
    keys = {key: value for key, value in resolved(study).items() if key != "mapping"}
    keys["modalities"] = {
        name: {key: value for key, value in modality.items() if key not in ("file", "folder", "panel")}
        for name, modality in keys["modalities"].items()
    }
    marked = {"name": f"synthetic-{study.name}", "description": "Synthetic data, for rehearsal."}
    return parse_study(keys | marked | {"data": "."})


def _size(study: Study, sites: int, subjects: int | None) -> int:
    images = sum(modality.is_image for modality in study.modalities.values())
    columns = sum(len(modality.columns) or VARIANTS for modality in study.modalities.values())
    least = max(LEAST_PER_CLASS * len(study.classes), sites)
    most = min(MOST_CELLS // (columns + 3), MOST_IMAGES // images if images else MOST_CELLS)
    if subjects is None:
        subjects = max(min(sites * (PER_SITE_WITH_IMAGES if images else PER_SITE), most), least)
    if not least <= subjects <= most:
        raise UserError(f"--subjects: give a number from {least:,} to {most:,} for this study.")
    if images:
        require_extra("imaging")
    if any(modality.kind == "genotypes" for modality in study.modalities.values()):
        require_extra("genetics")
    return subjects


def _write_data(study: Study, folder: Path, sites: np.ndarray, rng: np.random.Generator) -> None:
    """Every modality reflects one hidden burden, which grows with the class's place in the study."""
    ids = pd.Index([f"synthetic-{number:05}" for number in range(1, len(sites) + 1)], name="subject_id")
    labels = rng.permutation(np.arange(len(sites)) % len(study.classes))
    burden = labels + 0.4 * rng.standard_normal(len(sites))
    burden = (burden - burden.mean()) / burden.std()
    roster = {"site": [_text(site) for site in sites], "label": _texts(study.classes)[labels]}
    write_table(pd.DataFrame(roster, ids).reset_index(), folder / f"{SUBJECTS}.csv")
    covered = np.zeros(len(sites), bool)
    for name, modality in study.modalities.items():
        terms = {site: study.terms(site).modalities for site in set(sites)}
        declared = np.array([terms[site] is None or name in (terms[site] or ()) for site in sites])
        has = declared & (~covered | (rng.random(len(sites)) < COVERAGE))
        covered |= has
        if modality.is_image:
            _write_images(modality.kind, folder / name, ids[has], burden[has], rng)
        elif modality.kind == "table":
            table = _table(modality, ids[has], burden[has], rng)
            write_table(table.reset_index(allow_duplicates=True), folder / f"{name}.csv")
        elif has.any():
            _write_genotypes(modality, folder / f"{name}.bed", ids[has], burden[has], rng)


def _table(modality: Modality, ids: pd.Index, burden: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    columns = {}
    for index, (name, column) in enumerate(modality.columns.items()):
        signal = SIGNAL * (-1) ** index * (index < SIGNAL_COLUMNS)
        columns[_text(name)] = _cells(
            column, signal * burden + np.sqrt(1 - signal**2) * rng.standard_normal(len(ids))
        )
    table = pd.DataFrame(columns, ids)
    return table.mask(rng.random(table.shape) < MISSING_CELLS)


def _cells(column: Column, scores: np.ndarray) -> np.ndarray:
    """Standard normal scores as a column's categories, or as numbers of which its range spans six."""
    if column.levels:
        names = _texts(column.categories or ("other",))
        return names[(ndtr(scores) * len(names)).astype(int).clip(max=len(names) - 1)]
    low, high = np.clip(column.range or (-3, 3), -LARGEST, LARGEST)
    decimals = 2 - int(np.floor(np.log10(high - low or 1)))
    return ((low + high) / 2 + scores * (high - low) / 6).round(decimals).clip(low, high)


def _write_images(
    kind: str, folder: Path, ids: pd.Index, burden: np.ndarray, rng: np.random.Generator
) -> None:
    """A bright ball on a noisy ground. It grows with the burden."""
    from PIL import Image

    folder.mkdir(parents=True, exist_ok=True)
    axes = np.meshgrid(*(np.linspace(-1, 1, size) for size in SHAPES[kind]), indexing="ij")
    distance = np.sqrt(np.sum(np.square(axes), axis=0))
    for subject, radius in zip(ids, 0.2 + 0.6 * ndtr(burden), strict=True):
        pixels = rng.normal(60 + 120 * (distance < radius), 20).clip(0, 255).astype(np.uint8)
        if kind == "volume":
            np.save(folder / f"{subject}.npy", pixels)
        else:
            Image.fromarray(pixels).save(folder / f"{subject}.png")


def _write_genotypes(
    modality: Modality, path: Path, ids: pd.Index, burden: np.ndarray, rng: np.random.Generator
) -> None:
    """A PLINK set, in which every other variant grows commoner with the burden."""
    from bed_reader import to_bed

    variants = list(modality.columns) or [f"synthetic{number}" for number in range(VARIANTS)]
    chances = ndtr(SIGNAL * burden[:, None] * (np.arange(len(variants)) % 2 == 0) - 0.5)
    alleles = {"allele_1": ["A"] * len(variants), "allele_2": ["G"] * len(variants)}
    to_bed(path, rng.binomial(2, chances).astype(np.int8), {"iid": list(ids), "sid": variants, **alleles})


def _text(name: str) -> str:
    """`write_table` would put an apostrophe before a name such as `+ve`, which would then match nothing."""
    number = not np.isnan(parse_number(name))
    return name if number else name[:1].translate(SMALL_SIGNS) + name[1:]


def _texts(names: tuple[str, ...]) -> np.ndarray:
    return np.array([_text(name) for name in names], dtype=object)
