import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedquilt.reports import curves, svg
from fedquilt.reports.palette import PENS
from fedquilt.reports.plot import Axis
from fedquilt.shared_models.figures import ClassPerformance, Curve, Performance

CLASSES = ("well", "ill")


def test_an_roc_curve_is_the_second_classs_and_lies_where_its_figures_say():
    ill = ClassPerformance(roc=Curve((0, 0.25, 1), (0, 0.5, 1)), sensitivity=0.5, specificity=0.75)
    well = ClassPerformance(roc=Curve((0, 1), (0, 1)))
    drawn = curves.panels(Performance(classes={"well": well, "ill": ill}), CLASSES)
    assert [title for title, picture in drawn.items() if picture] == ["ROC"]
    line, marker = (
        each.get("d")
        for each in ElementTree.fromstring(drawn["ROC"])
        if PENS[0].colour in each.attrib.values()
    )
    left, bottom, x, y, right, top = map(float, re.findall(r"[\d.]+", line))
    assert ((x - left) / (right - left), (bottom - y) / (bottom - top)) == pytest.approx(
        (0.25, 0.5), abs=1e-3
    )
    assert top < bottom
    assert marker.startswith(f"M{x} {y}m")


def test_a_confusion_matrix_has_true_classes_as_rows():
    drawn = curves.panels(Performance(confusion=((11, 12), (21, 22))), CLASSES)["Confusion"]
    at = {
        each.text: (float(each.get("x", 0)), float(each.get("y", 0)))
        for each in ElementTree.fromstring(drawn)
    }
    assert at["11"][1] == at["12"][1] < at["21"][1]
    assert at["11"][0] == at["21"][0] < at["12"][0]


@given(st.lists(st.floats(-1e6, 1e6), max_size=4))
def test_an_axis_holds_its_values_between_a_few_distinct_ticks(values):
    axis = Axis.around("", [*values, float("nan")])
    slack = (axis.high - axis.low) * 1e-5
    assert all(axis.low - slack <= value <= axis.high + slack for value in values)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 8


@given(st.text(st.characters(categories=["L", "M", "N", "P", "Zs"])), st.integers(30, 200))
def test_wrapping_loses_no_character_and_keeps_to_its_room(words, room):
    lines = svg.wrap(words, room)
    assert "".join("".join(lines).split()) == "".join(words.split())
    assert max(map(svg.width_of, lines)) <= room + 1e-9
