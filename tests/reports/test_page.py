import math

import pytest

from browser import AWKWARD_NAMES, MARKUP
from fedquilt.reports import filters, page

SAMPLER = """{% extends "base.html" %}{% import "macros.html" as m %}
{% block title %}{{ texts[0] }}{% endblock %}{% block kind %}Sampler{% endblock %}
{% block heading %}{{ texts[1]|name }}{% endblock %}
{% block main %}
{{ m.tiles(zip(texts, "12345678", texts)) }}{{ m.legend(texts, markers=true) }}
{{ m.table(texts[:3], zip(texts, texts, "12345678"), labels=2, total=["all", "", 36]) }}
{{ m.bars([(texts[1], m.bar(0.2, 0.7, hatched=true, axis=0.5), 1), (texts[3], m.bar(none), 2)]) }}
{% endblock %}"""


def test_the_macros_hold_awkward_names_as_text(browser, tmp_path):
    html = page._environment().from_string(SAMPLER).render(texts=AWKWARD_NAMES)
    (tmp_path / "page.html").write_text(html, encoding="utf-8")
    visit = browser.open(tmp_path / "page.html")
    assert visit.faults == []
    assert MARKUP in visit.text
    assert "\N{RIGHT-TO-LEFT OVERRIDE}" not in filters.name(AWKWARD_NAMES[-1])


def test_the_browser_finds_each_kind_of_fault(browser, tmp_path):
    (tmp_path / "bad.html").write_text(
        '<!DOCTYPE html><img src="absent.png"><script>console.error("oh")</script>'
        '<p style="width:20px;overflow:hidden">truncated</p>'
        '<p style="width:30px;overflow-wrap:anywhere">Subjects</p>'
        '<svg><text y="20">above</text><text x="9" y="22">below</text><text x="290" y="50">edge</text></svg>'
        "<style>@media print { b { margin-left: 660px } }</style><p><b>margin</b>"
    )
    faults = "\n".join(browser.open(tmp_path / "bad.html").faults)
    for expected in ("request:", "console: oh", "a script", 'd: "truncated"', 'd: "edge"', '"above" and'):
        assert expected in faults
    assert "split: Subjects" in faults
    assert 'print: clipped: "margin"' in faults
    assert 'desktop: clipped: "margin"' not in faults


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (filters.number(0.8126), "0.813"),
        (filters.number(-1e-9), "0.000"),
        (filters.number(math.nan), filters.UNDEFINED),
        (filters.signed(-0.25, 2), "−0.25"),
        (filters.signed(-0.001, 2), "0.00"),
        (filters.count(12345.2), "12,345"),
        (filters.percent(None), filters.UNDEFINED),
        (filters.percent(0.996), ">99%"),
        (filters.percent(0.0004, 1), "<0.1%"),
        (filters.percent(1.0), "100%"),
        (filters.general(math.inf), "∞"),
    ],
)
def test_figures_are_formatted(text, expected):
    assert text == expected
