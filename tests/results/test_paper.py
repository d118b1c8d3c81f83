import json
import math
import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from ktray.results.gather import gather
from ktray.results.paper import latex_table, markdown_table
from ktray.storage import Location

HOSTILE = [
    "a|b",
    "**bold** _it_ `code` ~~gone~~",
    "<script>alert(1)</script> &amp;",
    "![x](y) [z](w)",
    r"\input{secret} $x^2$ 100% #1 a&b",
    "two\n\nlines\\",
    "[1cm] *a--b",
]


def gathered(*rows):
    """Each row is data, run, model, test AUC and perhaps pinned settings; best first."""
    table = pd.DataFrame(
        [(*row[:4], json.dumps(row[4] if row[4:] else {})) for row in rows],
        columns=["data", "run", "model", "test_auc", "pinned"],
    )
    return table.assign(
        scored=table["data"], warnings="", rank=table.groupby("data").cumcount() + 1
    )


def rendered(markdown):
    """Each row's cells, as (kind, text) pieces."""
    rows = []
    for token in MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            rows[-1].append([(piece.type, piece.content) for piece in token.children])
    return rows


TWO_SETS = gathered(
    ("algebra", "a", "ensemble", 0.81),
    ("algebra", "a", "sakt", 0.82346),
    ("algebra", "a", "mean", 0.6),
    ("statics", "b", "dkt", 0.79),
    ("statics", "b", "sakt", 0.8),
    ("statics", "c", "akt", math.nan),
)


def test_markdown_has_models_by_data_sets_with_the_best_on_validation_in_bold():
    assert markdown_table(TWO_SETS).splitlines() == [
        "| model | algebra | statics |",
        "| :-- | --: | --: |",
        "| mean | 0.6000 |  |",
        "| dkt |  | **0.7900** |",
        "| sakt | 0.8235 | 0.8000 |",
        "| ensemble | **0.8100** |  |",
    ]


def test_latex_has_the_same():
    assert latex_table(TWO_SETS).splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"model & algebra & statics \\",
        r"\midrule",
        r"mean & 0.6000 &  \\",
        r"dkt &  & \textbf{0.7900} \\",
        r"sakt & 0.8235 & 0.8000 \\",
        r"ensemble & \textbf{0.8100} &  \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_an_ablation_keeps_a_row_that_lines_up_across_data_sets():
    table = gathered(
        ("algebra", "r1", "dkt", 0.8, {"dim": 32}),
        ("algebra", "r2", "dkt", 0.7, {"dim": 32, "dropout": 0}),
        ("statics", "r3", "dkt", 0.9, {"dim": 64}),
        ("statics", "r4", "dkt", 0.6, {"dim": 64, "dropout": 0}),
    )
    assert markdown_table(table).splitlines()[2:] == [
        "| dkt | **0.8000** | **0.9000** |",
        "| dkt (dropout=0) | 0.7000 | 0.6000 |",
    ]


def test_runs_that_no_pinned_setting_tells_apart_go_by_their_names():
    table = gathered(("algebra", "wide", "dkt", 0.8), ("algebra", "deep", "dkt", 0.7))
    assert markdown_table(table).splitlines()[2:] == [
        "| dkt (deep) | 0.7000 |",
        "| dkt (wide) | **0.8000** |",
    ]


def test_runs_whose_baselines_differ_share_the_row_of_the_better_one():
    table = gathered(
        ("a", "items", "mean", 0.7), ("a", "plain", "mean", 0.6), ("b", "c", "mean", 0.5)
    )
    assert markdown_table(table).splitlines()[2:] == ["| mean | **0.7000** | **0.5000** |"]


def test_two_splits_of_one_data_set_get_a_column_each():
    table = gathered(("one", "a", "dkt", 0.8), ("two", "b", "dkt", 0.7)).assign(data="log")
    assert markdown_table(table).splitlines()[0] == "| model | log one | log two |"


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_in_markdown(name):
    table = gathered((name, name, "dkt", 0.8), (name, "z", "dkt", 0.7))
    header, *body = rendered(markdown_table(table))
    text = " ".join(name.split())
    assert header == [[("text", "model")], [("text", text)]]
    assert [("text", f"dkt ({text})")] in [row[0] for row in body]
    assert [len(row) for row in body] == [2, 2]


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_in_latex(name):
    lines = latex_table(gathered((name, "run", name, 0.8))).splitlines()
    assert len(lines) == 7
    harmless = (
        r"\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\\[&%$#_{}]|\{[\[*]?\}"
    )
    for cell in (lines[2].removeprefix("model & ")[:-3], lines[4].rpartition(" & ")[0]):
        assert "--" not in cell
        assert not re.search(r"[\\~^<>|\[*&%$#_{}]", re.sub(harmless, "", cell))
        assert all(word in cell for word in re.findall(r"[a-z]+", name))


def test_a_real_run_has_a_row_a_model_and_no_runs_have_only_the_header(finished_run, tmp_path):
    real = gather(finished_run.root.parent, paired_tests=False).table
    assert len(rendered(markdown_table(real))) == 1 + 8
    nothing = gather(Location.parse(tmp_path), paired_tests=False).table
    assert markdown_table(nothing) == "| model |\n| :-- |"
