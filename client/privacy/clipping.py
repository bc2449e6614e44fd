"""The sum of each patient's clipped gradient, from one backward pass.

A layer's gradient for a patient is the sum of outer products of its inputs and its outputs' gradients, over
the rows and tokens that the patient owns. So its norm comes from Gram matrices, and the clipped sum is one
product. Calls that share a weight and a patient have cross terms, and are joined before the norm is taken.
A `Block`, such as an image encoder, has no such rule: its gradient is computed a patient at a time.
Who owns which row is worked out on the host, so that nothing here waits for a GPU.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedquilt.client.privacy.products import Products, joined, multiplied_out, squared_norms
from fedquilt.shared_models.networks.grouped import add_products
from fedquilt.shared_models.networks.layers import Block, Layer, Linear
from fedquilt.shared_models.networks.rows import Call
from fedquilt.shared_models.networks.transfer import sent


@dataclass(frozen=True)
class _Use:
    """One call of a layer, after the backward pass."""

    inputs: Tensor | None
    gradients: Tensor  # of its outputs
    patients: np.ndarray  # [rows]
    counts: tuple[int, ...]  # rows per group


@dataclass(frozen=True)
class _Measured:
    """One layer, or its weight or bias alone."""

    squares: Tensor  # a squared norm for each group and patient that met
    places: np.ndarray  # those pairs, as indices into [groups, patients]
    released: np.ndarray  # bool [groups]
    sums: list[Products]  # the form in which it is cheapest to add up


def clip_factors(norms: Tensor, clip: float) -> Tensor:
    """What to scale each patient's gradient by. One that is not finite adds zero."""
    return torch.where(norms.isfinite(), (clip / norms).clamp(max=1), 0)


def add_clipped(
    losses: Tensor, calls: list[Call], patients: np.ndarray, clip: float, components: Collection[str]
) -> Tensor:
    """Add to each parameter's `grad`, for the named components. Gives each patient's norm before clipping.

    `losses` and `patients` have an entry per subject, and a patient's loss is the mean of its subjects'.
    Patients are numbered from zero, with none skipped. `calls` is emptied, to free memory on the way.
    """
    subjects = np.bincount(patients)
    shares = sent(torch.from_numpy(1 / subjects[patients]).to(losses.dtype), losses.device)
    uses = _backward(losses, shares, calls, patients, components)
    blocks = {layer: uses.pop(layer) for layer in list(uses) if isinstance(layer, Block)}
    with torch.no_grad():
        measured = [
            each
            for layer in list(uses)
            for each in _measure(layer, uses.pop(layer), len(subjects), components)
        ]
        squares = _total(measured, losses.new_zeros(len(subjects)))
        for patient in range(len(subjects)) if blocks else ():
            _add_blocks(blocks, patient, squares[patient], clip)
        norms = squares.sqrt()
        # A GPU is not asked whether all are finite, since the host would have to wait for the answer.
        _add_sums(measured, clip_factors(norms, clip), sound=norms.is_cpu and bool(norms.isfinite().all()))
    return norms


def _backward(
    losses: Tensor, shares: Tensor, calls: list[Call], patients: np.ndarray, components: Collection[str]
) -> dict[Layer, list[_Use]]:
    gradients = torch.autograd.grad(losses, [call.outputs for call in calls], shares, allow_unused=True)
    uses: dict[Layer, list[_Use]] = {}
    for call, gradient in zip(calls, gradients, strict=True):
        assert isinstance(call.layer, Layer)
        if gradient is not None and gradient.numel() and any(n in components for n in call.layer.components):
            owners = patients[call.rows.subjects.numpy()]
            uses.setdefault(call.layer, []).append(_Use(call.inputs, gradient, owners, call.rows.counts))
    calls.clear()
    return uses


def _products(layer: Layer, use: _Use) -> Products:
    weight, groups, rows = layer.weight.grad, len(layer.components), len(use.patients)
    assert weight is not None
    group = np.repeat(np.arange(groups), use.counts if groups > 1 else rows)
    if not isinstance(layer, Linear):
        gradients = use.gradients.reshape(rows, 1, -1)
        return Products(weight.view(groups, 1, -1), None, None, gradients, group, use.patients)
    assert use.inputs is not None
    inputs, gradients = (part.reshape(rows, -1, part.shape[-1]) for part in (use.inputs, use.gradients))
    return Products(
        weight, None if layer.bias is None else layer.bias.grad, inputs, gradients, group, use.patients
    )


