"""A linear layer's gradient, kept as the outer products that it is the sum of, and each row's norm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedquilt.shared_models.networks.transfer import sent

ROUNDING_MARGIN = 4


@dataclass(frozen=True)
class Products:
    """Rows in the order of their groups. Each adds its tokens' outer products to its group's gradient."""

    weight: Tensor  # where the sum goes: [groups, inputs, outputs]
    bias: Tensor | None  # likewise: [groups, 1, outputs]
    inputs: Tensor | None  # [rows, tokens, inputs], or None for a single input of one
    gradients: Tensor  # [rows, tokens, outputs]
    groups: np.ndarray  # [rows]
    patients: np.ndarray  # [rows]


def joined(calls: Sequence[Products], patients: int) -> Products:
    """One row per group and patient, with the tokens of all its rows side by side, padded with zeros."""
    keys = np.concatenate([call.groups * patients + call.patients for call in calls])
    if len(calls) == 1 and (keys[1:] > keys[:-1]).all():
        return calls[0]
    keys = np.repeat(keys, np.concatenate([np.full(*call.gradients.shape[:2]) for call in calls]))
    order = keys.argsort(kind="stable")  # of the tokens
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sizes, places = np.diff(starts, append=len(keys)), np.empty_like(order)
    most = int(sizes.max())
    places[order] = np.arange(len(keys)) + np.repeat(np.arange(len(starts)) * most - starts, sizes)
    by_call = sent(torch.from_numpy(places), calls[0].gradients.device).split(
        [math.prod(call.gradients.shape[:2]) for call in calls]
    )

    def side_by_side(parts: list[Tensor]) -> Tensor:
        padded = parts[0].new_zeros(len(starts) * most, parts[0].shape[2])
        for own, part in zip(by_call, parts, strict=True):
            padded.index_add_(0, own, part.flatten(0, 1))
        return padded.unflatten(0, (len(starts), most))

    inputs = [call.inputs for call in calls if call.inputs is not None]
    groups, owners = np.divmod(keys[order[starts]], patients)
    return replace(
        calls[0],
        inputs=side_by_side(inputs) if inputs else None,
        gradients=side_by_side([call.gradients for call in calls]),
        groups=groups,
        patients=owners,
    )


def multiplied_out(products: Products) -> list[Products]:
    """Each row's own gradient, for the weight and for the bias. Nothing if they would be large.

    With many tokens this takes about the memory of its factors, and spares the Gram matrices.
    """
    inputs, gradients, (_, tokens, outputs) = products.inputs, products.gradients, products.gradients.shape
    if inputs is None or tokens == 1 or inputs.shape[2] * outputs > 2 * tokens * (inputs.shape[2] + outputs):
        return []
    own = [(products.weight, inputs.mT @ gradients)]
    if products.bias is not None:
        own.append((products.bias, gradients.sum(1)))
    return [
        replace(
            products,
            weight=into.flatten(1)[:, None],
            bias=None,
            inputs=None,
            gradients=each.flatten(1)[:, None],
        )
        for into, each in own
    ]


def squared_norms(products: Products) -> Tensor:
    """Of each row's gradient, summed over its tokens.

    Terms that cancel leave a rounding error, and a small factor's square underflows beside a huge one's.
    Weights chosen for the purpose could blow either up, so a margin is added for each.
    """
    inputs, gradients, has_bias = products.inputs, products.gradients, products.bias is not None
    tokens = gradients.shape[1]
    if tokens == 1:
        return _squares(gradients) if inputs is None else _squares(gradients).mul_(_squares(inputs, has_bias))
    margin = ROUNDING_MARGIN * torch.finfo(gradients.dtype).eps * tokens
    if inputs is None:
        return _squares(gradients.sum(1)) + margin * _squares(gradients)
    terms = _gram(inputs).add_(has_bias).mul_(_gram(gradients))  # [rows, tokens, tokens]
    return terms.sum((1, 2)).clamp_(min=0) + margin * terms.diagonal(dim1=1, dim2=2).sum(1)


def _squares(rows: Tensor, plus: float = 0) -> Tensor:
    norms = torch.linalg.vector_norm(rows, dim=tuple(range(1, rows.dim())))
    return norms.mul_(norms).add_(_underflow(rows) + plus)


def _gram(rows: Tensor) -> Tensor:
    gram = rows.bmm(rows.mT)
    gram.diagonal(dim1=1, dim2=2).add_(_underflow(rows))
    return gram


def _underflow(rows: Tensor) -> float:
    """The most that a row's sum of squares can lose to numbers too small to square."""
    return math.prod(rows.shape[1:]) * torch.finfo(rows.dtype).tiny
