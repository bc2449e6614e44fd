"""Trying a user's own network on made-up subjects, so that a fault is refused before any training."""

import numpy as np
import torch
from torch import Tensor

from fedquilt.client.privacy.clipping import add_clipped
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.own import OwnCore
from fedquilt.shared_models.networks.rows import Call, Draws, Rows
from fedquilt.shared_models.study import Study
from fedquilt.shared_models.study.own import Own

SUBJECTS = 7
DIRECT_PATH_NOTE = (
    "The direct path is fitted on exact sums, so {} combines only the network's updates. "
    "Set model.direct to false to see the rule alone."
)
LINEAR_NOTE = "The linear network is fitted on exact sums, so {} has no effect on it."


def check_own(study: Study, begun: Study | None = None) -> list[str]:
    """Refuse own code that is missing or unfit, also where a run was `begun` with some. Gives notes."""
    network, rule = study.model.name, study.federation.aggregation
    before = (begun.model.name, begun.federation.aggregation) if begun else (network, rule)
    for keyword, now, earlier in zip(("network", "aggregation"), (network, rule), before, strict=True):
        if isinstance(own := now if isinstance(now, Own) else earlier, Own):
            own.supplied(keyword)
    if isinstance(network, Own):
        _try_network(study, network.label)
    if isinstance(rule, Own) and study.model.direct and not study.privacy:
        return [(LINEAR_NOTE if network == "linear" else DIRECT_PATH_NOTE).format(rule.label)]
    return []


def _try_network(study: Study, label: str) -> None:
    network, generator = Network(study), np.random.default_rng(0)
    core, first = network.core, network.initial_weights(0)
    assert isinstance(core, OwnCore)
    network.load(first + generator.normal(0, 0.05, first.shape))  # so that no path is shut
    everyone = _made_up(core, generator, 2 * SUBJECTS - 1)
    # Two batches that have only their first subject in common.
    batch, mixed = (everyone.take(torch.tensor([0, *range(at, at + SUBJECTS - 1)])) for at in (1, SUBJECTS))

    def losses(subjects: Batch, training: bool, calls: list[Call] | None = None) -> Tensor:
        draws = Draws(np.random.default_rng(0)) if training else None
        return core(subjects, Rows.of(subjects.present, draws, calls)).loss(subjects.labels)

    before = core.untrained
    each = losses(batch, training=True)
    if moved := [path for path, buffer in core.untrained.items() if not torch.equal(buffer, before[path])]:
        raise UserError(
            f"{label} changes {listing(moved)} as it trains, and only parameters are federated and saved. "
            "Use LayerNorm or GroupNorm in place of BatchNorm."
        )
    for training in (False, True) if study.privacy else (False,):
        if not torch.allclose(losses(batch, training)[0], losses(mixed, training)[0], rtol=1e-4, atol=1e-6):
            raise UserError(
                f"{label} gives a subject a result that depends on the others in its batch"
                f"{', so it cannot be trained privately' * training}. "
                "Take no sum or mean over the first axis."
            )
    if study.privacy:
        calls: list[Call] = []
        names, parameters = network.core_components, list(core.parameters())
        norms = add_clipped(losses(batch, True, calls), calls, np.arange(SUBJECTS), 1.0, names)
        slopes = (
            torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True) for loss in each
        )
        true = torch.stack([torch.cat([part.flatten() for part in slope]).norm() for slope in slopes])
        if not torch.allclose(norms, true, rtol=1e-2, atol=1e-5):
            raise UserError(
                f"{label} cannot be trained privately, since its gradients cannot be told apart by "
                "patient. Call each nn.Linear with the subjects in order on the first axis, "
                "and never use its weight directly."
            )


def _made_up(core: OwnCore, generator: np.random.Generator, subjects: int) -> Batch:
    present = generator.random((subjects, len(core.inputs))) < 0.7
    present[:, 0] |= ~present.any(1)
    values = (generator.standard_normal((subjects, width), np.float32) for width in core.inputs.values())
    return Batch(tuple(map(torch.from_numpy, values)), torch.from_numpy(present), torch.arange(subjects) % 2)
