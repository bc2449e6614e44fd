import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fedquilt.client.data.cells import MISSING, UNKNOWN, encode
from fedquilt.client.data.numerals import decimal_mark, parse_number, parse_numbers
from fedquilt.client.data.tables import TEXT


def cells(*texts):
    return np.array(texts, TEXT)


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("1.234", ".", 1.234),
        ("1,234", ",", 1.234),
        ("1,234", ".", np.nan),
        ("1.234", None, np.nan),
        ("0,234", ".", 0.234),
        ("1,234.5", ",", 1234.5),
        ("1.234,5", ".", 1234.5),
        ("1,234,567", ".", 1234567),
        ("1\u202f234,5", ",", 1234.5),
        ("−1,5E-3", ",", -0.0015),
        ("≥ 200", ".", 200),
        ("1.2.3", ".", np.nan),
        ("2024-01-02", ".", np.nan),
        ("12%", ".", np.nan),
    ],
)
def test_numbers(cell, mark, value):
    assert_array_equal(parse_numbers(cells(cell, "7", ""), mark), [value, 7, np.nan])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.text("0123456789.,+-e<_ ", max_size=7), max_size=3), st.sampled_from([".", ",", None]))
def test_the_fast_path_agrees_with_the_slow_one(texts, mark):
    assert_array_equal(parse_numbers(cells(*texts), mark), [parse_number(text, mark) for text in texts])


@settings(derandomize=True, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(".,"))
def test_a_float_is_read_exactly(value, mark):
    assert parse_numbers(cells(repr(value).replace(".", mark)), mark)[0] == value


@pytest.mark.parametrize(
    ("texts", "delimiter", "mark"),
    [
        (["1,234"], ";", ","),
        (["1,234"], "\t", "."),
        (["1,234", "2,5"], "\t", ","),
        (["1.234", "2.5"], ";", "."),
        (["1,5", "2.5"], ";", None),
    ],
)
def test_decimal_mark(texts, delimiter, mark):
    assert decimal_mark([cells(text) for text in texts], delimiter) == mark


def test_declared_words_win_over_missing_ones():
    codes = encode(cells("none", "NA", "NaN", "", "Very  Mild", "x"), ["None", "NA", "very mild"])
    assert codes.tolist() == [0, 1, MISSING, MISSING, 2, UNKNOWN]


def test_numeric_categories_match_by_value():
    codes = encode(cells("1.0", "2", "2,0", "-4.0", "<1"), ["1", "2.0"], missing=["-4"])
    assert codes.tolist() == [0, 1, 1, MISSING, UNKNOWN]
    assert encode(cells("1.10", "1.1"), ["1.1", "1.10"]).tolist() == [1, 0]
