"""Changing a withheld modality's values changes no byte that a site sends."""

from dataclasses import replace

import numpy as np
import pytest

from fedquilt.client.policy import Policy
from fedquilt.server.coordinator import Coordinator
from fedquilt.simulations.engine import federate
from fedquilt.simulations.partition import load_sites
from support import as_bytes, tamper, tiny_tables, write_study

WAYS = {
    "policy": {"simulation.withhold": {"south": ["labs"]}},
    "study terms": {"sites.south.modalities": ["scan", "noise"]},
}


def all_sent(study, policy=None):
    consortium, sent = load_sites(study), []
    if policy:
        consortium = replace(consortium, policies=consortium.policies | {policy.site: policy})

    def listen(site, request, arrays):
        sent.append((site, as_bytes(arrays)))
        return arrays

    with pytest.MonkeyPatch.context() as patch:
        tamper(patch, listen)
        federate(Coordinator(study, 0), consortium)
    return sent


@pytest.mark.parametrize("way", [*WAYS, "consent", "policy on data already read", "nothing withheld"])
def test_withheld_values_change_no_byte_that_is_sent(tmp_path, way):
    tables = tiny_tables()
    hidden = tables["subjects"]["site"] == "south"
    if way == "consent":
        hidden &= np.arange(len(hidden)) % 3 == 0
        tables["subjects"]["withheld"] = np.where(hidden, "labs", "")
    policy = Policy("south", frozenset({"labs"})) if way == "policy on data already read" else None
    before = all_sent(write_study(tmp_path, WAYS.get(way), tables), policy)
    tables["labs"].loc[hidden, "sugar"] *= -7
    tables["labs"].loc[hidden, "salt"] = np.nan
    tables["labs"] = tables["labs"].drop(hidden[hidden].index[:3])
    after = all_sent(write_study(tmp_path, WAYS.get(way), tables), policy)
    assert (before == after) == (way != "nothing withheld")
