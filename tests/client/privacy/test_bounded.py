"""On neighbouring data with the same randomness, no release moves by more than its sensitivity."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from fedquilt.client.data.cohort import TEST, TRAIN, VALIDATION
from fedquilt.client.policy import Policy
from fedquilt.client.privacy import bounded
from fedquilt.client.privacy.door import BOUNDED_ANSWERS
from fedquilt.client.privacy.randomness import Secure
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.fit import Calibration
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.packing import pack
from private_support import PRIVATE_NETWORKS, TiedDraws, flat, private_study, questions, random_cohort

OUTLIER, MANY_ROWS, ONLY_HOLDER, BOTH_EYES, UNSAMPLED = "0", "1", "2", "3", "4"
ROWS = [1, 20, 1, 2, 1, 2, 1, 3]
SAMPLE = bounded._sample


@dataclass(frozen=True)
class Chosen(bounded.Sampling):
    coins: np.ndarray

    def patients(self, count):
        return self.coins


def awkward_cohort(study, split):
    cohort = random_cohort(study, ROWS, split)
    patients = cohort.roster.patients
    cohort.values["labs"][patients == OUTLIER] = 1e300, -1e300
    cohort.values["labs"][patients == BOTH_EYES, 0] = np.nan
    cohort.present[:, 2] = patients == ONLY_HOLDER
    cohort.values["noise"][:, 0] = np.where(patients == ONLY_HOLDER, 2.0, np.nan)
    return cohort


@pytest.fixture
def answer(monkeypatch):
    """The exact answer and its sensitivity, with each coin and draw tied to its patient or subject."""

    def answer(study, network, cohort, question, unsampled=(UNSAMPLED,)):
        held = {name: table for name, table in cohort.values.items() if not np.isnan(table).all()}
        site = Workspace(study, Policy("north"), replace(cohort, values=held), network)
        roster, draws = site.subjects(TRAIN).roster, TiedDraws()

        def sample(*arguments):
            for subjects in SAMPLE(*arguments):
                draws.start(roster.ids[subjects])
                yield subjects

        monkeypatch.setattr(bounded, "_sample", sample)
        monkeypatch.setattr(bounded, "subjects_at_once", lambda protocol: 8)
        monkeypatch.setattr(Secure, "draws", lambda secure: draws)
        monkeypatch.setattr(
            Secure, "uniform", lambda secure, count: np.zeros(count)
        )  # a patient's first rows
        coins = np.array([patient not in unsampled for patient in dict.fromkeys(roster.patients)], bool)
        with np.errstate(all="ignore"):
            found = BOUNDED_ANSWERS[type(question)](site, question, Chosen(0.5, Secure(bytes(32)), coins))
        return pack(found.answer), found.sensitivity

    return answer


def moves(answer, study, question, split):
    """By patient, how far the answer moves without them, in sensitivities."""
    network, cohort = Network(study), awkward_cohort(study, split)
    whole, sensitivity = answer(study, network, cohort, question)
    nobody, _ = answer(study, network, cohort.take(slice(0)), question)
    assert shapes(nobody) == shapes(whole)
    assert not flat(nobody).any()
    found = {}
    for patient in OUTLIER, MANY_ROWS, ONLY_HOLDER, BOTH_EYES:
        without, same = answer(study, network, cohort.take(cohort.roster.patients != patient), question)
        assert (shapes(without), same) == (shapes(whole), sensitivity)
        found[patient] = np.linalg.norm(flat(whole) - flat(without)) / sensitivity
    return found


def shapes(arrays):
    return {name: array.shape for name, array in arrays.items()}


@pytest.mark.parametrize("name", PRIVATE_NETWORKS)
def test_a_patient_moves_a_gradient_by_the_clip_norm_and_scores_by_no_more_than_stated(answer, name):
    study = private_study(PRIVATE_NETWORKS[name] | {"privacy.clip": 0.001})
    asked = questions(study)
    assert list(moves(answer, study, asked["gradient"], TRAIN).values()) == pytest.approx([1] * 4, abs=1e-4)
    assert max(moves(answer, study, asked["scores"], TEST).values()) == pytest.approx(1)


@pytest.mark.parametrize("kind", ["calibration", "risks"])
@pytest.mark.parametrize("scale", [1.0, 1e6, 1e200, np.nan])
def test_a_validation_patient_moves_the_calibration_by_no_more_than_stated(answer, kind, scale):
    study = private_study()
    question = questions(study)[kind]
    question = replace(question, fit=replace(question.fit, calibration=Calibration(scale, np.zeros(2))))
    found = moves(answer, study, question, VALIDATION).values()
    assert max(found) <= 1 + 1e-9
    assert min(found) > 0 or scale != 1


@pytest.mark.parametrize("kind", ["classes", "columns"])
@pytest.mark.parametrize(
    "settings", [PRIVATE_NETWORKS["images"], {"modalities.labs.columns.salt.range": [0, 9]}]
)
def test_a_patient_moves_the_counts_by_one_at_most(answer, kind, settings):
    study = private_study(settings)
    found = moves(answer, study, questions(study)[kind], TRAIN).values()
    assert min(found) > 0
    assert max(found) == pytest.approx(1)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, 1e8, 1e-30, 0.0])
@pytest.mark.parametrize("name", ["paper", "images"])
def test_the_bounds_hold_whatever_values_a_request_carries(answer, name, value):
    study, rng = private_study(PRIVATE_NETWORKS[name]), np.random.default_rng(0)
    asked = questions(study)

    def spoilt(array, share):
        return np.where(rng.random(array.shape) < share, value, array)

    changes = {
        "weights": spoilt(asked["gradient"].weights, 1e-4),
        "scalings": {
            modality: type(scaling)(*(spoilt(array, 0.3) for array in vars(scaling).values()))
            for modality, scaling in asked["gradient"].scalings.items()
        },
    }
    edges = {modality: spoilt(own, 0.3) for modality, own in asked["columns"].edges.items()}
    for question, split in (
        (replace(asked["gradient"], **changes), TRAIN),
        (replace(asked["columns"], edges=edges), TRAIN),
        (replace(asked["scores"], fit=replace(asked["scores"].fit, **changes)), TEST),
    ):
        assert all(move <= 1.001 for move in moves(answer, study, question, split).values())


def test_an_empty_sample_gives_zeros_of_the_usual_shape(answer):
    study = private_study()
    arguments = study, Network(study), awkward_cohort(study, TRAIN), questions(study)["gradient"]
    usual, empty = answer(*arguments)[0], answer(*arguments, [str(n) for n in range(len(ROWS))])[0]
    assert shapes(empty) == shapes(usual)
    assert flat(usual).any() and not flat(empty).any()


def test_a_subject_that_a_request_leaves_with_no_input_adds_nothing(answer):
    study = private_study()
    cohort, asked = awkward_cohort(study, TRAIN), questions(study)["gradient"]
    asked = replace(asked, scalings={"noise": asked.scalings["noise"]})
    holder = cohort.take(cohort.roster.patients == ONLY_HOLDER)
    whole, alone = (flat(answer(study, Network(study), each, asked)[0]) for each in (cohort, holder))
    assert whole.any() and np.array_equal(whole, alone)


def test_no_release_reads_the_other_split(answer):
    study = private_study()
    for kind, question in questions(study).items():
        cohort = awkward_cohort(study, TRAIN if kind == "scores" else TEST)
        assert not flat(answer(study, Network(study), cohort, question)[0]).any()


def test_patients_are_sampled_whole_and_at_the_stated_rate():
    patients, sampling = np.arange(4000) // 2, bounded.Sampling(0.3, Secure(bytes(32)))
    chunks = [patients[chunk] for chunk in bounded._sample(patients, patients >= 0, sampling, 33)]
    assert all(set(np.unique(chunk, return_counts=True)[1]) == {2} for chunk in chunks)
    assert sum(map(len, chunks)) / len(patients) == pytest.approx(0.3, abs=0.03)
