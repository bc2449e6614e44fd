"""IMDR's equations against values worked out by hand, and what each loss may reach."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedquilt.shared_models.networks.imdr.disentangling import Club
from fedquilt.shared_models.networks.imdr.distillation import relation_divergence, softened_divergence
from fedquilt.shared_models.networks.imdr.distributions import JointDistribution, product_of_experts
from fedquilt.shared_models.networks.imdr.proxies import SELECTION_TEMPERATURE, Proxies
from fedquilt.shared_models.networks.layers import Layer
from fedquilt.shared_models.networks.rows import Draws, Rows
from support import random_batch, random_network, tiny_study

close, tensor = torch.testing.assert_close, torch.tensor
BOTH = tensor([[True, True]])


def training(present):
    return Rows.of(present, Draws(np.random.default_rng(0)))


def imdr(**settings):
    study = tiny_study({"model": {"name": "imdr", **settings}})
    return random_network(study), random_batch(study)


def test_eq_1_is_the_divergence_of_the_student_from_the_teacher():
    # At τ = 2 the teacher gives (3/4, 1/4), and the student (1/2, 1/2).
    found = softened_divergence(torch.zeros(1, 2), tensor([[2 * math.log(3), 0]]), 2)
    close(found, tensor([0.75 * math.log(1.5) + 0.25 * math.log(0.5)]))


def test_eq_2_compares_the_classes_cosines_across_the_batch():
    # The teacher's two columns are at right angles, and the student's are parallel.
    teacher, student = tensor([[3.0, 0], [0, 5]]), tensor([[1.0, 2], [1, 2]])
    same = math.e / (math.e + 1)
    row = same * math.log(2 * same) + (1 - same) * math.log(2 * (1 - same))
    close(relation_divergence(student, teacher, 1), tensor(2 * row))


@pytest.mark.parametrize(
    ("variances", "visible", "mean", "variance"),
    [
        ((1, 1), (True, True), 2 / 3, 1 / 3),
        ((0.5, 0.25), (True, True), 6 / 7, 1 / 7),
        ((1, 0.25), (True, False), 1 / 2, 1 / 2),
        ((1, 1), (False, False), 0, 1),
    ],
)
def test_eq_7_multiplies_the_prior_by_the_visible_experts_at_one(variances, visible, mean, variance):
    found = product_of_experts(torch.ones(1, 2, 1), tensor(variances).log().view(1, 2, 1), tensor([visible]))
    assert [float(part) for part in found] == pytest.approx([mean, variance])


def test_eq_9_samples_with_the_root_of_the_variance_and_predicts_with_the_mean():
    joint, visible = JointDistribution(["a", "b"], 1), BOTH.expand(4000, 2)
    joint.predict.bias.data[..., 0] = 1
    features = torch.zeros(4000, 2, 1)
    close(joint(features, visible, Rows.of(visible)), torch.full((4000, 1), 2 / 3))
    sample = joint(features, visible, training(visible)).detach()
    assert [float(sample.mean()), float(sample.std())] == pytest.approx([2 / 3, 3**-0.5], abs=0.03)


def test_eq_12_pulls_to_the_own_class_and_selection_is_by_similarity():
    proxies = Proxies(["a", "b"], classes=3, count=1, width=2)
    points = tensor([[2.0, 0], [0, 1], [-1, 0]])
    proxies.points.weight.data = points.repeat(2, 1)[:, None]
    selected, similarity = proxies(tensor([[[3.0, 4], [1, 0]]]), Rows.of(BOTH))
    close(similarity, tensor([[[0.6, 0.8, -0.6], [1, 0, -1]]]))
    close(selected[0, 1], (tensor([1.0, 0, -1]) / SELECTION_TEMPERATURE).softmax(0) @ points)
    first, second = -0.6 + (0.8 - 0.6) / 2, -1 + (0 - 1) / 2
    close(proxies.loss(similarity, BOTH, tensor([0])), tensor([(first + second) / 2]))
    close(proxies.loss(similarity, tensor([[True, False]]), tensor([0])), tensor([first]))


def club_case(subjects=6):
    club, generator = Club(["a", "b"], 4), torch.Generator().manual_seed(0)
    for layer in club.modules():
        if isinstance(layer, Layer):
            layer.initialise(generator)
    shared, specific = (torch.randn(subjects, *each, generator=generator) for each in ((4,), (2, 4)))
    return club, shared.requires_grad_(), specific.requires_grad_(), BOTH.expand(subjects, 2)


def test_eq_10_with_the_batch_means_is_clubs_own_estimate():
    club, shared, specific, visible = club_case()
    rows, norm = Rows.of(visible), lambda values: torch.nn.functional.layer_norm(values, (4,))
    sources = torch.cat([norm(shared), *norm(specific).unbind(1)])
    hidden = torch.nn.functional.gelu(club.hidden(sources, rows.repeated(3)))
    guesses, targets = club.guess(hidden, rows.repeated(3)).view(3, 6, 8), norm(specific).flatten(1)
    club.means.weight.data = torch.stack([guesses.mean(1), targets.mean(0).expand(3, 8)], dim=1).detach()
    expected = 0
    # The shared part against both specific ones, then each of those against the other.
    for guess, columns in zip(guesses, (slice(0, 8), slice(4, 8), slice(0, 4)), strict=True):
        log_q = -(guess[:, None, columns] - targets[None, :, columns]).square().sum(2) / 2
        expected += log_q.diagonal().mean() - log_q.mean()
    close(club(torch.cat([shared[:, None], specific], 1), visible, rows)[0].mean(), expected)


def test_clubs_bound_trains_only_the_features_and_its_fit_only_the_estimator():
    club, shared, specific, visible = club_case()
    bound, misfit = club(torch.cat([shared[:, None], specific], 1), visible, Rows.of(visible))
    estimator = list(club.parameters())
    for loss, reaches_features in (bound, True), (misfit, False):
        gradients = torch.autograd.grad(loss.sum(), [shared, specific, *estimator], allow_unused=True)
        reached = [gradient is not None and bool(gradient.any()) for gradient in gradients]
        assert reached == [reaches_features] * 2 + [not reaches_features] * len(estimator)


def test_eq_16_weighs_its_terms():
    def penalty(information, proxy):
        network, batch = imdr(distillation="teacher", information_weight=information, proxy_weight=proxy)
        return network.core(batch, training(batch.present)).penalty

    base = penalty(0, 0)
    information, proxy = penalty(1, 0) - base, penalty(0, 1) - base
    assert information.any() and proxy.any()
    close(penalty(0.5, 3), base + 0.5 * information + 3 * proxy)


def test_eq_3_adds_both_divergences_to_the_students_loss():
    network, batch = imdr(distillation="teacher")
    taught = network.taught(batch, network.weights() * 0.9)
    student = network.core(taught, training(batch.present))
    mirrored = network.core(
        replace(batch, teacher=(student.features, student.logits)), training(batch.present)
    )
    pairs = zip((student.features, student.logits), taught.teacher, strict=True)
    close(student.penalty - mirrored.penalty, sum(softened_divergence(*pair, 2) for pair in pairs))


@pytest.mark.parametrize(("logit_loss", "coupled"), [("softened", False), ("relations", True)])
def test_only_eq_2_couples_a_students_subjects(logit_loss, coupled):
    network, batch = imdr(distillation="teacher", logit_loss=logit_loss)
    scale = torch.where(torch.arange(len(batch)) < 4, 1, -2)[:, None]
    other = replace(batch, values=tuple(table * scale for table in batch.values))
    first, second = (
        network.core(network.taught(each, network.weights() * 0.9), training(batch.present)).loss(
            batch.labels
        )[:4]
        for each in (batch, other)
    )
    assert torch.allclose(first, second, rtol=0, atol=1e-12) != coupled


@pytest.mark.parametrize("distillation", ["self", "teacher"])
def test_training_noise_reaches_the_student_and_never_the_teacher(distillation):
    network, batch = imdr(distillation=distillation)
    teacher = network.weights() if distillation == "teacher" else None
    one, other = (network.taught(replace(batch, noised={0: batch.values[0] + n}), teacher) for n in (0, 1))
    first, second = (network.core(each, training(batch.present)) for each in (one, other))
    close(*((one.teacher, other.teacher) if one.teacher else (first.logits, second.logits)))
    changed = first.loss(batch.labels) != second.loss(batch.labels)
    assert changed.any() and not changed[~batch.present[:, 0]].any()


@pytest.mark.parametrize(
    ("distributions", "proxies", "disentangle"),
    [(False, 0, False), (True, 0, False), (True, 0, True), (True, 4, False), (True, 4, True)],
    ids=["I", "II", "III", "IV", "V"],
)
def test_each_row_of_table_2_has_just_its_blocks_and_trains_them_all(distributions, proxies, disentangle):
    network, batch = imdr(distributions=distributions, proxies=proxies, disentangle=disentangle, direct=False)
    core = network.core
    blocks = core.joint, core.proxies, core.disentangler, core.club
    assert [block is not None for block in blocks] == [distributions, proxies > 0, disentangle, disentangle]
    core(batch, training(batch.present)).loss(batch.labels).sum().backward()
    assert all(group.any() for layer in network.layers for group in layer.weight.grad)
