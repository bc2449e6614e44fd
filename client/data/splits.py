"""Splits from a hash of the patient id, so that a patient stays together and moves no other patient."""

import hashlib
from dataclasses import replace

import numpy as np

from fedquilt.client.data.cohort import TEST, TRAIN, UNASSIGNED, VALIDATION, Roster
from fedquilt.shared_models.study import Protocol

VALIDATION_SHARE = 1 / 6
PRIVATE_VALIDATION_SHARE = 1 / 12


def hashed(patients: np.ndarray, purpose: str) -> np.ndarray:
    """A number in [0, 1) per patient id, the same on every machine and independent between purposes."""
    digests = b"".join(
        hashlib.blake2b(f"{purpose}\0{patient}".encode(), digest_size=8).digest() for patient in patients
    )
    return (np.frombuffer(digests, dtype="<u8") >> 11) / 2.0**53


def with_splits(roster: Roster, protocol: Protocol, site: str) -> Roster:
    """Give a site's subjects their splits. What `subjects.csv` says is kept, unless the site only tests.

    A private study has no early stopping, so it draws fewer validation subjects, and only to calibrate. It
    draws them beside any that are marked, since one patient's mark must move no other patient.
    """
    if protocol.terms(site).role == "test":
        return replace(roster, splits=np.full(len(roster), TEST))
    bucket = (hashed(roster.patients, "test") * protocol.split.folds).astype(int)
    drawn = np.where(bucket == protocol.split.fold, TEST, TRAIN)
    splits = np.where(roster.splits == UNASSIGNED, drawn, roster.splits)
    if protocol.calibration.wanted if protocol.privacy else not (splits == VALIDATION).any():
        share = PRIVATE_VALIDATION_SHARE if protocol.privacy else VALIDATION_SHARE
        chosen = hashed(roster.patients, "validation") < share
        splits = np.where((splits == TRAIN) & chosen, VALIDATION, splits)
    return replace(roster, splits=splits)
