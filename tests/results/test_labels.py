"""Which runs share a row or a column of a table, and what its caption says where they differ."""

import json
import math

import pandas as pd
import pytest

from ktray.errors import InputError
from ktray.results.all_runs import GATHERED_COLUMNS
from ktray.results.gathered import Gathered
from ktray.results.labels import column_titles, row_labels, row_names
from ktray.results.row_choice import choose_labels, labels_in_order
from ktray.results.table_caption import write_caption
from ktray.results.verdicts import find_references
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.training.metrics import AUC

DROPOUT = {"low": 0.0, "high": 0.5}
STANDARD = {"dropout": DROPOUT, "item_difficulty": {"choices": [False, True], "needs": "items"}}


def record_of(spaces=None, **settings):
    facts = ("data_name", "data_summary", "data_credit", "data_hash", "split_hash")
    return RunRecord(
        settings=SearchSettings.check(settings), spaces=spaces or {}, **dict.fromkeys(facts, "")
    )


def row(data, run, model="dkt", **pinned):
    """A gathered row. Without a run, it holds predictions made elsewhere."""
    return {
        "data": data,
        "scored": data,
        "run": run or math.nan,
        "model": model,
        "pinned": json.dumps(pinned) if run else math.nan,
        "status": "ok" if run else "outside",
        "valid_auc": 0.7,
        "test_auc": 0.7,
    }


def table_of(*rows):
    return pd.DataFrame(rows).reindex(columns=GATHERED_COLUMNS)


def labels_of(*rows):
    return row_labels(table_of(*rows)).tolist()


def caption_of(*rows, against=None, **records):
    table = table_of(*rows)
    table = table.assign(label=row_labels(table), title=table["data"])
    return write_caption(table, records, AUC, table[table["label"] == against], table["label"])


def references_of(against, *rows):
    table = table_of(*rows)
    gathered = Gathered(table, [], {}, dict.fromkeys(table["run"], record_of()))
    return find_references(gathered, against), gathered.notes


def test_a_label_is_the_name_with_its_pinned_values():
    assert labels_of(
        row("a", "first"),
        row("a", "first", "no-fading"),
        row("a", "second", dropout=0.0),
        row("b", "third", seq_len=50, item_difficulty=True, cell="gru"),
    ) == [
        "dkt",
        "no-fading",
        "dkt (dropout=0.0)",
        "dkt (cell=gru, item_difficulty=true, seq_len=50)",
    ]


def test_runs_on_different_data_sets_share_a_row():
    rows = [row("a", "1"), row("b", "2"), row("a", "3", dim=8), row("b", "4", dim=8)]
    assert labels_of(*rows) == ["dkt", "dkt", "dkt (dim=8)", "dkt (dim=8)"]


@pytest.mark.parametrize("model", ["dkt", "ensemble"])
def test_runs_that_would_share_a_cell_get_their_names(model):
    labels = labels_of(row("a", "first", model), row("a", "second", model), row("b", "3", model))
    assert labels == [f"{model} (first)", f"{model} (second)", model]


def test_a_runs_name_follows_the_pinned_values():
    labels = labels_of(row("a", "first", dim=8), row("a", "second", dim=8))
    assert labels == ["dkt (dim=8, first)", "dkt (dim=8, second)"]


def test_a_run_that_is_named_like_a_pinned_value_hides_no_other():
    labels = labels_of(row("a", "dim=8"), row("a", "plain"), row("a", "pinned", dim=8))
    assert len(set(labels)) == 3


def test_neither_a_lack_of_items_nor_another_budget_is_remarked_on():
    caption = caption_of(
        row("a", "first"),
        row("b", "second"),
        first=record_of({"dkt": STANDARD}),
        second=record_of({"dkt": {"dropout": DROPOUT}}, trials=5),
    )
    assert "The row" not in caption


@pytest.mark.parametrize(
    "changes", [{"dropout": DROPOUT | {"high": 0.9}}, {"item_difficulty": False}, {"dim": 8}]
)
def test_the_caption_names_a_row_that_joins_different_spaces(changes):
    caption = caption_of(
        row("a", "first"),
        row("b", "second"),
        first=record_of({"dkt": STANDARD}),
        second=record_of({"dkt": STANDARD | changes}),
    )
    assert "dkt joins different search spaces, from the runs first, second" in caption


def test_the_caption_names_a_refit_or_outside_predictions_in_the_row_of_a_search():
    caption = caption_of(
        row("a", "first"),
        row("b", "again"),
        row("c", None),
        first=record_of({"dkt": STANDARD}),
        again=record_of().changed(refit_of="first"),
    )
    for origin in ("a search on a", "a refit of first on b", "predicted elsewhere on c"):
        assert origin in caption
    assert "different search spaces" not in caption


