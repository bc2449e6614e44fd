"""ε from noise, and noise from ε, by Opacus's accountants."""

import contextlib
import functools
import math
import warnings
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

from fedquilt.shared_models.errors import UserError

# The PRV accountant's grid grows with ε and with the steps, until it fails or exhausts memory.
PRV_MOST_EPSILON, PRV_MOST_POINTS = 20.0, 1_000_000
PRV_RELATIVE_ERROR, PRV_LEAST_ERROR = 0.005, 0.0005
# Of RDP. High orders suit a small ε. Fractional ones suit a large ε, and are slow under much noise.
LOW_ORDERS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64)
HIGH_ORDERS = (80, 96, 128, 192, 256, 384, 512, 768, 1024)
FRACTIONAL_ORDERS_FROM = 5.0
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
    from opacus.accountants import RDPAccountant

    with warnings.catch_warnings(action="ignore"):
        if near <= PRV_MOST_EPSILON:
            with contextlib.suppress(RuntimeError, ValueError):
                tight = _by_prv(mechanisms, delta, max(near * PRV_RELATIVE_ERROR, PRV_LEAST_ERROR))
                if 0 <= tight < math.inf:
                    # Rounded up, since its last bits vary with the threads, and would vary the noise.
                    return math.ceil(tight * 1e6) / 1e6, "PRV"
        fractional = RDPAccountant.DEFAULT_ALPHAS if near > FRACTIONAL_ORDERS_FROM else []
        return _by_rdp(mechanisms, delta, [*fractional, *LOW_ORDERS, *HIGH_ORDERS]), "RDP"


def _by_rdp(mechanisms: Sequence[Mechanism], delta: float, orders: Sequence[float]) -> float:
    from opacus.accountants import RDPAccountant

    accountant = RDPAccountant()
    accountant.history = [astuple(each) for each in mechanisms]
    return float(accountant.get_epsilon(delta, list(orders)))


def _by_prv(mechanisms: Sequence[Mechanism], delta: float, error: float) -> float:
    """The steps of Opacus's `PRVAccountant`, which spends most of its time sizing its grid by RDP at
    fractional orders. Whole orders give a grid that is at least as safe (Gopi et al., 2021, remark 5.6).
    """
    from opacus.accountants.analysis import prv

    counts, slack = [each.count for each in mechanisms], delta / 1000
    singly = (_by_rdp([replace(each, count=1)], slack / 8 / sum(counts), LOW_ORDERS) for each in mechanisms)
    reach = max(_by_rdp(mechanisms, slack / 4, LOW_ORDERS), *singly, error) + 3
    mesh = error / math.sqrt(sum(counts) * math.log(12 / slack) / 2)
    if 2 * reach / mesh > PRV_MOST_POINTS:
        return math.inf
    domain = prv.Domain.create_aligned(-reach, reach, mesh)
    losses = (prv.PoissonSubsampledGaussianPRV(each.rate, each.noise) for each in mechanisms)
    truncated = (prv.TruncatedPrivacyRandomVariable(loss, domain.t_min, domain.t_max) for loss in losses)
    composed = prv.compose_heterogeneous([prv.discretize(loss, domain) for loss in truncated], counts)
    return float(composed.compute_epsilon(delta, slack, error)[2])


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
