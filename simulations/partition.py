"""One cohort as the sites of a simulation, each holding only what it may use."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import TEST, TRAIN, UNLABELLED, Cohort, Roster
from fedquilt.client.data.faults import Faults
from fedquilt.client.data.held import fingerprint, held, under_policies
from fedquilt.client.data.reader import read_cohort, read_roster
from fedquilt.client.data.sources import SUBJECTS, exports_of
from fedquilt.client.data.splits import hashed
from fedquilt.client.policy import Policy
from fedquilt.shared_models.errors import UserError, listing, suggest
from fedquilt.shared_models.study import Study, fold
from fedquilt.shared_models.study.simulation import MOST_SITES
from fedquilt.simulations.assignment import assign_sites, site_names


@dataclass(frozen=True)
class Consortium:
    """The sites of a simulation, by name in sorted order."""

    cohorts: dict[str, Cohort]  # labelled subjects only, each with a site and a split
    policies: dict[str, Policy]
    own_split: bool  # subjects.csv marks the test subjects
    notes: tuple[str, ...]
    fingerprint: str  # a hash of the data in use; what is withheld or dropped has no part in it


def load_sites(study: Study, encode: bool = True) -> Consortium:
    """Read the study's data and share it out. What a site may not use is never read.

    Without `encode`, images are decoded and checked, and their features are zero.
    """
    if study.data is None:
        raise UserError("The study has no 'data' key. Add 'data: FOLDER', relative to the study file.")
    with Faults() as faults:
        return _shared_out(study.data, study, read_roster(study.data, study, faults=faults), encode, faults)


def _shared_out(data: Path, study: Study, roster: Roster, encode: bool, faults: Faults) -> Consortium:
    own_split = bool((roster.splits[roster.labels != UNLABELLED] == TEST).any())
    notes = _ignored_settings(roster, study)
    roster, members = _with_sites(roster, study)
    withhold, smallest = study.simulation.withhold, study.simulation.smallest_group
    policies = {
        site: Policy(site, frozenset(withhold.get(site, ())), smallest_group=smallest) for site in members
    }
    roster, allowed = under_policies(roster, study, {policies[site]: rows for site, rows in members.items()})
    for site, rows in members.items():
        allowed[rows] &= ~_dropped(roster.take(rows), study, site)
    encode = encode and not faults.found
    cohort = read_cohort(data, study, roster, allowed, noise=_noise(roster, study), encode=encode)
    cohorts = {site: held(cohort.take(rows), study) for site, rows in members.items()}
    if not faults.found:
        _require_training(cohorts, study)
    notes += _shared_patients(cohorts)
    return Consortium(cohorts, policies, own_split, (*cohort.notes, *notes), fingerprint(cohorts))


def _with_sites(roster: Roster, study: Study) -> tuple[Roster, dict[str, np.ndarray]]:
    """The roster with every site named as the study spells it, and each site's labelled rows."""
    origin = _subjects_file(study)
    labelled = np.flatnonzero(roster.labels != UNLABELLED)
    if not len(labelled):
        raise UserError(f"{origin}, column 'label': no subject has a label. Fill it in.")
    sites = assign_sites(roster, study) if roster.sites is None else _respelt(roster.sites, study)
    if len(blank := labelled[sites[labelled] == ""]):
        raise UserError(
            f"{origin}, column 'site': it is empty for {listing(roster.ids[blank])}. "
            "Name each subject's site, or remove the column to simulate sites."
        )
    codes, names = pd.factorize(sites[labelled], sort=True)
    if len(names) > MOST_SITES:
        raise UserError(
            f"{origin}, column 'site': {len(names):,} sites are more than a simulation may have "
            f"({MOST_SITES:,}). Join small sites, or remove the column to simulate sites."
        )
    members = {name: labelled[codes == code] for code, name in enumerate(names)}
    if roster.sites is None and (empty := [name for name in site_names(study) if name not in members]):
        raise UserError(
            f"simulation.sites: {len(labelled):,} labelled subjects leave {listing(empty)} empty. "
            "Use fewer sites, or less label_skew or size_skew."
        )
    for key, name in named_sites(study):
        if name not in members:
            raise UserError(f"{key}: no labelled subject is at a site '{name}'. {suggest(name, members)}")
    return replace(roster, sites=sites), members


