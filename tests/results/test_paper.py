import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import log_loss

from ktray.results.all_runs import gather
from ktray.results.labels import column_titles, row_labels
from ktray.results.paper_table import Cell, PaperTable, latex_table, markdown_table, paper_table
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.training.metrics import METRICS
from tests.runs_without_ray import SMALL, make_run

HOSTILE = [
    "a|b",
    "**bold** _it_ `code` ~~gone~~",
    "<script>alert(1)</script> &amp;",
    "![x](y) [z](w)",
    r"\input{secret} $x^2$ 100% #1 a&b",
    "two\n\nlines\\",
    "[1cm] *a--b",
]


def record_of(spaces=None, **settings):
    facts = dict.fromkeys(
        ("data_name", "data_summary", "data_credit", "data_hash", "split_hash"), ""
    )
    return RunRecord(settings=SearchSettings.check(settings), spaces=spaces or {}, **facts)


def labels_of(*runs):
    """Each run is its data and its record. It has a row for each of the record's spaces."""
    records = {f"r{number}": record for number, (_, record) in enumerate(runs)}
    rows = [
        (data, run, model, "{}", "ok")
        for (data, record), run in zip(runs, records, strict=True)
        for model in record.spaces
    ]
    table = pd.DataFrame(rows, columns=["scored", "run", "model", "config", "status"])
    return row_labels(table, records).tolist()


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
RANGE = {"low": 0.0, "high": 0.5}
FULL = {"dropout": RANGE, "item_difficulty": {"choices": [False, True], "needs": "items"}}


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
    rows = TABLE.rows | {name: [Cell("0.5000"), Cell()] for name in HOSTILE}
    table = latex_table(replace(TABLE, rows=rows, caption=" ".join([TABLE.caption, *HOSTILE])))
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
    assert shown.count("0.5000") == len(HOSTILE)
    assert r"\input{secret}" in shown


def test_a_variant_never_shares_a_row_with_the_full_model_of_another_data_set():
    full, variant = record_of({"dkt": FULL}), record_of({"dkt": FULL | {"dropout": 0}})
    assert labels_of(("a", full), ("b", variant)) == ["dkt", "dkt (dropout=0)"]
    both = labels_of(("a", full), ("a", variant), ("b", full), ("b", variant))
    assert both == ["dkt", "dkt (dropout=0)"] * 2
    wider = record_of({"dkt": FULL | {"dropout": RANGE | {"high": 0.9}}})
    assert labels_of(("a", full), ("b", wider)) == [
        "dkt (dropout 0.0 to 0.5)",
        "dkt (dropout 0.0 to 0.9)",
    ]
    refit = record_of({"dkt": {}}).changed(refit_of="first")
    assert labels_of(("a", full), ("b", refit)) == ["dkt", "dkt (refit of first)"]


def test_neither_a_lack_of_items_nor_another_budget_splits_a_row():
    plain = record_of({"dkt": {"dropout": RANGE}}, trials=5)
    assert labels_of(("a", record_of({"dkt": FULL})), ("b", plain)) == ["dkt", "dkt"]


def test_runs_of_one_space_on_one_data_set_go_by_their_flags_or_else_their_names():
    plain, hinted = (record_of({"dkt": FULL}, reading={"known_after": c}) for c in ([], ["hints"]))
    both = labels_of(("a", plain), ("a", hinted), ("b", plain), ("b", hinted))
    assert both == ["dkt", "dkt (known_after=hints)"] * 2
    assert labels_of(("a", plain), ("a", plain)) == ["dkt (r0)", "dkt (r1)"]


def test_ensembles_share_a_row_only_if_they_chose_from_the_same_models():
    one, other = (record_of(dict.fromkeys([m, "dkt", "ensemble"], FULL)) for m in ("akt", "bkt"))
    assert labels_of(("a", one), ("b", one))[2::3] == ["ensemble"] * 2
    assert labels_of(("a", one), ("b", other))[2::3] == [
        "ensemble (of akt + dkt)",
        "ensemble (of bkt + dkt)",
    ]


@pytest.mark.parametrize(
    ("settings", "titles"),
    [
        ([{"data": "/x/maths/log.csv"}, {"data": "/x/art/log.csv"}], ["maths/log", "art/log"]),
        ([{"split_seed": 0}, {"split_seed": 1}], ["log (split 0)", "log (split 1)"]),
        ([{}, {"test_after": "2025-04-01"}], ["log", "log (after 2025-04-01)"]),
        ([{}, {}], ["log (a)", "log (b)"]),
    ],
)
def test_data_sets_of_one_name_get_titles_that_say_how_they_differ(settings, titles):
    rows = pd.DataFrame({"run": ["a", "b"], "scored": ["1", "2"], "data": "log"})
    records = {run: record_of(**own) for run, own in zip("ab", settings, strict=True)}
    assert list(column_titles(rows, records).values()) == titles


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_in_markdown(name):
    header, body = rendered(markdown_table(PaperTable([name], {name: [Cell("0.8")]}, name)))
    text = [("text", " ".join(name.split()))]
    assert (header, body) == ([[("text", "model")], text], [text, [("text", "0.8")], text])


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text_in_latex(name):
    lines = latex_table(PaperTable([name], {name: [Cell("0.8")]}, name)).splitlines()
    assert len(lines) == 12
    harmless = (
        r"\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\\[&%$#_{}]|\{[\[*]?\}"
    )
    caption, title = (
        lines[2].removeprefix(r"\caption{")[:-1],
        lines[6].removeprefix("model & ")[:-3],
    )
    for cell in (caption, title, lines[8].rpartition(" & ")[0]):
        assert "--" not in cell
        assert not re.search(r"[\\~^<>|\[*&%$#_{}]", re.sub(harmless, "", cell))
        assert all(word in cell for word in re.findall(r"[a-z]+", name))


def test_a_table_has_the_single_fits_scores_marks_and_a_caption_that_explains_them(
    prepared, tmp_path
):
    configs = SMALL | {"bkt": SMALL["bkt"] | {"forgetting": True}}
    run = make_run(
        tmp_path / "run", prepared.dataset, ["bkt", "logistic"], configs, trials=1, folds=2
    )
    table = paper_table(gather(run.root.parent), METRICS["log-loss"], "mean")
    assert (table.titles, list(table.rows)) == (
        ["simulated"],
        ["mean", "bkt", "logistic", "ensemble"],
    )
    correct, first = (
        run.read_predictions("mean", "test")["correct"],
        run.read_table("leaderboard")["model"][0],
    )
    for model, (cell,) in table.rows.items():
        losses = [
            log_loss(correct, own.astype(float)) for _, own in run.read_single_fits(model).items()
        ]
        assert cell.text == f"{np.mean(losses):.4f} ± {np.std(losses, ddof=1):.4f}"
        assert cell.bold == (model == first)
    assert (table.rows["mean"][0].mark, table.rows["ensemble"][0].mark) == ("", "*")
    assert paper_table(gather(run.root), against="ensemble").rows["mean"][0].mark == "†"
    for said in (
        "lower is better",
        "Bold is the best on validation",
        "worse than mean",
        "forgetting in bkt",
    ):
        assert said in table.caption
