import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from ktray.results.paper_table import Cell, PaperTable
from ktray.results.table_formats import latex_table, markdown_table

NAMES_LIKE_MARKUP = [
    "a|b",
    "**bold** _it_ `code` ~~gone~~",
    "<script>alert(1)</script> &amp;",
    "![x](y) [z](w)",
    r"\input{secret} $x^2$ 100% #1 a&b",
    "two\n\nlines\\",
    "[1cm] *a--b",
]


def rendered(markdown):
    """Each row's cells, as (kind, text) pieces."""
    rows = []
    for token in MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            rows[-1].append([(piece.type, piece.content) for piece in token.children])
    return rows


TABLE = PaperTable(
    ["algebra", "statics"],
    {
        "dkt": [Cell(), Cell("0.7900 ± 0.0010", True, "*")],
        "sakt": [Cell("0.8235", mark="†"), Cell("0.8000")],
    },
    "* is better and † is worse, at p < 0.05.",
)


def test_markdown_has_models_by_data_sets():
    assert markdown_table(TABLE).splitlines() == [
        "| model | algebra | statics |",
        "| :-- | --: | --: |",
        r"| dkt |  | **0.7900 ± 0.0010** \* |",
        "| sakt | 0.8235 † | 0.8000 |",
        "",
        r"\* is better and † is worse, at p \< 0.05.",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_shows_what_it_was_given(tmp_path):
    rows = TABLE.rows | {name: [Cell("0.5000"), Cell()] for name in NAMES_LIKE_MARKUP}
    table = latex_table(
        replace(TABLE, rows=rows, caption=" ".join([TABLE.caption, *NAMES_LIKE_MARKUP]))
    )
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}"
    (tmp_path / "paper.tex").write_text(document + r"\end{document}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    shown = subprocess.check_output(
        ["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True
    )
    assert re.search(r"dkt +0\.7900 ?± ?0\.0010", shown)
    assert re.search(r"sakt +0\.8235 ?† +0\.8000", shown)
    assert shown.count("0.5000") == len(NAMES_LIKE_MARKUP)
    assert r"\input{secret}" in shown


@pytest.mark.parametrize("name", NAMES_LIKE_MARKUP)
def test_names_stay_text_in_markdown(name):
    header, body = rendered(markdown_table(PaperTable([name], {name: [Cell("0.8")]}, name)))
    text = [("text", " ".join(name.split()))]
    assert (header, body) == ([[("text", "model")], text], [text, [("text", "0.8")], text])


@pytest.mark.parametrize("name", NAMES_LIKE_MARKUP)
def test_names_stay_text_in_latex(name):
    lines = latex_table(PaperTable([name], {name: [Cell("0.8")]}, name)).splitlines()
    assert len(lines) == 12
    harmless = (
        r"\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\\[&%$#_{}]|\{[\[*]?\}"
    )
    caption = lines[2].removeprefix(r"\caption{")[:-1]
    title = lines[6].removeprefix("model & ")[:-3]
    for cell in (caption, title, lines[8].rpartition(" & ")[0]):
        assert "--" not in cell
        assert not re.search(r"[\\~^<>|\[*&%$#_{}]", re.sub(harmless, "", cell))
        assert all(word in cell for word in re.findall(r"[a-z]+", name))
