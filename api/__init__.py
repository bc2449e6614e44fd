"""Federated multimodal diagnosis for sites that each hold only some modalities."""

from fedquilt.commands import audit, check, compare, init, predict, simulate, sweep, synth
from fedquilt.shared_models.errors import UserError

__all__ = ["UserError", "audit", "check", "compare", "init", "predict", "simulate", "sweep", "synth"]
