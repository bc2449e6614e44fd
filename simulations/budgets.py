"""Privacy budgets in a simulation: the sites' caps, and what a budget changes in a study."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fedquilt.client.policy import Policy
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.privacy.plan import plan_for
from fedquilt.shared_models.study import Study
from fedquilt.shared_models.study.presets import with_defaults

# With enough noise, RDP at its highest order bounds ε by less than this for every δ that a study may have.
ATTAINABLE_FROM = 0.1
# A private round is one gradient per site, and the coordinator sets the step size from the noise.
IDLE_UNDER_PRIVACY = {
    "training": (
        "local_steps",
        "batch_size",
        "optimiser",
        "learning_rate",
        "weight_decay",
        "averaging",
        "patience",
        "warmup_rounds",
    ),
    "federation": ("proximal",),
}


def capped(policy: Policy, study: Study) -> Policy:
    """A simulated site accepts its own study's budget, unless `simulation.epsilon_cap` says otherwise."""
    own = max(policy.epsilon_cap, _budget(policy, study))
    return replace(policy, epsilon_cap=study.simulation.epsilon_cap or own)


def _budget(policy: Policy, study: Study) -> float:
    return study.terms(policy.site).epsilon or (study.privacy.epsilon if study.privacy else 0)


def check_budgets(study: Study, policies: Iterable[Policy], doubtful_only: bool = False) -> None:
    """Refuse a budget that cannot be met, before a run's folder is made.

    The accountant brings torch with it. With `doubtful_only`, it is not asked about an ordinary budget.
    """
    for policy in policies if study.privacy else ():
        budget, cap = _budget(policy, study), capped(policy, study).epsilon_cap
        if budget < ATTAINABLE_FROM or not doubtful_only:
            plan_for(study, policy.site)
        if budget > cap:
            raise UserError(
                f"{policy.site} would refuse epsilon {budget:g}, which is past its cap of {cap:g}. "
                "Lower the budget, or raise simulation.epsilon_cap."
            )


def budget_settings(study: Study, epsilon: float) -> dict[str, Any]:
    """The changes that give a study this budget.

    A site with its own keeps it, unless privacy is taken away.
    """
    if math.isfinite(epsilon):
        return {"privacy.epsilon": epsilon}
    sites = {
        name: terms.model_dump(exclude={"epsilon"}, exclude_defaults=True)
        for name, terms in study.sites.items()
    }
    return {"privacy": None, "sites": sites}


def idle_settings(study: Study) -> list[str]:
    """A note on the keys that were changed from their defaults in vain."""
    if study.privacy is None:
        return []
    given = study.model_dump(mode="json")
    changed = [
        f"{part}.{key}"
        for part, keys in IDLE_UNDER_PRIVACY.items()
        for key in keys
        if given[part][key] != with_defaults(given | {part: given[part] | {key: None}})[part].get(key, 0)
    ]
    note = f"A private round is one noised gradient per site, so these have no effect: {listing(changed)}."
    return [note] if changed else []
