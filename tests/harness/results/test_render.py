import csv
import io
import shutil
import subprocess

import pytest

from harness.results import curves
from harness.results.latex import escape
from harness.results.render import render
from harness.results.scored import ScoredCell, ScoredTable
from tests.support.stored import AWKWARD


def made(cells, rows=("method",), columns=("attack",)):
    cells = [ScoredCell(labels=labels, value=value) for labels, value in cells]
    return ScoredTable(name="t", title="T", profile="paper", rows=rows, columns=columns, cells=cells)


def test_text_shows_what_is_missing_or_in_doubt(study):
    text = render(study[1][:1], "text", width=200)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    start = lines.index("STD value *95.00 10.00 0.00")
    assert lines[start + 1 : start + 3] == ["95% [91.0, 97.3] [6.6, 14.9] [0.0, 1.9]", "paper 97.5 12.25 12.25"]
    assert lines[start + 3].startswith("<b>&_% value !1 85.00")
    assert "from 1/2 seeds 1/2 seeds 1/2 seeds" in lines
    assert any(line.endswith("(a) 65.00 *(a) 40.00 (a) -") for line in lines)
    assert lines[1] == "Not comparable with the paper: generated data."
    assert "(a) Not comparable with the paper: a stand-in." in lines
    assert "With one seed, an interval covers that model's score" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("form", ["text", "csv"])
def test_small_numbers_keep_their_digits(form):
    assert "3.14e-08" in render([made([({"method": "STD"}, 3.14e-8)])], form)


def test_a_wide_table_continues_below():
    text = render([made([({"method": "STD", "attack": f"attack-{k}"}, k + 1.5) for k in range(30)])], "text", width=60)
    assert max(map(len, text.splitlines())) <= 60
    assert [float(word) for word in text.split() if word.endswith(".50")] == [k + 1.5 for k in range(30)]


def test_cells_that_share_a_place_are_all_shown():
    table = made([({"method": "STD", "attack": "PGD", "dataset": name}, k) for name, k in (("ucm", 1), ("aid", 2))])
    assert "| STD | ucm | 1.00 |\n| STD | aid | 2.00 |" in render([table], "md")


@pytest.mark.parametrize("form", ["text", "md", "csv", "latex", "html"])
def test_tables_without_cells_or_axes_render(form):
    assert "7" in render([made([]), made([({}, 7)], (), ())], form)


def test_markdown_keeps_names_as_text(study):
    text = render(study[1][:1], "md")
    assert "| &lt;b&gt;&amp;\\_% | 85.00 [79.4, 89.3] (paper 97.5) |" in text
    assert "| STD | **95.00** " in text
    assert "<" not in text
    assert {line.replace("\\|", "").count("|") for line in text.splitlines() if line.startswith("|")} == {6}


def test_csv_is_long_and_holds_no_formula(study):
    rows = list(csv.DictReader(io.StringIO(render(study[1][:1], "csv"))))
    assert len(rows) == 12
    expected = {"table": "study", "dataset": "", "source": "", "arch": "", "attack": "", "metric": "clean_acc"}
    expected |= {"value": "95.0", "n": "200", "seeds": "1", "published": "97.5", "comparable": "false", "best": "true"}
    assert expected.items() <= rows[0].items()
    assert [row["method"] for row in rows[3:9:3]] == ["<b>&_%", "'=1+1"]
    assert [rows[-1][name] for name in ("value", "ci_low", "ci_high", "seeds", "published")] == [
        "",
        "",
        "",
        "0",
        "12.25",
    ]


def test_curves_start_from_clean_accuracy(study):
    (robustness,), (tradeoff,) = curves.robustness(study[1][0]), curves.tradeoff(study[1][0])
    assert [(point.x, round(point.y)) for point in robustness.series["=1+1"]] == [(0, 75), (4, 30), (8, 18)]
    # The last method has an attack still to come, so its lowest accuracy is not known.
    assert [(round(point.x), round(point.y)) for (point,) in tradeoff.series.values()] == [(95, 0), (85, 9), (75, 18)]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("included", [False, True])
def test_latex_compiles_alone_and_in_a_paper(study, tmp_path, included):
    names = [chr(code) + "x" for code in [*range(32, 128), *range(0xA0, 0x180), *range(0x391, 0x3CA), 0x4E2D]]
    long = made([({"method": "".join(names[k::70]), "attack": str(a)}, -1.0) for k in range(70) for a in range(7)])
    tall = made([({"method": str(k), "attack": str(a)}, 1.0) for k in range(32) for a in range(6)])
    for cell in tall.cells:
        cell.published = 2.0
    (tmp_path / "tables.tex").write_text(render([*study[1], long, tall], "latex"), "ascii")
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{tables}The end.\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    name = "paper" if included else "tables"
    done = subprocess.run(["pdflatex", "-halt-on-error", name], cwd=tmp_path, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Float too large" not in done.stdout
    assert escape(AWKWARD[0]) == r"\textless{}b\textgreater{}\&\_\%"
    if shutil.which("pdftotext"):
        text = subprocess.check_output(["pdftotext", f"{name}.pdf", "-"], cwd=tmp_path, text=True)
        assert "<b>&" in text and "=1+1" in text and ("The end." in text) == included
