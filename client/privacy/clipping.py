"""The sum of each patient's clipped gradient, from one backward pass.

A layer's gradient for a patient is the sum of outer products of its inputs and its outputs' gradients, over
the rows and tokens that the patient owns. So its norm comes from Gram matrices, and the clipped sum is one
product. Calls that share a weight and a patient have cross terms, and are joined before the norm is taken.
A `Block`, such as an image encoder, has no such rule: its gradient is computed a patient at a time.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedquilt.shared_models.networks.layers import Block, Layer, Linear
from fedquilt.shared_models.networks.rows import Call

ROUNDING_MARGIN = 4


@dataclass(frozen=True)
class _Use:
    """All rows of one layer's calls, ordered by group."""

    weight: Tensor  # where the sum goes: [groups, ...]
    bias: Tensor | None  # likewise
    inputs: Tensor | None  # [rows, tokens, inputs], or None where `gradients` are the weight's own
    gradients: Tensor  # [rows, tokens, outputs]
    patients: Tensor  # [rows]
    counts: list[int]  # rows per group
    sent: list[bool]  # per group: whether its component is released
    repeats: bool  # whether a patient may own several rows of a group

    @property
    def groups(self) -> Tensor:
        """Each row's."""
        return torch.repeat_interleave(torch.tensor(self.counts, device=self.patients.device))


def clip_factors(norms: Tensor, clip: float) -> Tensor:
    """What to scale each patient's gradient by. One that is not finite adds zero."""
    return torch.where(norms.isfinite(), (clip / norms).clamp(max=1), 0)


def add_clipped(
    losses: Tensor, calls: list[Call], patients: Tensor, clip: float, components: Collection[str]
) -> Tensor:
    """Add to each parameter's `grad`, for the named components. Gives each patient's norm before clipping.

    `losses` and `patients` have an entry per subject, and a patient's loss is the mean of its subjects'.
    Patients are numbered from zero, with none skipped. `calls` is emptied, to free memory on the way.
    """
    subjects = torch.bincount(patients)
    total = (losses / subjects[patients]).sum()
    gradients = torch.autograd.grad(total, [call.outputs for call in calls], allow_unused=True)
    by_layer: dict[Layer, list[tuple[Call, Tensor]]] = {}
    for call, gradient in zip(calls, gradients, strict=True):
        assert isinstance(call.layer, Layer)
        if (
            gradient is not None
            and gradient.numel()
            and any(name in components for name in call.layer.components)
        ):
            by_layer.setdefault(call.layer, []).append((call, gradient))

    calls.clear()
    del gradients
    blocks = {layer: by_layer.pop(layer) for layer in list(by_layer) if isinstance(layer, Block)}

    with torch.no_grad():
        several = len(subjects) < len(patients)
        squares, uses = losses.new_zeros(len(subjects)), []
        for layer in list(by_layer):
            uses += _measure(_join(layer, by_layer.pop(layer), patients, components, several), squares)
        for patient in range(len(subjects)) if blocks else ():
            _add_blocks(blocks, patients == patient, squares[patient], clip)
        norms = squares.sqrt()
        factors, sound = clip_factors(norms, clip), bool(norms.isfinite().all())
        for use in uses:
            _add_sum(use, factors, sound)
    return norms


def _add_blocks(
    blocks: dict[Block, list[tuple[Call, Tensor]]], own: Tensor, square: Tensor, clip: float
) -> None:
    """Complete one patient's squared norm in place, and add its clipped gradient to the blocks."""
    gradients = {}
    for block, made in blocks.items():
        inputs = torch.cat(
            [call.inputs[own[call.rows.subjects]] for call, _ in made if call.inputs is not None]
        )
        if len(inputs):
            upstream = torch.cat([gradient[own[call.rows.subjects]] for call, gradient in made])
            with torch.enable_grad():
                (gradients[block],) = torch.autograd.grad(block.compute(inputs), block.weight, upstream)
            square += gradients[block].square().sum(dtype=torch.float64)
    if factor := float(clip_factors(square.sqrt(), clip)):
        for block, gradient in gradients.items():
            assert block.weight.grad is not None
            block.weight.grad.add_(gradient, alpha=factor)


def _join(
    layer: Layer,
    made: list[tuple[Call, Tensor]],
    patients: Tensor,
    components: Collection[str],
    several: bool,
) -> _Use:
    sent = [name in components for name in layer.components]
    linear = isinstance(layer, Linear)
    weight, bias = (
        layer.weight.grad,
        layer.bias.grad if isinstance(layer, Linear) and layer.bias is not None else None,
    )
    assert weight is not None
    tokens = [math.prod(gradient.shape[1:-1]) if linear else 1 for _, gradient in made]
    common = math.gcd(*tokens)
    parts = []
    for (call, gradient), own in zip(made, tokens, strict=True):
        rows, each = len(gradient) * own // common, own // common
        inputs = None if call.inputs is None else call.inputs.reshape(rows, common, -1)
        owners = patients[call.rows.subjects]
        counts = [rows] if len(sent) == 1 else [count * each for count in call.rows.counts]
        parts.append(
            (
                inputs,
                gradient.reshape(rows, common, -1),
                owners.repeat_interleave(each) if each > 1 else owners,
                counts,
            )
        )
    if len(parts) == 1:
        # Rows that were routed or repeated may hold a subject twice for a layer with one group.
        return _Use(weight, bias, *parts[0], sent, several or len(made[0][0].rows.counts) != len(sent))

    def by_group(field: int) -> Tensor:
        pieces = [part[field].split(part[3]) for part in parts]  # type: ignore[union-attr]
        return torch.cat([piece[group] for group in range(len(sent)) for piece in pieces])

    counts = [sum(each) for each in zip(*(part[3] for part in parts), strict=True)]
    return _Use(weight, bias, by_group(0) if linear else None, by_group(1), by_group(2), counts, sent, True)


