"""The baselines of `benchmarks/steps.py` are FedQuilt's networks, with the same sizes and objectives."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import papers
from fedquilt.shared_models.networks.rows import Rows
from support import random_batch, random_network, tiny_study

close = torch.testing.assert_close


def leaves(module, path=""):
    """By path, its linear layers and constants."""
    own = nn.Linear | papers.Constant
    return {path + name: part for name, part in module.named_modules() if isinstance(part, own)}


@torch.no_grad()
def copy_layer(layer, *groups):
    for index, group in enumerate(groups):
        if isinstance(group, papers.Constant):
            weight = layer.weight[index] if len(groups) > 1 else layer.weight
            group.table.weight.copy_(weight.view_as(group.table.weight))
        else:
            group.weight.copy_(layer.weight[index].T)
            if layer.bias is not None:
                group.bias.copy_(layer.bias[index, 0])


def copy_block(block, *groups):
    for name in leaves(groups[0]):
        copy_layer(block.get_submodule(name), *(group.get_submodule(name) for group in groups))


def plain_cerd(core, plain):
    for ours, theirs in [
        (core.positions, [plain.positions]),
        (core.fill, plain.fill),
        (core.encoder.attention, [plain.attention]),
        (core.encoder.feed_forward, [plain.feed_forward]),
        (core.experts.router, [plain.router]),
        (core.experts, plain.experts),
        (core.head.extractor, [plain.extractor]),
        (core.head.cues, plain.cues),
        (core.head.heads, plain.heads),
        (core.head.shared_head, [plain.shared_head]),
        (core.head.weigh_hidden, [plain.weigh.widen]),
        (core.head.weigh, [plain.weigh.narrow]),
    ]:
        copy_block(ours, *theirs)


def plain_imdr(core, plain):
    for ours, theirs in [
        (core.proxies.points, [plain.points]),
        (core.joint.hidden, plain.hidden),
        (core.joint.predict, plain.predict),
        (core.disentangler.project, [plain.project]),
        (core.disentangler.merge_shared, [plain.merge_shared]),
        (core.disentangler.merge_specific, [plain.merge_specific]),
        (core.club, plain.club),
    ]:
        copy_block(ours, *theirs)
    plain.classifier.weight.data = torch.cat([*core.shared_head.weight, *core.heads.weight]).T.detach()
    plain.classifier.bias.data = core.shared_head.bias[0, 0].detach()


class Still:
    """Training in which nothing is dropped, and no noise is added."""

    def bytes(self, shape):
        return torch.zeros(shape, dtype=torch.uint8)

    def normal(self, shape):
        return torch.zeros(shape)


def pair(name, hooks, **settings):
    study = tiny_study({"model": {"name": name, "preset": "paper", "dropout": 0, **settings}})
    network, batch = random_network(study), random_batch(study, 5)
    kind, fill = (papers.Cerd, plain_cerd) if name == "cerd" else (papers.Imdr, plain_imdr)
    plain = kind([table.shape[1] for table in batch.values], 2, hooks).double().eval()
    assert sum(parameter.numel() for parameter in plain.parameters()) == network.components.size
    copy_block(network.core.tokenizers, plain.tokenizers)
    fill(network.core, plain)
    return network, plain, batch


def both(network, plain, batch, *taught):
    output = network.core(batch, Rows.of(batch.present, Still()))
    return (output.logits, output.loss(batch.labels)), plain(
        batch.values, batch.present, batch.labels, *taught
    )


@pytest.mark.parametrize("hooks", [False, True])
def test_plain_cerd_has_the_loss_that_a_sampled_target_estimates(hooks):
    network, plain, batch = pair("cerd", hooks)
    network.core.fill.sparse = False
    close(*both(network, plain, batch))


@pytest.mark.parametrize("hooks", [False, True])
def test_plain_imdr_has_the_teachers_loss_and_the_students(hooks):
    logit_loss = "softened" if hooks else "relations"
    network, plain, batch = pair("imdr", hooks, modality_dropout=0, logit_loss=logit_loss)
    close(*both(network, plain, batch))
    taught = network.taught(batch, network.weights() * 0.9).teacher
    close(*both(network, plain, replace(batch, teacher=taught), taught))
