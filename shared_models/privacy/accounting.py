"""ε from noise, and noise from ε, by Opacus's accountants."""

import functools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fedquilt.shared_models.errors import UserError

# The PRV accountant's grid grows with ε and with the steps, until it fails or exhausts memory.
PRV_MOST_EPSILON, PRV_MOST_STEPS = 20.0, 5_000
PRV_RELATIVE_ERROR, PRV_LEAST_ERROR = 0.005, 0.0005
LEAST_EPSILON = 0.01
CLOSE_ENOUGH = 0.995
MOST_TRIES = 12


@dataclass(frozen=True)
class Mechanism:
    """`count` Gaussian releases of a sum over a Poisson sample.

    `noise` is in units of the sum's sensitivity.
    """

    noise: float
    rate: float = 1.0
    count: int = 1


def epsilon_of(mechanisms: Sequence[Mechanism], delta: float, near: float) -> tuple[float, str]:
    """An upper bound on the composed ε, and the accountant that gave it. `near` sets the precision."""
    from opacus.accountants import PRVAccountant, RDPAccountant

    rdp, prv = RDPAccountant(), PRVAccountant()
    rdp.history = prv.history = [(each.noise, each.rate, each.count) for each in mechanisms]
    with warnings.catch_warnings(action="ignore"):
        loose = float(rdp.get_epsilon(delta))
        if max(near, loose / 2) > PRV_MOST_EPSILON or sum(each.count for each in mechanisms) > PRV_MOST_STEPS:
            return loose, "RDP"
        try:
            tight = float(prv.get_epsilon(delta, eps_error=max(near * PRV_RELATIVE_ERROR, PRV_LEAST_ERROR)))
        except (RuntimeError, ValueError):
            return loose, "RDP"
    return (tight, "PRV") if 0 <= tight < loose else (loose, "RDP")


@functools.lru_cache(maxsize=256)
def calibrate(
    shape: tuple[Mechanism, ...], epsilon: float, delta: float
) -> tuple[tuple[Mechanism, ...], float, str]:
    """Scale the noise of all mechanisms by one factor, until they cost just under `epsilon`.

    Gives the scaled mechanisms, their ε and the accountant's name.
    """
    best = None
    # The first guess is the classic Gaussian bound. Each later one is a secant step on log ε against
    # log noise.
    scale, slope, last = math.log(math.sqrt(2 * math.log(1 / delta) + epsilon) / epsilon * 0.8), -1.1, None
    for _ in range(MOST_TRIES if epsilon >= LEAST_EPSILON else 0):
        scaled = tuple(replace(each, noise=each.noise * math.exp(scale)) for each in shape)
        cost, accountant = epsilon_of(scaled, delta, epsilon)
        if cost <= epsilon and (best is None or cost > best[1]):
            best = scaled, cost, accountant
        if CLOSE_ENOUGH * epsilon <= cost <= epsilon:
            break
        gap = math.log(max(cost, 1e-9) / (epsilon * (1 + CLOSE_ENOUGH) / 2))
        if last:
            slope = min((gap - last[1]) / (scale - last[0]), -0.5)
        last = scale, gap
        scale -= max(-1.0, min(gap / slope, 1.0))
    if best is None:
        raise UserError(
            f"privacy: no amount of noise can be shown to meet epsilon {epsilon:g} with delta {delta:g}. "
            f"Raise epsilon (to {LEAST_EPSILON} at least) or delta, or lower training.rounds."
        )
    return best
