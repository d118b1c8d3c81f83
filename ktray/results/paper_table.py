"""Test scores as a table of models by data sets, in Markdown or LaTeX."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.all_runs import Gathered, row_names
from ktray.results.labels import column_titles, row_labels
from ktray.results.scores import mean_and_sd, paired_tests, score_by
from ktray.results.statistics import ALPHA, verdict
from ktray.runs.leaderboard import flattered_by_retries, inflation_of
from ktray.runs.record import RunRecord
from ktray.training.metrics import AUC, Metric

_MARKS = {"better": "*", "worse": "†"}
_LATEX_MARKS = {"*": r"\rlap{$^{*}$}", "†": r"\rlap{$^{\dagger}$}", "": ""}
_LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # It would be an argument of the line break before it, and so would a star.
    "*": "{*}",
    "-": "-{}",  # Two would join into a dash.
    "±": r"$\pm$",
    "†": r"$\dagger$",
}
_LATEX_SPECIAL = re.compile(r"[\\~^<>|\[*&%$#_{}±†]|-(?=-)")


@dataclass(frozen=True)
class Cell:
    text: str = ""
    bold: bool = False
    mark: str = ""


@dataclass(frozen=True)
class PaperTable:
    titles: list[str]
    rows: dict[str, list[Cell]]
    caption: str


def paper_table(gathered: Gathered, metric: Metric = AUC, against: str | None = None) -> PaperTable:
    """A cell describes single fits, and so does its mark: an average of fits scores higher."""
    rows = gathered.comparable()
    rows = rows.assign(label=row_labels(rows, gathered.records), name=row_names(rows))
    titles = column_titles(rows, gathered.records)
    references = gathered.references(against) if against else {}
    cells = {}
    for scored, column in rows.groupby("scored"):
        responses = gathered.responses(column, "test")
        fits = {row.name: gathered.single_fits(row) for row in column.itertuples()}
        reference = references.get(scored, "")
        pairs = paired_tests(responses, fits, metric, reference) if reference in fits else []
        for row in column.itertuples():
            mean, sd = mean_and_sd([score_by(metric, responses, p) for p in fits[row.name]])
            cells[row.label, scored] = Cell(
                f"{mean:.4f}" + f" ± {sd:.4f}" * (len(fits[row.name]) > 1),
                row.rank == column["rank"].min(),
                _MARKS.get(verdict(row.name, reference, pairs, metric.direction), ""),
            )
    order = zip(rows["model"] == ENSEMBLE, rows["model"] != BASELINE, rows["label"], strict=True)
    rows = rows.assign(title=rows["scored"].map(titles))
    inflated = _inflated_columns(rows, gathered.records)
    caption = [*_caption(rows, metric, against), *inflated.values(), *_retry_notes(rows)]
    return PaperTable(
        [f"{title} (inflated)" if title in inflated else title for title in titles.values()],
        {
            label: [cells.get((label, s), Cell()) for s in titles]
            for *_, label in sorted(set(order))
        },
        " ".join(dict.fromkeys(caption)),
    )


def markdown_table(table: PaperTable) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\|*_`<>\[\]$~&])", r"\\\1", " ".join(text.split()))

    header, *body = _lines(table, escape, lambda t: f"**{t}**", lambda m: m and f" {escape(m)}")
    rows = [header, [":--", *["--:"] * len(table.titles)], *body]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", escape(table.caption)])


def latex_table(table: PaperTable) -> str:
    """It needs the booktabs package."""

    def escape(text: str) -> str:
        return _LATEX_SPECIAL.sub(
            lambda c: _LATEX_WORDS.get(c[0], "\\" + c[0]), " ".join(text.split())
        )

    lines = _lines(table, escape, lambda text: rf"\textbf{{{text}}}", _LATEX_MARKS.__getitem__)
    header, *body = (" & ".join(line) + r" \\" for line in lines)
    opening = [r"\begin{table}", r"\centering", rf"\caption{{{escape(table.caption)}}}"]
    opening += [r"\medskip", rf"\begin{{tabular}}{{l{'r' * len(table.titles)}}}", r"\toprule"]
    closing = [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join([*opening, header, r"\midrule", *body, *closing])


def _lines(
    table: PaperTable,
    escape: Callable[[str], str],
    bold: Callable[[str], str],
    mark: Callable[[str], str],
) -> Iterator[list[str]]:
    yield ["model", *map(escape, table.titles)]
    for label, cells in table.rows.items():
        texts = [(bold if c.bold else str)(escape(c.text)) + mark(c.mark) for c in cells]
        yield [escape(label), *texts]


def _caption(rows: pd.DataFrame, metric: Metric, against: str | None) -> Iterator[str]:
    several = rows["fold_test_auc_mean"].notna()
    yield f"Test {metric.name}; {'higher' if metric.direction > 0 else 'lower'} is better."
    if several.any():
        yield "Mean ± standard deviation over a model's fits, one for each fold and seed."
    yield "Bold is the best on validation, which need not be the best on the test."
    if against:
        yield (
            f"* is better and † is worse than {against}, at p < {ALPHA} in a paired bootstrap over "
            "students, with Holm's correction within each data set."
        )
    # The first format of run folders kept only the average's predictions.
    averaged = rows[~several & (rows["fits"] > 1) & (rows["model"] != ENSEMBLE)]
    if len(averaged):
        yield f"Scored as an average of fits, which flatters them: {_where(averaged, rows)}."
    if len(unranked := rows[rows["valid_auc"].isna()]):
        yield f"Without validation scores, and so never bold: {_where(unranked, rows)}."
    options = rows.assign(option=rows["options"].astype("str").str.split(", ")).explode("option")
    used = [f"{option} in {_where(own, rows)}" for option, own in options.groupby("option")]
    if used:
        yield f"Options in force: {'; '.join(used)}."


def _inflated_columns(rows: pd.DataFrame, records: Mapping[str, RunRecord]) -> dict[str, str]:
    """Map the title of each column with inflated scores to the reason."""
    searched = rows[rows["run"].isin([*records])]
    reasons = ((row.title, inflation_of(records[row.run])) for row in searched.itertuples())
    return {title: reason for title, reason in reasons if reason}


def _retry_notes(rows: pd.DataFrame) -> Iterator[str]:
    for row in flattered_by_retries(rows).drop_duplicates("title").itertuples():
        yield (
            f"Retries flatter the scores on {row.title}: the export of {row.label} has a test AUC "
            f"of {row.test_auc:.4f}, and of {row.test_auc_first_attempts:.4f} on first attempts."
        )


def _where(some: pd.DataFrame, rows: pd.DataFrame) -> str:
    """Their labels, each with its data sets unless that is all of the label's."""
    return ", ".join(
        f"{label}"
        + f" on {' and '.join(titles)}" * int(len(titles) < (rows["label"] == label).sum())
        for label, titles in some.groupby("label")["title"]
    )
