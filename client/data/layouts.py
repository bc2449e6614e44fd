"""The papers' cohorts as they are distributed: where their files lie, and each paper's settings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedquilt.client.data.formats import Heading, read_table
from fedquilt.client.data.outline import Outline
from fedquilt.client.data.paths import Match, find
from fedquilt.client.data.sources import check_source
from fedquilt.shared_models.errors import UserError, listing, suggest

ADNI_IMAGE_COLUMNS = re.compile(r"ST.*(CV|TA|SV)")
ADNI_GIVEAWAYS = ("PTCOGBEG", "PTADDX", "PTADBEG")
HARVARD_CLASSES = {
    "amd": ["normal", "early amd", "intermediate amd", "late amd"],
    "dr": ["non-vision threatening dr", "vision threatening dr"],
    "glaucoma": ["no", "yes"],
}


def layout_outline(layout: str, folder: Path) -> Outline:
    if layout.lower() not in LAYOUTS:
        raise UserError(f"--layout: '{layout}' is not known. {suggest(layout, LAYOUTS)}")
    check_source(folder, ())
    return LAYOUTS[layout.lower()](folder)


def _adni(folder: Path) -> Outline:
    subjects: dict[str, Any] = {
        "label": {"column": "DIAGNOSIS", "values": {"1": "CN", "2": "MCI", "3": "AD"}},
        "site": {"column": "PTID", "pattern": r"^(\d+)_S_"},
    }
    if _found(folder, "PTID_splits.json"):
        subjects["split"] = {"lists": "PTID_splits.json", "values": {"training": "train", "testing": "test"}}
    files: dict[str, dict[str, Any]] = {
        "image": {"file": "image/UCSFFSX7_*.csv", "missing": [-4, -1]},
        "genomic": {"file": "genomic/genomic_merged.h5ad"},
        "clinical": {"file": "clinical/clinical_merged.csv", "missing": [-4]},
        "biospecimen": {"file": "biospecimen/biospecimen_merged.csv", "missing": [-4]},
    }
    held = {name: keys for name, keys in files.items() if _found(folder, keys["file"])}
    if "image" in held:
        table = read_table(folder / _one(folder, held["image"]["file"], "ADNI"), Heading(("PTID",)))
        dates = [name for name in ("EXAMDATE", "update_stamp") if table.find(name) is not None]
        held["image"] |= {"latest": dates, "ties": "last"}

    def keeps(modality: str, column: str) -> bool:
        if modality == "image":
            return bool(ADNI_IMAGE_COLUMNS.fullmatch(column))
        return not column.upper().startswith((*ADNI_GIVEAWAYS, "DIAGNOSIS"))

    labels = {"file": _one(folder, "label.csv", "ADNI"), "columns": subjects}
    if not held:
        raise UserError(f"{folder} has none of {listing(keys['file'] for keys in files.values())}. Add one.")
    return Outline(
        "adni",
        folder,
        ["CN", "MCI", "AD"],
        {name: {"kind": "genotypes"} if name == "genomic" else {} for name in held},
        {"id": "PTID", "subjects": labels, "modalities": held},
        {"name": "cerd", "preset": "paper"},
        keeps,
        [
            f"There is no {folder / keys['file']}, so {name} is left out."
            for name, keys in files.items()
            if name not in held
        ],
    )


def _gamma(folder: Path) -> Outline:
    classes = ["non", "early", "mid_advanced"]
    labels = _one(folder, "glaucoma_grading_training_GT.xlsx", "GAMMA")
    images = _one(folder, "multi-modality_images", "GAMMA")
    mapping = {
        "subjects": {
            "file": labels,
            "id": "data",
            "id_digits": 4,
            "columns": {"label": {"one_hot": [*classes]}},
        },
        "modalities": {
            "fundus": {"file": f"{images}/{{id}}/{{id}}.jpg"},
            "oct": {"file": f"{images}/{{id}}/{{id}}"},
        },
    }
    return _eye_study("gamma", folder, classes, mapping)


def _harvard30k(folder: Path) -> Outline:
    """One disease. Its summary lies in its own folder, or in the one above."""
    diseases = [
        match.path for name in HARVARD_CLASSES for match in _found(folder, name) if match.path.is_dir()
    ]
    if len(diseases) > 1:
        raise UserError(f"{folder} holds several diseases. Give the folder of one: {listing(diseases)}.")
    home = (diseases[0] if diseases else folder).resolve()
    summary = f"data_summary_{home.name.lower() if home.name.lower() in HARVARD_CLASSES else '*'}.csv"
    above = "*" not in summary and not _found(home, summary) and _found(home.parent, summary)
    root, within = (home.parent, f"{home.name}/") if above else (home, "")
    summary = _one(root, summary, "Harvard-30k")
    disease = summary.lower().removeprefix("data_summary_").removesuffix(".csv")
    if disease not in HARVARD_CLASSES:
        raise UserError(
            f"{root / summary} names no disease of Harvard-30k. {suggest(disease, HARVARD_CLASSES)}"
        )
    columns = {"label": disease, "split": {"column": "use", "values": {"training": "train"}}}
    files = f"{within}*/{{id}}.npz"
    mapping = {
        "subjects": {"file": summary, "id": "filename", "id_pattern": r"(.+)\.npz$", "columns": columns},
        "modalities": {
            "fundus": {"file": files, "array": "slo_fundus"},
            "oct": {"file": files, "array": "oct_bscans"},
        },
    }
    return _eye_study(f"harvard30k-{disease}", root, HARVARD_CLASSES[disease], mapping)


def _eye_study(name: str, folder: Path, classes: list[str], mapping: dict[str, Any]) -> Outline:
    modalities: dict[str, dict[str, Any]] = {
        "fundus": {"kind": "image", "encoder": "resnet50", "size": 448},
        "oct": {"kind": "volume", "encoder": "resnet50", "size": 256, "axes": [0], "slices": 16},
    }
    return Outline(name, folder, classes, modalities, mapping, {"name": "imdr", "preset": "paper"})


def _found(folder: Path, template: str) -> list[Match]:
    return find(Match(folder, {}), template)


def _one(folder: Path, template: str, cohort: str) -> str:
    found = [match.path.relative_to(folder).as_posix() for match in _found(folder, template)]
    if not found:
        raise UserError(f"{folder} has no {template}. Give the folder of {cohort} that holds it.")
    if len(found) > 1:
        raise UserError(f"{folder} holds {listing(found)}. Keep one.")
    return found[0]


LAYOUTS: dict[str, Callable[[Path], Outline]] = {"adni": _adni, "gamma": _gamma, "harvard30k": _harvard30k}
