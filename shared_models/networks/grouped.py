"""Products in which each group of rows has a matrix of its own. `counts` gives the rows of each, in order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def is_even(counts: Sequence[int]) -> bool:
    return min(counts) == max(counts)


def add_products(totals: Tensor, left: Tensor, right: Tensor, counts: Sequence[int]) -> None:
    """To [groups, a, b], add the outer products of each group's rows of [rows, a] and [rows, b].

    With uneven groups, the totals may be in a higher precision than the rows.
    """
    groups, a, b = totals.shape
    if groups > 1 and is_even(counts):
        totals.baddbmm_(left.reshape(groups, -1, a).mT, right.reshape(groups, -1, b))
        return
    parts = totals.unbind(), left.T.split_with_sizes(counts, 1), right.split_with_sizes(counts), counts
    for total, own_left, own_right, count in zip(*parts, strict=True):
        if count and total.dtype != left.dtype:
            total.add_(own_left @ own_right)
        elif count:
            total.addmm_(own_left, own_right)


def _multiply(values: Tensor, weight: Tensor, bias: Tensor | None, counts: Sequence[int]) -> Tensor:
    outputs = values.new_empty(len(values), weight.shape[2])
    parts = values.split_with_sizes(counts), weight.unbind(), outputs.split_with_sizes(counts)
    for group, (own, matrix, out) in enumerate(zip(*parts, strict=True)):
        if counts[group] and bias is None:
            torch.mm(own, matrix, out=out)
        elif counts[group] and bias is not None:
            torch.addmm(bias[group], own, matrix, out=out)
    return outputs


class UnevenLinear(torch.autograd.Function):
    """[rows, inputs] to [rows, outputs], for groups of unlike sizes.

    Autograd would join the groups' outputs, stack their weights' gradients and then add those up, which
    takes longer than the products of a small batch. So this writes each result where it belongs. If it
    `learns`, its backward pass adds to the parameters' `grad` itself, and otherwise they get no gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Tensor, bias: Tensor | None, counts: Sequence[int], learns: bool
    ) -> Tensor:
        like = weight.to(values.dtype)
        ctx.save_for_backward(values, weight, like, bias)
        ctx.counts, ctx.learns = counts, learns
        return _multiply(values, like, None if bias is None else bias.to(values.dtype), counts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, like, bias = ctx.saved_tensors
        if ctx.learns:
            add_products(weight.grad, values, gradient, ctx.counts)
            if bias is not None:
                add_products(bias.grad, values.new_ones(len(values), 1), gradient, ctx.counts)
        upstream = _multiply(gradient, like.mT, None, ctx.counts) if ctx.needs_input_grad[0] else None
        return upstream, None, None, None, None
