"""A saved model scored at the sites: a run of just the terms round and the test round."""

import uuid
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from fedquilt.server.figures import combinations
from fedquilt.server.fleet import Call, Fleet, Gathered, reasons
from fedquilt.server.forms import Asked, form_of
from fedquilt.server.results import performances, total
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.figures import Validation
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.payloads import AskScores, AskTerms, Question, Request, Scores, Terms
from fedquilt.shared_models.privacy.plan import plan_for
from fedquilt.shared_models.saved_model import Model


def evaluate_at_sites(model: Model, fleet: Fleet) -> Validation:
    """A site that refuses or is away is left out, and named. What the others spent is never thrown away."""
    study, network, run = model.study, Network(model.study), uuid.uuid4().hex
    network.require_fit(model.fit.weights)

    def ask(number: int, question: Question, answer: type[Any], sites: Collection[str]) -> Gathered[Any]:
        form = form_of(question, Asked(study, network, ()))
        request = Request(question, study.protocol_json(), number, 0, run)
        call = Call(request, answer, lambda site: form, sites, study.federation.deadline, by_site=True)
        found = fleet.gather(call, lambda heard: True)
        if not found.by_site:
            raise UserError(
                f"No site evaluated the model ({reasons(found.left_out)}). A site must be connected, and "
                "have approved the model's study with the same terms for itself."
            )
        return found

    agreed = ask(1, AskTerms(), Terms, fleet.sites())
    scored = ask(2, AskScores(model.fit), Scores, list(agreed.by_site))
    scores = dict(sorted(scored.by_site.items()))
    overall, sites = performances(study, scores, noised=study.privacy is not None)
    figures = Validation(
        study.classes,
        "noised" if study.privacy else "released",
        overall,
        {"site": sites},
        combinations(study, total(scores).details),
        model.fit.threshold,
    )
    return replace(figures, notes=_notes(model, list(scores), agreed.left_out | scored.left_out))


def _notes(model: Model, sites: list[str], left_out: dict[str, str]) -> tuple[str, ...]:
    study = model.study
    notes = [f"{site} is left out, since {reason}." for site, reason in sorted(left_out.items())]
    if trainers := [site for site in sites if study.terms(site).role == "train"]:
        notes.append(
            f"Only the test split was scored at {listing(trainers)}. A site scores all of its labelled "
            "subjects where the study gives it 'role: test'."
        )
    if study.privacy:
        spent = listing(f"{site} {plan_for(study, site).budget:g}" for site in sites)
        notes.append(
            f"Each site reserved a run's budget, with delta {study.privacy.delta:g}. Epsilon: {spent}."
        )
    return tuple(notes)
