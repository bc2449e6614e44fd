"""The libraries of the extras, which a study of plain tables does without."""

import importlib.util

from fedquilt.shared_models.errors import UserError

# By extra: what needs it, and its modules.
EXTRAS = {
    "genetics": ("Genotypes need", ("bed_reader", "h5py")),
    "imaging": ("Images need", ("PIL", "monai", "huggingface_hub", "pydicom", "nibabel")),
    "parquet": ("Parquet files need", ("pyarrow",)),
    "ray": ("--engine ray needs", ("ray",)),
}


def require_extra(extra: str) -> None:
    need, modules = EXTRAS[extra]
    if not all(map(importlib.util.find_spec, modules)):
        raise UserError(f"{need} FedQuilt's {extra} extra. Run: pip install 'fedquilt[{extra}]'")
