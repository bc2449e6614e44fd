"""Federated multimodal diagnosis for sites that each hold only some modalities."""

from fedquilt.commands import check, compare, init, predict, simulate
from fedquilt.shared_models.errors import UserError

__all__ = ["UserError", "check", "compare", "init", "predict", "simulate"]
