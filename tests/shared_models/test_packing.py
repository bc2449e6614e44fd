from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedquilt.shared_models.packing import pack, unpack
from fedquilt.shared_models.records import arrays_from_record, arrays_to_record
from support import as_bytes


@dataclass
class Parcel:
    tables: dict[str, np.ndarray]
    count: int
    flag: bool
    maybe: np.ndarray | None


ARRAYS = arrays(st.sampled_from(["<f4", "<f8", "<i8"]), array_shapes(min_side=0, max_side=3))
NAMES = st.text(min_size=1) | st.sampled_from(["a/b", "a%2Fb", "血液"])


@given(st.dictionaries(NAMES, ARRAYS, max_size=3), st.integers(0, 2**40), st.booleans(), st.none() | ARRAYS)
def test_a_dataclass_survives_a_flower_record(tables, count, flag, maybe):
    sent = Parcel(tables, count, flag, maybe)
    received = unpack(Parcel, arrays_from_record(arrays_to_record(pack(sent))))
    assert as_bytes(received) == as_bytes(sent)
    assert (set(received.tables), received.count, received.flag) == (set(tables), count, flag)


def test_a_missing_array_is_refused():
    with pytest.raises(ValueError, match="missing"):
        unpack(Parcel, {"count": np.array(1)})
