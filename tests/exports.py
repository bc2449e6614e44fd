"""Small synthetic exports: genotype files, DICOM, and folders in the papers' layouts."""

import json

import h5py
import numpy as np
import pandas as pd
from bed_reader import to_bed
from PIL import Image
from pydicom import Dataset
from pydicom.uid import CTImageStorage
from scipy import sparse

from fedquilt.client.data.reader import read_cohort, read_roster
from fedquilt.shared_models.study import parse_study
from imaging import speckle


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def mapped_study(folder, modalities, mapping=None, **keys):
    typed = {"data": folder, "classes": ["well", "ill"], "modalities": modalities, "mapping": mapping}
    return parse_study(typed | keys)


def cohort_of(study, **options):
    return read_cohort(study.data, study, read_roster(study.data, study), **options)


def write_plink(path, dosages, subjects, variants, counted, other):
    properties = {"iid": subjects, "sid": variants, "allele_1": counted, "allele_2": other}
    to_bed(path, np.asarray(dosages, np.float32), properties=properties, num_threads=1)


def write_h5ad(path, dosages, subjects, variants, form=None, **columns):
    """As AnnData writes it, with `columns` of `var` as categories. `form` is csr or csc."""
    text = h5py.string_dtype()
    with h5py.File(path, "w") as file:
        if form is None:
            file["X"] = np.asarray(dosages, np.float32)
        else:
            matrix = sparse.coo_array(np.asarray(dosages, np.float32)).asformat(form)
            for part in "data", "indices", "indptr":
                file[f"X/{part}"] = getattr(matrix, part)
            file["X"].attrs.update({"encoding-type": f"{form}_matrix", "shape": matrix.shape})
        for table, names in ("obs", subjects), ("var", variants):
            file[f"{table}/_index"] = np.array(list(names), text)
            file[table].attrs["_index"] = "_index"
        for name, values in columns.items():
            codes, categories = pd.factorize(np.array(values, object))
            file[f"var/{name}/codes"], file[f"var/{name}/categories"] = codes, categories.astype(text)


def write_dicom(path, pixels, photometric="MONOCHROME2", **attributes):
    dataset = Dataset()
    dataset.SOPClassUID = CTImageStorage
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update({"SeriesInstanceUID": "1.2.3"} | attributes)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_adni(folder, count=45):
    rng, index = np.random.default_rng(0), np.arange(count)
    ids, stage = [f"{2 + 9 * (at % 2):03}_S_{4000 + at}" for at in index], index % 3 + 1
    latest = pd.DataFrame(
        {"PTID": ids, "EXAMDATE": "2021-03-04", "ST29SV": 4000 - 300 * stage, "ST13TA": 2.5}
    )
    latest.loc[0, "ST13TA"] = -4
    visits = pd.concat([latest, latest.assign(EXAMDATE="2019-12-31", ST29SV=1)]).assign(
        ST13SA=7, STATUS="done"
    )
    tables = {
        "label.csv": pd.DataFrame({"PTID": ids, "DIAGNOSIS": stage.astype(float)}),
        "image/UCSFFSX7_09Jan2025.csv": visits,
        "clinical/clinical_merged.csv": pd.DataFrame(
            {"PTID": ids, "AGE": rng.normal(size=count), "PTGENDER": index % 2 * 2 - 1, "PTADDX_2010": stage}
        ),
        "biospecimen/biospecimen_merged.csv": pd.DataFrame({"PTID": ids, "TAU": stage + rng.random(count)})[
            5:
        ],
    }
    splits = {"training": ids[:-18], "validation": ids[-18:-9], "testing": ids[-9:]}
    files = {name: table.to_csv(index=False) for name, table in tables.items()}
    write_files(folder, files | {"PTID_splits.json": json.dumps(splits)})
    (folder / "genomic").mkdir()
    dosages = rng.choice([0, 1, 2, np.nan], (count - 5, 1500))
    write_h5ad(folder / "genomic/genomic_merged.h5ad", dosages, ids[:-5], [f"rs{at}" for at in range(1500)])
    return folder


def write_gamma(folder, count=24):
    for number in range(1, count + 1):
        home = folder / "multi-modality_images" / f"{number:04}"
        (home / home.name).mkdir(parents=True)
        Image.fromarray(speckle(number, (20, 24, 3))).save(home / f"{home.name}.jpg")
        for depth in 2, 10, 1:
            Image.fromarray(speckle(number, high=20 * depth)).save(home / home.name / f"{depth}_image.jpg")
    grades = np.eye(3, dtype=int)[np.arange(count) % 3]
    table = pd.DataFrame(grades, pd.RangeIndex(1, count + 1, name="data"), ["non", "early", "mid_advanced"])
    table.to_excel(folder / "glaucoma_grading_training_GT.xlsx")
    return folder


def write_harvard(folder, count=24, summary_in="Glaucoma"):
    rows = []
    for number in range(1, count + 1):
        use, name = ("test", "validation", "training", "training")[number % 4], f"data_{number:05}.npz"
        home = folder / "Glaucoma" / use.title()
        home.mkdir(parents=True, exist_ok=True)
        scans = speckle(number, (4, 10, 10)) if number > 1 else np.array([])
        np.savez(home / name, slo_fundus=speckle(number), oct_bscans=scans, race=np.array({"pickled": 1}))
        rows.append({"filename": name, "age": 60, "glaucoma": ("no", "yes")[number % 3 == 0], "use": use})
    pd.DataFrame(rows).to_csv(folder / summary_in / "data_summary_glaucoma.csv", index=False)
    return folder
