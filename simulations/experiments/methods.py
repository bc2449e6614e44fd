"""The methods that `compare` knows by name, and the groups that make the papers' tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedquilt.shared_models.errors import UserError, suggest
from fedquilt.shared_models.folders import OWN_STUDY
from fedquilt.shared_models.study import Study
from fedquilt.simulations.experiments import baselines
from fedquilt.simulations.experiments.procedures import (
    Procedure,
    alone,
    federated,
    fine_tuned,
    held_out,
    on_pool,
    pooled,
)

Settings = Mapping[str, Any]

FEDPROX_WEIGHT, FEDPROX_STEPS = 0.1, 5
NO_DIRECT_PATH = {"model.direct": False, "model.stand_in": False}


@dataclass(frozen=True)
class Method:
    description: str
    procedure: Procedure = federated
    settings: Settings | Callable[[Study], Settings] = field(default_factory=dict)  # changes to the study
    private: bool = True  # False where nothing leaves a site, or all is pooled, so that no budget applies
    trains_encoders: bool = True  # False where it needs an image as a table of frozen features
    uses_network: bool = True  # False where `model`, `training` and `federation` play no part
    local_steps: bool = False  # True where it differs in the sites' own steps, which a private round lacks

    def changes(self, study: Study) -> dict[str, Any]:
        return dict(self.settings(study) if callable(self.settings) else self.settings)

    def objection(self, study: Study) -> str | None:
        """Why it cannot be run on this study, and what to do."""
        if study.end_to_end and not self.trains_encoders:
            return (
                f"needs frozen features, and '{study.end_to_end[0]}' has 'frozen: false'. "
                "List the methods without it, or freeze the encoder."
            )
        if study.privacy and self.local_steps:
            return (
                "needs local steps, and a private round is one gradient. Leave it out, or remove 'privacy'."
            )
        return None


def _fedprox(study: Study) -> Settings:
    """The proximal term is zero at a round's first step, so it takes several to have any effect."""
    steps = study.training.local_steps
    return {
        "federation.aggregation": "fedavg",
        "federation.proximal": study.federation.proximal or FEDPROX_WEIGHT,
        "training.local_steps": steps if steps > 1 else FEDPROX_STEPS,
    }


def _baseline(description: str, baseline: baselines.Baseline) -> Method:
    return Method(description, on_pool(baseline), private=False, trains_encoders=False, uses_network=False)


def _paper(description: str, network: str, **switches: Any) -> Method:
    """One paper's network at the study's sizes. The direct path would hide its parts, so that is off."""

    def settings(study: Study) -> Settings:
        # A part that the study switched off is put back as its preset has it.
        whole = dict.fromkeys(["reconstruction", "decomposition", "distributions", "disentangle"])
        whole |= {key: None for key in ("experts", "proxies") if not getattr(study.model, key)}
        return NO_DIRECT_PATH | {
            f"model.{key}": v for key, v in (whole | switches | {"name": network}).items()
        }

    return Method(description, settings=settings)


METHODS = {
    "federated": Method("the study as it is"),
    "fedavg": Method("with FedAvg", settings={"federation.aggregation": "fedavg"}),
    "fedprox": Method("with FedProx", settings=_fedprox, local_steps=True),
    "finetuned": Method("fine-tuned at each site", fine_tuned),
    "heldout": Method("each site left out of training", held_out),
    "linear": Method(
        "the direct path alone",
        settings={"model.name": "linear", "model.direct": True},
        trains_encoders=False,
    ),
    "network": Method("without the direct path", settings=NO_DIRECT_PATH),
    "mlp": Method("a plain network", settings={"model.name": "mlp", **NO_DIRECT_PATH}),
    "local": Method("each site alone", alone, private=False),
    "pooled": Method("the study on pooled data", pooled, private=False),
    "logistic": _baseline("pooled logistic regression", baselines.logistic),
    "boosting": _baseline("pooled gradient boosting", baselines.boosting),
    "svm": _baseline("pooled linear SVM", baselines.svm),
    "perceptron": _baseline("pooled five-layer MLP", baselines.perceptron),
    "cerd": _paper("CERD", "cerd"),
    "flex-moe": _paper("Flex-MoE's static bank", "cerd", reconstruction="static", decomposition=False),
    "cerd-no-decomposition": _paper("CERD without decomposition", "cerd", decomposition=False),
    "cerd-static-fill": _paper("CERD with static fill", "cerd", reconstruction="static"),
    "cerd-no-reconstruction": _paper("CERD without reconstruction", "cerd", reconstruction="none"),
    "cerd-no-experts": _paper("CERD without experts", "cerd", experts=0),
    "imdr": _paper("IMDR", "imdr"),
    "imdr-features": _paper("plain features", "imdr", distributions=False, proxies=0, disentangle=False),
    "imdr-distributions": _paper("distributions", "imdr", proxies=0, disentangle=False),
    "imdr-no-proxies": _paper("IMDR without proxies", "imdr", proxies=0),
    "imdr-no-disentangling": _paper("IMDR without disentangling", "imdr", disentangle=False),
}

DEFAULT = "default"
GROUPS = {
    DEFAULT: ("federated", "fedavg", "linear", "local", "pooled", "logistic", "boosting"),
    "sites": ("federated", "finetuned", "heldout", "local"),
    "cerd-table1": ("cerd", "flex-moe", "perceptron", "svm"),
    "cerd-table2": ("cerd", *(name for name in METHODS if name.startswith("cerd-"))),
    "imdr-table2": ("imdr", *(name for name in METHODS if name.startswith("imdr-"))),
}


def chosen_methods(names: Sequence[str], study: Study) -> list[str]:
    """Each method once, with groups spelt out. The default group leaves out what does not suit the study."""
    chosen = []
    for name in names:
        if name not in METHODS and name not in GROUPS:
            raise UserError(f"--methods: there is no method '{name}'. {suggest(name, [*METHODS, *GROUPS])}")
        chosen += [m for m in GROUPS.get(name, [name]) if name != DEFAULT or not METHODS[m].objection(study)]
    return list(dict.fromkeys(chosen))


def reference_among(methods: Sequence[str], named: str | None) -> str:
    if named is not None and named not in methods:
        raise UserError(f"--reference: '{named}' is not among the methods. {suggest(named, methods)}")
    return named or (OWN_STUDY if OWN_STUDY in methods else methods[0])