def test_the_caption_names_ensembles_that_chose_from_different_models():
    def caption_with(second_model):
        rows = [row("a", "first", model) for model in ("akt", "dkt", "mean", "ensemble")]
        rows += [row("b", "second", model) for model in (second_model, "dkt", "ensemble")]
        return caption_of(*rows, first=record_of(), second=record_of())

    assert "The row" not in caption_with("akt")
    assert "from akt + dkt on a" in caption_with("bkt")
    assert "from bkt + dkt on b" in caption_with("bkt")


def test_against_takes_a_label_before_a_model():
    rows = [row("a", "first"), row("a", "second", dim=8), row("b", "third", dim=8)]
    assert references_of("dkt (dim=8)", *rows) == ({"a": "second/dkt", "b": "third/dkt"}, [])
    references, (note,) = references_of("dkt", *rows)
    assert references == {"a": "first/dkt"}
    assert note.startswith("b has no row dkt")
    records = dict.fromkeys(["first", "second", "third"], record_of())
    assert "Nothing is tested on b" in caption_of(*rows, against="dkt", **records)


def test_against_takes_a_model_only_if_it_has_one_row():
    references, _ = references_of("dkt", row("a", "first", dim=8), row("b", "second", dim=8))
    assert references == {"a": "first/dkt", "b": "second/dkt"}
    with pytest.raises(InputError, match=r"several rows.*dkt \(dim=8\); dkt \(dim=16\)"):
        references_of("dkt", row("a", "first", dim=8), row("b", "second", dim=16))
    with pytest.raises(InputError, match=r"several rows.*dkt \(first\); dkt \(second\)"):
        references_of("dkt", row("a", "first"), row("a", "second"))


@pytest.mark.parametrize(
    ("first", "second", "titles"),
    [
        ({"data": "/x/maths/log.csv"}, {"data": "/x/art/log.csv"}, ["maths/log", "art/log"]),
        ({"data": r"C:\maths\log.csv"}, {"data": r"C:\art\log.csv"}, ["maths/log", "art/log"]),
        ({"split_seed": 0}, {"split_seed": 1}, ["log (split 0)", "log (split 1)"]),
        ({}, {"test_after": "2025-04-01"}, ["log", "log (after 2025-04-01)"]),
        ({}, {}, ["log (a)", "log (b)"]),
    ],
)
def test_data_sets_of_one_name_get_titles_that_say_how_they_differ(first, second, titles):
    rows = pd.DataFrame({"run": ["a", "b"], "scored": ["1", "2"], "data": "log"})
    records = {"a": record_of(**first), "b": record_of(**second)}
    assert list(column_titles(rows, records).values()) == titles


def labelled(*rows):
    table = table_of(*rows)
    return table.assign(label=row_labels(table), name=row_names(table))


@pytest.mark.parametrize("values", [[2, 5, 10, 20], [-2, -1, 1e-05, 0.05, 0.1, 0.25, 1]])
def test_rows_are_in_the_order_of_their_numbers(values):
    rows = labelled(*(row("a", f"run{value}", size=value) for value in reversed(values)))
    assert labels_in_order(rows) == [f"dkt (size={value})" for value in values]


CHOICES = [
    row("a", "first", "sakt"),
    row("a", "first", "pykt-dkt-plus"),
    row("a", "second", "pykt-dkt-plus", dim=8),
    row("a", "second", dim=10, dropout=0.0),
    row("a", "third", dim=2),
    row("a", None, "Lee, 2024"),
]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("sakt,dkt (dim=10, dropout=0.0)", ["sakt", "dkt (dim=10, dropout=0.0)"]),
        ("dkt (dim=10,dropout=0.0), SAKT", ["dkt (dim=10, dropout=0.0)", "sakt"]),
        ("Lee, 2024,third/dkt,sakt,sakt", ["Lee, 2024", "dkt (dim=2)", "sakt"]),
        ("dkt", ["dkt (dim=2)", "dkt (dim=10, dropout=0.0)"]),
        ("pykt:dkt+ (dim=8),pykt:dkt+", ["pykt-dkt-plus (dim=8)", "pykt-dkt-plus"]),
    ],
)
def test_rows_are_chosen_by_label_run_or_model(names, labels):
    assert choose_labels(labelled(*CHOICES), names) == labels


def test_an_unknown_row_is_named_whole_beside_the_choices():
    with pytest.raises(InputError, match=r"--rows dkt \(dim=3, a=1\) names no .*; pykt-dkt-plus;"):
        choose_labels(labelled(*CHOICES), "sakt,dkt (dim=3, a=1),dkt")


def test_against_takes_a_pykt_model_as_the_search_does():
    references, _ = references_of("pykt:dkt+", *CHOICES[:3])
    assert references == {"a": "first/pykt-dkt-plus"}


def test_the_caption_names_a_model_once_for_each_option_however_many_columns_there_are():
    rows = [row(data, data, model) for data in "abcd" for model in ("dkt", "sakt")]
    for entry in rows[:-1]:
        entry["options"] = "item_difficulty"
    caption = caption_of(*rows, **dict.fromkeys("abcd", record_of()))
    assert caption.endswith("item_difficulty in dkt and in some runs of sakt.")
