"""What leaves a site: its noise, its refusals and its errors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fedquilt.client.app import FAILED, client_app
from fedquilt.client.privacy import bounded
from fedquilt.client.privacy.randomness import BLOCK, Secure
from fedquilt.client.privacy.shapes import MALFORMED
from fedquilt.server.grid import COORDINATOR_NODE, FIRST_SITE_NODE, RUN_ID
from fedquilt.shared_models import payloads
from fedquilt.shared_models.errors import Refusal
from fedquilt.shared_models.flower import Message, MessageType, adopt_run
from fedquilt.shared_models.privacy.plan import clip_norm, plan_for
from fedquilt.shared_models.records import request_to_record
from fedquilt.simulations.grid import LocalGrid
from private_support import (
    LINEAR,
    PRIVATE_NETWORKS,
    charges,
    flat,
    open_site,
    private_study,
    questions,
    random_cohort,
    request,
)
from support import as_bytes


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.sqlite"


@pytest.fixture
def fixed_entropy(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(Secure, "fresh", lambda: Secure(rng.bytes(32)))


def is_standard_normal(values):
    return stats.kstest(values, "norm").pvalue > 1e-3 and abs(values.std() - 1) < 3 / np.sqrt(len(values))


def test_the_noise_is_gaussian_and_never_repeats():
    noise = (Secure(bytes(32)).noised(np.full(3 * BLOCK + 1, 5.0), 2.0) - 5) / 2
    assert is_standard_normal(noise)
    for lag in 1, BLOCK // 2, BLOCK:
        assert abs(np.corrcoef(noise[lag:], noise[:-lag])[0, 1]) < 0.015
    assert not np.array_equal(Secure.fresh().uniform(4), Secure.fresh().uniform(4))


@pytest.mark.parametrize("name", PRIVATE_NETWORKS)
def test_every_weight_gets_noise_of_the_stated_spread(name, ledger, fixed_entropy):
    study = private_study(PRIVATE_NETWORKS[name])
    asked = request(study, "gradient")
    reply = flat(open_site(study, ledger, random_cohort(study, [1]).take(slice(0))).release(asked))
    mechanism = plan_for(study, "north").releases[payloads.AskGradient].mechanism
    assert len(reply) == len(asked.question.weights)
    assert is_standard_normal(reply / (mechanism.noise * clip_norm(study)))
    assert charges(ledger) == [("gradients", "training", mechanism.noise, study.privacy.sample_rate)]


@pytest.mark.parametrize(("kind", "sensitivity"), [("classes", 1), ("columns", 1), ("scores", np.sqrt(101))])
def test_counts_get_noise_of_the_stated_spread(kind, sensitivity, ledger, fixed_entropy):
    study = private_study(LINEAR | {"classes": [f"class {n}" for n in range(100)]})
    reply = open_site(study, ledger, random_cohort(study, [1]).take(slice(0))).release(request(study, kind))
    assert is_standard_normal(flat(reply) / (charges(ledger)[0][2] * sensitivity))


def test_a_request_cannot_fix_the_noise(tmp_path):
    study = private_study(LINEAR)
    first, second = (open_site(study, tmp_path / name).release(request(study, "classes")) for name in "ab")
    assert as_bytes(first) != as_bytes(second)


def test_a_private_study_answers_no_exact_question(ledger):
    study = private_study(LINEAR)
    site, asked = open_site(study, ledger), questions(study)
    fit = asked["scores"].fit
    exact = [
        payloads.AskCensus(),
        payloads.AskHistograms(asked["columns"].edges),
        payloads.AskMoments(fit.scalings),
        payloads.AskDirectGradients(fit.scalings, {}),
        payloads.AskUpdate(fit.scalings, fit.weights, None, None, 1, 0, False),
        payloads.AskBlendLosses(fit, np.ones(1)),
        payloads.AskEvidenceSums(fit),
    ]
    for question in exact:
        with pytest.raises(Refusal, match="not in its plan"):
            site.release(request(study, question))
    assert not charges(ledger)


def test_a_site_that_only_tests_gives_no_gradient(ledger):
    study = private_study(LINEAR | {"sites.north.role": "test"})
    with pytest.raises(Refusal, match="not in its plan"):
        open_site(study, ledger).release(request(study, "gradient"))


@pytest.mark.parametrize("guess", [19, 20])
def test_no_error_tells_whether_an_array_is_as_long_as_the_subjects_are_many(ledger, guess):
    study = private_study()
    site, asked = open_site(study, ledger, random_cohort(study, [1] * 20)), questions(study)
    scalings, fit = asked["gradient"].scalings, asked["scores"].fit
    probe = scalings | {"labs": replace(scalings["labs"], centre=np.zeros((guess, 2)))}
    for malformed in (
        replace(asked["gradient"], scalings=probe),
        replace(asked["gradient"], teacher=fit.weights),
        replace(asked["gradient"], teacher=np.zeros(3)),
        replace(asked["gradient"], weights=fit.weights.astype(str)),
        replace(asked["gradient"], blend=np.zeros(1)),
        replace(asked["columns"], edges=asked["columns"].edges | {"labs": np.zeros((2, guess, guess))}),
        replace(asked["columns"], edges={}),
        payloads.AskScores(replace(fit, prior=np.zeros((guess, 2)))),
        payloads.AskScores(replace(fit, offsets=np.zeros((guess, 3, 2)))),
        payloads.AskScores(replace(fit, scalings=probe)),
    ):
        with pytest.raises(Refusal, match=MALFORMED):
            site.release(request(study, malformed))


def test_an_errors_text_stays_at_the_site(ledger, monkeypatch, caplog):
    def fail(*arguments):
        raise ValueError("patient 17 has sugar 9.1")

    monkeypatch.setattr(bounded, "_row_shares", fail)
    study = private_study(LINEAR)
    grid = LocalGrid({FIRST_SITE_NODE: client_app(open_site(study, ledger))})
    adopt_run(RUN_ID, COORDINATOR_NODE)
    message = Message(request_to_record(request(study, "classes")), FIRST_SITE_NODE, MessageType.TRAIN)
    (reply,) = grid.send_and_receive([message])
    assert (reply.error.code, reply.error.reason) == (FAILED, "it failed, and its own log says why")
    assert "patient 17" in caplog.text
