"""Local steps on a network's core, and each component's change and weight."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from fedquilt.client.compute import prefetched
from fedquilt.shared_models.networks.contract import Batch, can_train, component
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Draws, Rows
from fedquilt.shared_models.study import Protocol, Training

SQUARES_DECAY = 0.99


class Optimiser:
    """AdamW on a network's flat vector, or RMSprop where the coordinator lends its mean squared gradients.

    A site keeps nothing between rounds. Adam then starts afresh, and its first steps follow only the
    gradient's sign, which drowns a rare class or column. RMSprop goes on from all sites' `squares`.
    """

    def __init__(
        self, network: Network, settings: Training, squares: np.ndarray | None = None, steps: int = 0
    ) -> None:
        self.network = network
        self._settings = settings
        self._momentum = torch.zeros_like(network.flat)
        self.squares = (
            torch.zeros_like(network.flat) if squares is None else torch.tensor(squares).to(network.flat)
        )
        self._steps = network.flat.new_full((), 0 if squares is None else steps, dtype=torch.float32)

    def step(self) -> None:
        adam = self._settings.optimiser == "adam"
        # The functional form, since building a torch.optim class imports the compiler, which takes a second.
        adamw(
            [self.network.flat],
            [self.network.gradient],
            [self._momentum],
            [self.squares],
            [],
            [self._steps],
            fused=True,
            amsgrad=False,
            beta1=0.9 if adam else 0.0,
            beta2=0.999 if adam else SQUARES_DECAY,
            lr=self._settings.learning_rate,
            weight_decay=self._settings.weight_decay,
            eps=1e-8,
            maximize=False,
        )


@dataclass(frozen=True)
class Trained:
    loss: float  # the mean over the steps
    subjects: dict[str, float]  # by component, how many of the site's subjects train it
    users: dict[str, Tensor]  # by component, bool [picks]: the subjects that did in this round


def train(
    optimiser: Optimiser,
    protocol: Protocol,
    subjects: Batch,
    picks: np.ndarray,
    trainable: Collection[str],
    draws: Draws,
    teacher: np.ndarray | None = None,
) -> Trained:
    """Take a step on each row of `picks`, changing the `trainable` components of the core in place."""
    network = optimiser.network
    assert network.core is not None
    device = network.flat.device
    start = network.flat.clone()
    frozen = [
        part
        for name in network.core_components
        if name not in trainable
        for part in network.components.slices[name]
    ]
    seen = subjects.take(torch.from_numpy(picks.ravel()).to(device))
    if network.direct is not None and protocol.model.stand_in:
        seen = replace(seen, direct_worth=network.direct.worth(seen))
    losses, usages, visible = [], [], []
    size = picks.shape[1]
    for step in prefetched(seen.take(slice(first, first + size)) for first in range(0, picks.size, size)):
        batch = network.taught(step, teacher)
        output = network.through_core(batch, Rows.of(batch.present, draws))
        loss = output.loss(batch.labels).mean()
        network.gradient.zero_()
        loss.backward()
        if protocol.federation.proximal:
            network.gradient.add_(network.flat - start, alpha=protocol.federation.proximal)
        for part in frozen:
            network.gradient[part] = 0
        optimiser.step()
        losses.append(loss.detach())
        usages.append(output.usage)
        visible.append(batch.present if output.visible is None else output.visible)
    usage = {name: torch.cat([each[name] for each in usages]) for name in usages[0]}
    counts = _count_trainers(protocol, subjects.present, seen.present, usage)
    everyone = float(len(subjects))
    shown = torch.cat(visible)
    return Trained(
        float(torch.stack(losses).mean()),
        {name: counts.get(name, everyone) for name in trainable},
        {name: usage[name] if name in usage else _holders(protocol, name, shown) for name in trainable},
    )


def _holders(protocol: Protocol, name: str, visible: Tensor) -> Tensor:
    """The subjects that show the modality which a component belongs to, or all if it belongs to none."""
    modalities = protocol.modalities.keys()
    return visible[:, [not can_train(name, modalities - {each}) for each in modalities]].all(1)


def _count_trainers(
    protocol: Protocol, present: Tensor, seen: Tensor, usage: dict[str, Tensor]
) -> dict[str, float]:
    """A round sees a sample of the subjects, so the share that was routed to a component stands for all."""
    counts = {name: float(used.float().mean()) * len(present) for name, used in usage.items()}
    holders = (present.sum(0) * seen.any(0)).tolist()
    return {
        component("tokenizer", name): float(n) for name, n in zip(protocol.modalities, holders, strict=True)
    } | counts


def pick_batches(
    present: Tensor, size: int, steps: int, complete_first: bool, generator: np.random.Generator
) -> np.ndarray:
    """[steps, size] subjects, without replacement, reshuffled when the subjects run out.

    The paper's warm-up orders the round's subjects by how many modalities they have, most first.
    """
    size = min(size, len(present))
    needed = size * steps
    passes = range(-(-needed // len(present)))
    order = np.concatenate(
        [generator.choice(len(present), min(needed, len(present)), replace=False) for _ in passes]
    )[:needed]
    if complete_first:
        order = order[np.argsort(-present.sum(1).numpy(force=True)[order], kind="stable")]
    return order.reshape(steps, size)
