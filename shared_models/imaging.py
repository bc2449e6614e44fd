"""The libraries of the `imaging` extra, which a study of tables does without."""

import importlib.util

from fedquilt.shared_models.errors import UserError

MODULES = ("PIL", "monai", "huggingface_hub")


def require_imaging() -> None:
    if not all(map(importlib.util.find_spec, MODULES)):
        raise UserError("Images need FedQuilt's imaging extra. Run: pip install 'fedquilt[imaging]'")
