"""CERD's blocks against the paper's equations, written out for one subject at a time."""

import numpy as np
import pytest
import torch
from torch.nn.functional import gelu

from fedquilt.shared_models.networks.rows import Draws, Rows
from support import SMALL_PAPER, random_batch, random_network, tiny_study

close = torch.testing.assert_close


@pytest.fixture(params=[{}, SMALL_PAPER], ids=["auto", "paper"])
def case(request):
    """The core, a batch, and tokens [subjects, modalities, tokens, width] to feed a block."""
    study = tiny_study(request.param)
    batch = random_batch(study)
    shape = *batch.present.shape, study.model.tokens, study.model.width
    return random_network(study).core, batch, torch.tensor(np.random.default_rng(1).standard_normal(shape))


def linear(layer, x, group=0):
    return x @ layer.weight[group] + (0 if layer.bias is None else layer.bias[group, 0])


def norm(x):
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()


def attention(query, key, value, heads):
    parts = zip(*(each.chunk(heads, -1) for each in (query, key, value)), strict=True)
    return torch.cat([(q @ k.T / q.shape[-1] ** 0.5).softmax(-1) @ v for q, k, v in parts], -1)


def self_attention(block, x):
    return linear(block.merge, attention(*linear(block.project, norm(x)).chunk(3, -1), block.heads))


def feed_forward(block, x, group=0):
    return linear(block.narrow, gelu(linear(block.widen, norm(x), group)), group)


def generate(generators, tokens, visible, target):
    context = norm(torch.cat([tokens[j] for j in range(len(tokens)) if visible[j] and j != target]))  # Eq. 1
    hidden = generators.queries.weight[target]
    for cross, block in zip(generators.attention, generators.feed_forward, strict=True):
        key, value = linear(cross.project, context, target).chunk(2, -1)
        heard = attention(linear(cross.query, norm(hidden), target), key, value, cross.heads)
        hidden = hidden + linear(cross.merge, heard, target)
        hidden = hidden + feed_forward(block, hidden, target)
    return linear(generators.gate, hidden, target).sigmoid() * hidden  # Eq. 4


def test_generators_follow_eqs_1_2_and_4(case):
    core, batch, tokens = case
    fill = core.fill(tokens, torch.zeros_like(tokens), batch, batch.present, Rows.of(batch.present))
    missing = (~batch.present).nonzero().tolist()
    assert missing
    for n, m in missing:
        close(fill.tokens[n, m], generate(core.fill, tokens[n], batch.present[n], m))


def test_reconstruction_loss_follows_eq_3_without_complete_subjects(case):
    core, batch, tokens = case
    rows = Rows.of(batch.present, Draws(np.random.default_rng(0)))
    fill = core.fill(tokens, torch.zeros_like(tokens), batch, batch.present, rows)
    for n, present in enumerate(batch.present):
        targets = present.nonzero()[:, 0].tolist() if present.sum() > 1 else []
        errors = [
            (generate(core.fill, tokens[n], present, m) - tokens[n, m]).square().mean() for m in targets
        ]
        allowed = errors if errors and core.fill.sparse else [sum(errors) / max(len(errors), 1)]
        assert any(abs(fill.loss[n] - error) < 1e-9 for error in allowed)


def test_the_reconstruction_target_gets_no_gradient(case):
    core, batch, tokens = case
    visible = batch.present & (batch.present.cumsum(1) == 1)
    rows = Rows.of(batch.present, Draws(np.random.default_rng(0)))
    core.fill(tokens.requires_grad_(), torch.zeros_like(tokens), batch, visible, rows).loss.sum().backward()
    assert tokens.grad[visible].any()
    assert not tokens.grad[~visible].any()


def test_encoder_follows_eq_5(case):
    core, batch, tokens = case
    for own, encoded in zip(tokens, core.encoder(tokens, None, Rows.of(batch.present)), strict=True):
        hidden = own.flatten(0, 1)
        hidden = hidden + self_attention(core.encoder.attention, hidden)
        close(encoded.flatten(0, 1), hidden + feed_forward(core.encoder.feed_forward, hidden))


def test_experts_follow_eqs_6_to_8(case):
    core, batch, tokens = case
    experts = core.experts
    mixture = experts(tokens, batch.present, Rows.of(batch.present))
    for n, own in enumerate(tokens):
        routing = linear(experts.router, norm(own).mean(1)[batch.present[n]].mean(0)).softmax(0)
        shares, top = routing.topk(2)
        mixed = sum(
            p * feed_forward(experts, own, e) for p, e in zip(shares / shares.sum(), top, strict=True)
        )
        close(mixture.features[n], (own + mixed).mean(1))
        assert {name for name in experts.names if mixture.usage[name][n]} == {f"expert/{e}" for e in top}


def test_decomposition_follows_eqs_9_to_12(case):
    core, batch, tokens = case
    head, features = core.head, tokens.mean(2)
    logits, evidence = head(features, torch.ones_like(batch.present), Rows.of(batch.present))
    for n, own in enumerate(features):
        refined = norm(own + self_attention(head.extractor, own))
        shared = refined.mean(0)
        cues = [gelu(linear(head.cues, row - shared, m)) for m, row in enumerate(refined)]
        weights = linear(head.weigh, gelu(linear(head.weigh_hidden, torch.cat(cues)))).softmax(0)
        parts = torch.stack([weights[m] * linear(head.heads, cue, m) for m, cue in enumerate(cues)])
        close(evidence[n], parts)
        close(logits[n], linear(head.shared_head, shared) + parts.sum(0))
