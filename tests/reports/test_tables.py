import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from fedquilt.reports.tables import Table

NAMES = [
    r"[a] \input{x} & 50% $#_^~",
    "*b* | `c` <script>d</script> ![e](f) &amp; ~~g~~",
    'St. Zoë -- "h" https://example.org',
]
TABLE = Table(NAMES[0], pd.DataFrame({NAMES[1]: [*NAMES, "two\nlines"], "AUC": "−0.010 (−0.020, +0.001)"}), 1)


def test_users_text_stays_text_in_markdown():
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(TABLE.markdown)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    texts = ["".join(part.content for part in cell) for cell in cells]
    assert texts[:2] + texts[3::2] == [*NAMES[:2], *NAMES, "two lines"]


def test_users_text_is_escaped_in_latex():
    escaped = r"{}[a] \textbackslash{}input\{x\} \& 50\% \$\#\_\textasciicircum{}\textasciitilde{} & $-$0.010"
    assert escaped in TABLE.latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{TABLE.latex}\\end{{document}}", encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "paper.pdf").read_bytes().startswith(b"%PDF")