def _measure(layer: Layer, uses: list[_Use], patients: int, components: Collection[str]) -> list[_Measured]:
    calls = [_products(layer, use) for use in uses]
    whole, released = joined(calls, patients), np.array([name in components for name in layer.components])
    places = whole.groups * patients + whole.patients
    parts = [_Measured(squared_norms(part), places, released, [part]) for part in multiplied_out(whole)]
    return parts or [_Measured(squared_norms(whole), places, released, calls)]


def _total(measured: list[_Measured], zeros: Tensor) -> Tensor:
    """Each patient's squared norm. A table is filled and then summed, so that the order never varies."""
    if not measured:
        return zeros
    released, patients = np.concatenate([each.released for each in measured]), len(zeros)
    firsts = np.cumsum([0] + [len(each.released) for each in measured[:-1]]) * patients
    places = np.concatenate([first + each.places for first, each in zip(firsts, measured, strict=True)])
    index, counted = (sent(torch.from_numpy(part), zeros.device) for part in (places, released[:, None]))
    table = zeros.repeat(len(released)).index_copy_(0, index, torch.cat([each.squares for each in measured]))
    return torch.where(counted, table.view(-1, patients), 0).sum(0)


def _add_blocks(blocks: dict[Block, list[_Use]], patient: int, square: Tensor, clip: float) -> None:
    """Complete one patient's squared norm in place, and add its clipped gradient to the blocks.

    The norm is that of the very numbers that are added, in whatever precision the block computed them.
    """
    gradients = {}
    for block, uses in blocks.items():
        own = [(use, int(row)) for use in uses for row in np.flatnonzero(use.patients == patient)]
        if own:
            inputs = torch.stack([use.inputs[row] for use, row in own if use.inputs is not None])
            upstream = torch.stack([use.gradients[row] for use, row in own])
            with torch.enable_grad():
                (gradients[block],) = torch.autograd.grad(block.compute(inputs), block.weight, upstream)
            square += gradients[block].square().sum(dtype=torch.float64)
    factor = clip_factors(square.sqrt(), clip)
    for block, gradient in gradients.items():
        assert block.weight.grad is not None
        block.weight.grad.addcmul_(gradient.nan_to_num_(0, 0, 0), factor)


def _add_sums(measured: list[_Measured], factors: Tensor, sound: bool) -> None:
    sums = [(part, each.released) for each in measured for part in each.sums]
    # A row of a component that is not released takes the last factor, which is zero.
    owners = [np.where(released[part.groups], part.patients, -1) for part, released in sums]
    if not owners:
        return
    index = sent(torch.from_numpy(np.concatenate(owners)), factors.device)
    scales = torch.cat([factors, factors.new_zeros(1)])[index, None, None].split([len(own) for own in owners])
    for (part, _), scale in zip(sums, scales, strict=True):
        _add_sum(part, scale, sound)


def _add_sum(products: Products, scale: Tensor, sound: bool) -> None:
    inputs, gradients, tokens = products.inputs, products.gradients, products.gradients.shape[1]
    if not sound:  # zero times NaN is NaN, and would spoil the other patients' sum
        gradients, inputs = (
            gradients.nan_to_num(0, 0, 0),
            None if inputs is None else inputs.nan_to_num(0, 0, 0),
        )
    counts = (np.bincount(products.groups, minlength=len(products.weight)) * tokens).tolist()
    by, own = scale.expand(-1, tokens, 1).reshape(-1, 1), gradients.flatten(0, 1)
    if inputs is None:
        add_products(products.weight, by, own, counts)
        return
    given = inputs.flatten(0, 1)
    left, right = (given * by, own) if given.shape[1] < own.shape[1] else (given, own * by)
    add_products(products.weight, left, right, counts)
    if products.bias is not None:
        add_products(products.bias, by, own, counts)
