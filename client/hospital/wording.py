"""An approval in plain words, for the person who gives it."""

import textwrap

from fedquilt.client.data.sources import exports_of
from fedquilt.client.hospital.approval import Approval
from fedquilt.client.hospital.holdings import Holdings
from fedquilt.client.hospital.settings import SiteSettings
from fedquilt.client.privacy.ledger import Spent
from fedquilt.shared_models.errors import plain
from fedquilt.shared_models.study import Study

WIDTH = 100
NOT_PRIVATE = (
    "This study has NO DIFFERENTIAL PRIVACY. Sums, weights and scores can reveal patients: whether one took "
    "part, and at a small site their values. The site's ledger will list its spending as unbounded."
)


def approval_in_words(
    approval: Approval, settings: SiteSettings, holdings: Holdings, spent: Spent, weights: int
) -> str:
    study, bounds = approval.study, settings.bounds
    role = (
        "only tests the model" if study.terms(settings.name).role == "test" else "trains and tests the model"
    )
    sections = {
        f"The study '{plain(study.name)}'": [
            *[plain(study.description)] * bool(study.description),
            f"It tells apart: {', '.join(study.classes)}.",
            f"The network is {study.model.name}, with {weights:,} weights. {settings.name} {role}.",
        ],
        f"What is read, from {settings.data}": [
            f"The labels of {len(holdings.cohort):,} subjects.",
            *_modalities(study, settings, holdings),
            *(f"Note: {note}" for note in holdings.notes),
        ],
        "What leaves this site": [
            *(_private(study, settings, spent) if study.privacy else _exact(settings)),
            "No row, id, image or text leaves. The coordinator sees this site's sums on their own.",
        ],
        "What you approve": [
            f"These classes, columns, network and privacy, for {approval.runs} "
            f"run{'s' * (approval.runs != 1)}, through {approval.until}.",
            f"Training settings may vary, up to {bounds.rounds} rounds, {bounds.local_steps} local steps and "
            f"batches of {bounds.batch_size}.",
        ],
    }
    return "\n\n".join("\n".join([title, *map(_bullet, lines)]) for title, lines in sections.items()) + "\n"


def _bullet(line: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in line)
    return textwrap.fill(printable, WIDTH, initial_indent="  - ", subsequent_indent="    ")


def _modalities(study: Study, settings: SiteSettings, holdings: Holdings) -> list[str]:
    (export,) = exports_of(settings.data, settings.mapping(study), study.modalities)
    allowed, lines = settings.policy(study).modalities(study), []
    for (name, modality), present in zip(study.modalities.items(), holdings.cohort.present.T, strict=True):
        place = export.describe(name).replace(f"{settings.data}/", "")
        whole = f"each {modality.kind}" if modality.is_image else "all variants"
        if name in allowed:
            what = ", ".join(modality.columns) or whole
            lines.append(f"{name}, of {present.sum():,} subjects, from {place}: {what}.")
        else:
            lines.append(f"{name} is not allowed here, and is never read.")
    return lines


def _private(study: Study, settings: SiteSettings, spent: Spent) -> list[str]:
    assert study.privacy is not None
    epsilon = study.terms(settings.name).epsilon or study.privacy.epsilon
    left = max(settings.epsilon_cap - spent.epsilon, 0)
    validation = "sums and counts of validation scores, " * study.calibration.wanted
    sent = (
        "Only counts of test scores"
        if study.terms(settings.name).role == "test"
        else f"Class counts, histograms of columns, a sum of clipped gradients in each round, {validation}"
        "and counts of test scores"
    )
    return [
        f"{sent}. This site adds noise to each before it leaves.",
        f"A run is differentially private for each patient, with epsilon {epsilon:g} and delta "
        f"{study.privacy.delta:g}. Runs add up, and {left:g} of this site's cap of {settings.epsilon_cap:g} "
        "is left. A run that would pass the cap is refused.",
    ]


def _exact(settings: SiteSettings) -> list[str]:
    return [
        "Exact counts of subjects and classes, histograms and sums of columns, gradients, changes to the "
        "weights in each round, losses, sums and counts of validation and test scores, sums of evidence, and "
        "how many subjects have or withhold each modality.",
        f"No sum, count, histogram or update is drawn from fewer than {settings.smallest_group} patients."
        if settings.smallest_group > 1
        else "This site sets no smallest group, so a sum may be drawn from a single patient.",
        NOT_PRIVATE,
    ]
