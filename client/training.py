"""Local steps on a network's core, and each component's change and weight."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from fedquilt.client.compute import mixes_precision, prefetched, subjects_at_once
from fedquilt.client.replay import REPLAY_FROM, replayed
from fedquilt.shared_models.networks.contract import Batch, can_train, component
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import DeviceDraws, Draws, Rows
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
    users: dict[str, Tensor]  # by component, bool [picks] on the host: the subjects that did in this round


class Step:
    """One step on a batch, changing the `trainable` components of the core in place.

    The host reads nothing from a GPU here, so it can run ahead, and the step can be recorded.
    """

    def __init__(
        self, optimiser: Optimiser, protocol: Protocol, trainable: Collection[str], draws: Draws
    ) -> None:
        network = optimiser.network
        self._optimiser, self._proximal = optimiser, protocol.federation.proximal
        self._start = network.flat.clone() if self._proximal else network.flat
        frozen = (name for name in network.core_components if name not in trainable)
        self._frozen = [part for name in frozen for part in network.components.slices[name]]
        self._mixed = mixes_precision(network, protocol)
        self.draws = draws.on(network.flat.device)
        self.routed: list[str] = []  # the components that say who uses them

    def __call__(self, batch: Batch) -> Tensor:
        """[subjects, 1 + modalities + routed]: each one's loss, what it showed, and what it used."""
        network = self._optimiser.network
        output = network.through_core(batch, replace(Rows.of(batch.present, self.draws), mixed=self._mixed))
        losses = output.loss(batch.labels)
        network.gradient.zero_()
        losses.mean().backward()
        if self._proximal:
            network.gradient.add_(network.flat - self._start, alpha=self._proximal)
        for part in self._frozen:
            network.gradient[part].zero_()
        self._optimiser.step()
        self.routed = list(output.usage)
        shown = batch.present if output.visible is None else output.visible
        used = [torch.stack(list(output.usage.values()), dim=1)] if output.usage else []
        return torch.cat([losses.detach()[:, None], shown, *used], dim=1)


def train(
    optimiser: Optimiser,
    protocol: Protocol,
    subjects: Batch,
    picks: np.ndarray,
    trainable: Collection[str],
    draws: Draws,
    teacher: np.ndarray | None = None,
) -> Trained:
    """Take a step on each row of `picks`."""
    network, step = optimiser.network, Step(optimiser, protocol, trainable, draws)
    assert network.core is not None
    seen, size = subjects.take(torch.from_numpy(picks.ravel())), picks.shape[1]
    if network.direct is not None and protocol.model.stand_in and seen.direct_worth is None:
        seen = replace(seen, direct_worth=network.direct.worth(seen))
    if not seen.images:
        seen, teacher = network.taught(seen, teacher, subjects_at_once(protocol)), None
    replayable = network.core.replayable and not seen.images and len(picks) >= REPLAY_FROM
    if replayable and isinstance(step.draws, DeviceDraws):
        places = torch.arange(picks.size, device=network.flat.device).view(picks.shape)
        results = replayed(lambda chosen: step(seen.take(chosen)), places, step.draws.generator)
    else:
        batches = prefetched(seen.take(slice(first, first + size)) for first in range(0, picks.size, size))
        results = [step(network.taught(batch, teacher)) for batch in batches]

    table, modalities = torch.cat(results).numpy(force=True), tuple(protocol.modalities)
    losses, shown, used = np.split(table, [1, 1 + len(modalities)], axis=1)
    holders = (1 - shown) @ _needs(tuple(trainable), modalities) == 0
    users = dict(
        zip((*trainable, *step.routed), torch.from_numpy(np.hstack([holders, used > 0])).T, strict=True)
    )
    # A round sees a sample of the subjects, so the share that was routed to a component stands for all.
    counts = dict(zip(step.routed, (used.mean(0, dtype=float) * len(subjects)).tolist(), strict=True))
    having = (subjects.present.sum(0) * seen.present.any(0)).tolist()
    counts = {component("tokenizer", name): n for name, n in zip(modalities, having, strict=True)} | counts
    return Trained(
        float(losses.mean(dtype=float)),
        {name: float(counts.get(name, len(subjects))) for name in trainable},
        {name: users[name] for name in trainable},
    )


@functools.lru_cache(maxsize=256)
def _needs(components: tuple[str, ...], modalities: tuple[str, ...]) -> np.ndarray:
    """[modalities, components]: 1 where a component cannot be trained without a modality."""
    others = [set(modalities) - {each} for each in modalities]
    return np.array([[not can_train(name, rest) for name in components] for rest in others], np.float32)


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