def _subjects_file(study: Study) -> str:
    return exports_of(study.data or Path(), study.mapping, study.modalities)[0].describe(SUBJECTS)


def named_sites(study: Study) -> Iterator[tuple[str, str]]:
    """Each key of the study that names a site, with that name."""
    simulation = study.simulation
    yield from (("sites", name) for name in study.sites)
    yield from (("simulation.withhold", name) for name in simulation.withhold)
    for key, drops in ("drop", simulation.drop), ("drop_at_test", simulation.drop_at_test):
        for modality, rules in drops.items():
            yield from (
                (f"simulation.{key}.{modality}.sites", name) for rule in rules for name in rule.sites or ()
            )


def _respelt(sites: np.ndarray, study: Study) -> np.ndarray:
    spelling = {fold(name): name for _, name in named_sites(study)}
    codes, names = pd.factorize(sites)
    return np.array([spelling.get(fold(name), name) for name in names], object)[codes]


def _dropped(roster: Roster, study: Study, site: str) -> np.ndarray:
    """Bool [subjects, modalities]. Where rules overlap, the highest rate holds."""
    dropped = np.zeros_like(roster.withheld)
    simulation = study.simulation
    for purpose, drops, exposed in (
        ("drop", simulation.drop, True),
        ("drop at test", simulation.drop_at_test, roster.splits == TEST),
    ):
        for modality, rules in drops.items():
            rates = np.zeros(len(study.classes))
            for rule in rules:
                if rule.sites is None or site in rule.sites:
                    named = [rule.classes is None or name in rule.classes for name in study.classes]
                    rates = np.maximum(rates, rule.rate * np.array(named))
            lost = hashed(roster.patients, f"{purpose} {modality}") < rates[roster.labels]
            dropped[:, list(study.modalities).index(modality)] |= lost & exposed
    return dropped


def _noise(roster: Roster, study: Study) -> dict[str, np.ndarray]:
    """Each subject's noise level, by modality. For a test subject the higher of the two holds."""
    always, at_test = study.simulation.noise, study.simulation.noise_at_test
    return {
        name: np.maximum(always.get(name, 0), at_test.get(name, 0) * (roster.splits == TEST))
        for name in always | at_test
    }


def _require_training(cohorts: dict[str, Cohort], study: Study) -> None:
    if all(study.terms(site).role == "test" for site in cohorts):
        raise UserError("sites: every site has 'role: test', so none trains. Remove it from at least one.")
    labels = np.concatenate([each.roster.labels[each.roster.splits == TRAIN] for each in cohorts.values()])
    found = [study.classes[label] for label in np.unique(labels)]
    if len(found) < 2:
        problem = f"every training subject is '{found[0]}'" if found else "no subject is left for training"
        raise UserError(
            f"{_subjects_file(study)}: {problem}, and training needs two classes. "
            "Add subjects, or check the 'label' and 'split' columns."
        )
    if not any(each.present[each.roster.splits == TRAIN].any() for each in cohorts.values()):
        raise UserError(
            f"No training subject has any modality ({listing(study.modalities)}). Check that {study.data} "
            "holds their files, and that 'withheld', 'sites' and 'simulation' leave some to use."
        )


def _ignored_settings(roster: Roster, study: Study) -> list[str]:
    given = sorted(
        {"sites", "label_skew", "size_skew"} & study.simulation.model_dump(exclude_defaults=True).keys()
    )
    if roster.sites is None or not given:
        return []
    return [f"subjects.csv names the sites, so these keys of 'simulation' have no effect: {listing(given)}."]


def _shared_patients(cohorts: dict[str, Cohort]) -> list[str]:
    patients = pd.Index(np.concatenate([pd.unique(each.roster.patients) for each in cohorts.values()]))
    shared = patients[patients.duplicated()].unique()
    note = f"Patients with subjects at more than one site: {listing(shared)}. If those are different people, "
    return [note + "give them different patient ids."] if len(shared) else []
