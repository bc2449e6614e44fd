"""What a request may hold. An array of another shape could make a site compute or allocate without bound."""

import numpy as np
import torch

from fedquilt.client.hospital.settings import MEGABYTE, Bounds
from fedquilt.client.privacy.shapes import MALFORMED, MOST_EDGES
from fedquilt.shared_models import payloads
from fedquilt.shared_models.errors import Refusal, UserError, listing
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.packing import pack
from fedquilt.shared_models.saved_model import require_scalings, require_shapes
from fedquilt.shared_models.study import Protocol

MOST_SHARES = 256
MOST_PENALTIES = 16
MOST_SITES = 1000
OTHER_ROUNDS = 100  # more than the stages before and after training need
TIMES_ASKED = 3  # a round is asked again after a fault
VECTORS_PER_REQUEST = 4


def most_rounds(protocol: Protocol) -> int:
    return (protocol.training.rounds + 1) * protocol.model.stages + OTHER_ROUNDS


def require_approvable(protocol: Protocol, bounds: Bounds) -> int:
    """The network's number of weights, found without making room for them."""
    if exceeded := bounds.exceeded(protocol):
        raise UserError(f"{listing(exceeded)}. Ask for less, or raise 'bounds' in site.yaml.")
    with torch.device("meta"):
        weights = Network(protocol, "meta").components.size
    if (needed := weights * 4 * VECTORS_PER_REQUEST // MEGABYTE + 1) > bounds.message_mb:
        raise UserError(
            f"The network's {weights:,} weights need requests of up to {needed:,} MB. "
            "Ask for a smaller one, or raise bounds.message_mb in site.yaml."
        )
    return weights


def require_fitting(request: payloads.Request, protocol: Protocol, network: Network) -> None:
    """The door checks the questions that only a private study asks."""
    try:
        fits = _fits(request.question, protocol, network)
    except (KeyError, ValueError):
        fits = False
    if not fits:
        raise Refusal(MALFORMED)
    if not 0 <= request.round <= most_rounds(protocol):
        raise Refusal("the run has passed the rounds that its study allows")


def _fits(question: payloads.Question, protocol: Protocol, network: Network) -> bool:
    if any(array.dtype.kind not in "bif" for array in pack(question).values()):
        return False
    require_scalings(protocol, getattr(question, "scalings", {}))
    vectors = [getattr(question, name, None) for name in ("weights", "averaged", "squares", "teacher")]
    if fit := getattr(question, "fit", None):
        require_shapes(protocol, fit)
        vectors.append(fit.weights)
    if any(isinstance(each, np.ndarray) and each.shape != (network.components.size,) for each in vectors):
        return False
    match question:
        case payloads.AskHistograms(edges):
            return all(
                cuts.ndim == 2
                and len(cuts) <= Shape.of(protocol.modalities[name]).numbers
                and cuts.shape[1] <= MOST_EDGES
                for name, cuts in edges.items()
            )
        case payloads.AskDirectGradients(_, weights):
            blocks, fits = network.direct.blocks if network.direct else {}, payloads.DIRECT_FOLDS + 2
            return all(
                block.shape[:1] + block.shape[2:] == (fits, len(protocol.classes), blocks[name])
                and block.shape[1] <= MOST_PENALTIES
                for name, block in weights.items()
            )
        case payloads.AskUpdate():
            return 0 <= question.steps <= protocol.training.local_steps
        case payloads.AskBlendLosses(_, shares):
            return shares.ndim == 1 and len(shares) <= MOST_SHARES
        case payloads.AskToKeep(_, terms):
            return 0 < len(terms) <= MOST_SITES and all(np.isfinite(a).all() for a in pack(question).values())
    return True
