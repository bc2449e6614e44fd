"""Federated multimodal diagnosis for sites that each hold only some modalities."""

from fedquilt.commands import audit, check, init, load_model, predict, report, simulate, synth
from fedquilt.evaluating import evaluate
from fedquilt.experiments import compare, sweep
from fedquilt.explaining import explain
from fedquilt.shared_models.errors import UserError

__all__ = [
    "UserError",
    "audit",
    "check",
    "compare",
    "evaluate",
    "explain",
    "init",
    "load_model",
    "predict",
    "report",
    "simulate",
    "sweep",
    "synth",
]