def _measure(use: _Use, squares: Tensor) -> list[_Use]:
    """Add each patient's squared norm to `squares`. Gives the form in which the layer is cheapest to sum."""
    merged = _merged(use, len(squares)) if use.repeats else use
    parts = _multiplied_out(merged)
    for part in parts or [merged]:
        own = _squared_norms(part.inputs, part.gradients, part.bias is not None)
        if not all(part.sent):
            own = torch.where(torch.tensor(part.sent, device=own.device)[part.groups], own, 0)
        squares.index_add_(0, part.patients, own)
    return parts or [use]


def _merged(use: _Use, patients: int) -> _Use:
    """One row per group and patient, with the tokens of all its rows side by side, padded with zeros."""
    pairs, pair, sizes = (use.groups * patients + use.patients).unique(
        return_inverse=True, return_counts=True
    )
    order = pair.argsort(stable=True)
    slot = torch.empty_like(pair)
    slot[order] = torch.arange(len(pair), device=pair.device) - (sizes.cumsum(0) - sizes)[pair[order]]

    def side_by_side(rows: Tensor) -> Tensor:
        padded = rows.new_zeros(len(pairs), int(sizes.max()), *rows.shape[1:])
        return padded.index_put_((pair, slot), rows).flatten(1, 2)

    return replace(
        use,
        inputs=None if use.inputs is None else side_by_side(use.inputs),
        gradients=side_by_side(use.gradients),
        patients=pairs % patients,
        counts=torch.bincount(pairs // patients, minlength=len(use.counts)).tolist(),
        repeats=False,
    )


def _multiplied_out(use: _Use) -> list[_Use]:
    """Each row's own gradient, for the weight and for the bias. Nothing if they would be large.

    With many tokens this takes about the memory of its factors, and spares the Gram matrices.
    """
    inputs, (_, tokens, outputs) = use.inputs, use.gradients.shape
    if inputs is None or tokens == 1 or inputs.shape[2] * outputs > 2 * tokens * (inputs.shape[2] + outputs):
        return []
    products = (inputs.mT @ use.gradients).flatten(1)[:, None]
    parts = [replace(use, bias=None, inputs=None, gradients=products)]
    if use.bias is not None:
        parts.append(replace(parts[0], weight=use.bias, gradients=use.gradients.sum(1, keepdim=True)))
    return parts


def _squared_norms(inputs: Tensor | None, gradients: Tensor, has_bias: bool) -> Tensor:
    """Of each row's gradient, summed over its tokens, from [rows, tokens, ...].

    Terms that cancel leave a rounding error, and a small factor's square underflows beside a huge one's.
    Weights chosen for the purpose could blow either up, so a margin is added for each.
    """
    tokens = gradients.shape[1]
    if tokens == 1:
        squares = _squares(gradients)
        return squares if inputs is None else squares * (_squares(inputs) + has_bias)
    margin = ROUNDING_MARGIN * torch.finfo(gradients.dtype).eps * tokens
    if inputs is None:
        return _squares(gradients.sum(1)) + margin * _squares(gradients)
    products = _gram(inputs).add_(has_bias).mul_(_gram(gradients))  # [rows, tokens, tokens]
    return products.sum((1, 2)).clamp_(min=0) + margin * products.diagonal(dim1=1, dim2=2).sum(1)


def _squares(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows.flatten(1), dim=1).square_().add_(_underflow(rows))


def _gram(rows: Tensor) -> Tensor:
    gram = rows @ rows.mT
    gram.diagonal(dim1=1, dim2=2).add_(_underflow(rows))
    return gram


def _underflow(rows: Tensor) -> float:
    """The most that a row's sum of squares can lose to numbers too small to square."""
    return math.prod(rows.shape[1:]) * torch.finfo(rows.dtype).tiny


def _add_sum(use: _Use, factors: Tensor, sound: bool) -> None:
    inputs, gradients, scale = use.inputs, use.gradients, factors[use.patients][:, None, None]
    if not sound:  # zero times NaN is NaN, and would spoil the other patients' sum
        gradients = torch.where(scale > 0, gradients, 0)
        inputs = None if inputs is None else torch.where(scale > 0, inputs, 0)
    start = 0
    for group, (count, sent) in enumerate(zip(use.counts, use.sent, strict=True)):
        rows = slice(start, start := start + count)
        if not (sent and count):
            continue
        own, by = gradients[rows].flatten(0, 1), scale[rows].expand(-1, gradients.shape[1], 1).flatten(0, 1)
        if inputs is None:
            use.weight[group].view(1, -1).addmm_(by.T, own)
            continue
        given = inputs[rows].flatten(0, 1)
        left, right = (given * by, own) if given.shape[1] < own.shape[1] else (given, own * by)
        use.weight[group].addmm_(left.T, right)
        if use.bias is not None:
            use.bias[group].addmm_(by.T, own)
