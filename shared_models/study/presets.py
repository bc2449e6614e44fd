"""The value of each setting that a study leaves out. One rule serves every cohort."""

from typing import Any

from fedquilt.shared_models.study.options import ModelSettings

_SWITCHES = {
    "reconstruction": "generate",
    "decomposition": True,
    "distributions": True,
    "disentangle": True,
    "temperature": 2.0,
    "information_weight": 0.001,
    "proxy_weight": 1.0,
}

_MODEL: dict[str, dict[str, Any]] = {
    "auto": {
        **_SWITCHES,
        "direct": True,
        "bins": 32,
        "tokenizer": "dense",
        "width": 16,
        "tokens": 1,
        "heads": 1,
        "feed_forward": 2,
        "dropout": 0.2,
        "modality_dropout": 0.15,
        "reconstruction_weight": 1.0,
        "generator_layers": 1,
        "experts": 4,
        "top_k": 2,
        "proxies": 4,
        "distillation": "self",
        "logit_loss": "softened",
    },
    "paper": {
        **_SWITCHES,
        "direct": False,
        "bins": 0,
        "tokenizer": "chunks",
        "width": 128,
        "tokens": 16,
        "heads": 4,
        "feed_forward": 4,
        "dropout": 0.5,
        "modality_dropout": 0.0,
        "reconstruction_weight": 1.0,
        "generator_layers": 2,
        "experts": 16,
        "top_k": 4,
        "proxies": 16,
        "distillation": "teacher",
        "logit_loss": "relations",
    },
}

_NETWORK: dict[str, dict[str, Any]] = {
    "cerd": {},
    "linear": {"direct": True},
    "mlp": {"direct": False},
    "imdr": {"modality_dropout": 0.4},
}
_OWN_NETWORK = {"direct": False}

_TRAINING: dict[str, dict[str, Any]] = {
    "auto": {
        "rounds": 200,
        "local_steps": 1,
        "batch_size": 512,
        "optimiser": "rmsprop",
        "weight_decay": 0.3,
        "averaging": 0.9,
        "patience": 30,
        "warmup_rounds": 0,
    },
    "paper": {
        "rounds": 50,
        "local_steps": 50,
        "batch_size": 8,
        "optimiser": "adam",
        "learning_rate": 1e-4,
        "weight_decay": 0.0,
        "averaging": 0.0,
        "patience": 15,
        "warmup_rounds": 5,
    },
}

# Shared among a round's local steps, so that more of them do not take the sites further apart.
_RATE_PER_ROUND = 4e-3

# Under privacy the noise regularises, and every input adds to the norm that is clipped.
_PRIVATE_MODEL: dict[str, dict[str, Any]] = {
    "auto": {"bins": 0, "dropout": 0.0},
    "paper": {"logit_loss": "softened"},
}
_BINS_FROM_EPSILON, _PRIVATE_BINS = 2.0, 8
_PRIVATE_TRAINING = {"rounds": 40}

# The direct path cannot see pixels, so a blend would drown them. Decay would wear pretrained weights away.
_END_TO_END_MODEL = {"direct": False}
_END_TO_END_TRAINING: dict[str, dict[str, Any]] = {
    "auto": {"local_steps": 8, "batch_size": 16, "weight_decay": 0.0},
    "paper": {},
}

# Momentum belongs in one place: at the coordinator, unless the sites' Adam already has it.
_MOMENTUM = {"learning_rate": 1.0, "momentum": 0.9}
_PRIVATE_MOMENTUM = {"learning_rate": 1.0, "momentum": 0.8}
_PLAIN_MEAN = {"learning_rate": 1.0, "momentum": 0.0}
_ADAM = {"learning_rate": 0.01, "momentum": 0.9}


def with_defaults(study: dict[str, Any]) -> dict[str, Any]:
    """Fill in a study as it was typed. What is malformed passes through, for validation to name."""
    model = _filled(study.get("model"), {"name": "cerd", "preset": "auto"})
    preset = "paper" if _get(model, "preset") == "paper" else "auto"
    private = study.get("privacy") is not None
    sizes = (
        _MODEL[preset]
        | _NETWORK.get(_get(model, "name"), _OWN_NETWORK)
        | (_PRIVATE_MODEL[preset] if private else {})
    )
    if private and preset == "auto" and _number(_get(study["privacy"], "epsilon")) >= _BINS_FROM_EPSILON:
        sizes["bins"] = _PRIVATE_BINS
    steps = _TRAINING[preset]
    if _trains_an_encoder(study.get("modalities")) and _get(model, "name") != "linear":
        sizes, steps = sizes | _END_TO_END_MODEL, steps | _END_TO_END_TRAINING[preset]
    model = _filled(model, sizes)
    training = _filled(study.get("training"), steps | (_PRIVATE_TRAINING if private else {}))
    training = _filled(
        training, {"learning_rate": _RATE_PER_ROUND / max(_number(_get(training, "local_steps")), 1)}
    )
    step = _PLAIN_MEAN if _get(training, "optimiser") == "adam" else _MOMENTUM
    step = _PRIVATE_MOMENTUM if private else step
    federation = study.get("federation")
    return {
        **study,
        "model": _filled(
            model,
            {"stand_in": _get(model, "direct") if _get(model, "name") == "cerd" and not private else False},
        ),
        "training": training,
        "federation": _filled(federation, _ADAM if _get(federation, "optimiser") == "adam" else step),
        "calibration": _filled(study.get("calibration"), {} if is_resolved(study) else {"method": "affine"}),
    }


def is_resolved(study: dict[str, Any]) -> bool:
    """Whether a study spells out its presets, as a stored or sent one does. No new default applies to it."""
    model, fields = study.get("model"), ModelSettings.model_fields
    return isinstance(model, dict) and all(key in model for key in fields if fields[key].is_required())


def _trains_an_encoder(modalities: Any) -> bool:
    return isinstance(modalities, dict) and any(_get(m, "frozen") == "False" for m in modalities.values())


def _get(section: Any, key: str) -> str:
    return str(section.get(key)) if isinstance(section, dict) else ""


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return 0.0


def _filled(section: Any, defaults: dict[str, Any]) -> Any:
    if isinstance(section, dict | None):
        return defaults | {key: value for key, value in (section or {}).items() if value is not None}
    return section
