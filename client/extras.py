"""The libraries of the extras, which a study of plain tables does without."""

import importlib.util

from fedquilt.shared_models.errors import UserError

MODULES = {"parquet": ("pyarrow",), "genetics": ("bed_reader", "h5py"), "imaging": ("pydicom", "nibabel")}


def require_extra(extra: str) -> None:
    if not all(map(importlib.util.find_spec, MODULES[extra])):
        raise UserError(f"These files need FedQuilt's {extra} extra. Run: pip install 'fedquilt[{extra}]'")
