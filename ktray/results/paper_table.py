"""Build the table for a paper: test scores, with models as rows and data sets as columns.

`table_caption.py` writes its caption, and `table_formats.py` turns it into Markdown or LaTeX.

A model may have several *fits*: trainings on different folds or seeds. In the runs' leaderboard
rows, `scored` is a hash that identifies the data set and its split, and so the table's column.
"""

from dataclasses import dataclass

import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.gathered import Gathered
from ktray.results.labels import column_titles, row_labels, row_names
from ktray.results.scores import mean_and_sd, paired_tests, score_by
from ktray.results.statistics import verdict
from ktray.results.table_caption import inflation_by_title, write_caption
from ktray.results.verdicts import find_references
from ktray.training.metrics import AUC, Metric

_MARKS = {"better": "*", "worse": "†"}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    bold: bool = False  # the best of its column on validation
    mark: str = ""  # one of `_MARKS`, if it differs significantly from the row of --against


@dataclass(frozen=True)
class PaperTable:
    titles: list[str]  # of the columns
    rows: dict[str, list[Cell]]  # by label, with a cell for each column
    caption: str


def paper_table(gathered: Gathered, metric: Metric = AUC, against: str | None = None) -> PaperTable:
    """Lay out the gathered runs as models by data sets.

    A cell has the mean score of a model's fits, as is usual in papers. It is not the score of the
    exported model, which averages their predictions and so scores higher. `against` names a model,
    and cells that differ significantly from that model's get a mark.
    """
    rows = gathered.comparable()
    titles = column_titles(rows, gathered.records)
    rows = rows.assign(
        label=row_labels(rows), name=row_names(rows), title=rows["scored"].map(titles)
    )
    # For each column, the RUN/MODEL name of the row that the others are tested against
    references = find_references(gathered, against) if against else {}
    columns = [
        _column_cells(rows[rows["scored"] == scored], gathered, metric, references.get(scored))
        for scored in titles
    ]
    table_rows = {}
    for label in _labels_in_order(rows):
        table_rows[label] = [column.get(label, Cell()) for column in columns]

    # Scores are inflated on data whose copied rows give answers away.
    inflated = inflation_by_title(rows, gathered.records)
    headers = [f"{title} (inflated)" if title in inflated else title for title in titles.values()]
    reference_rows = rows[rows["name"] == rows["scored"].map(references)]
    caption = write_caption(rows, gathered.records, metric, reference_rows)
    return PaperTable(headers, table_rows, caption)


def _column_cells(
    rows: pd.DataFrame, gathered: Gathered, metric: Metric, reference: str | None
) -> dict[str, Cell]:
    """Build the cells of one data set's column, by the label of their row in the table.

    `reference` is the RUN/MODEL name of one of the `rows`. Cells that are significantly better or
    worse than it are marked. The cell of the best rank, which validation decides, is bold.
    """
    responses = gathered.responses(rows, "test")
    fits = {row.name: gathered.single_fits(row) for row in rows.itertuples()}
    marks = {}
    if reference is not None:
        pairs = paired_tests(responses, fits, metric, reference)
        for name in fits:
            marks[name] = _MARKS.get(verdict(name, reference, pairs, metric.direction), "")
    cells = {}
    for row in rows.itertuples():
        scores = [score_by(metric, responses, fit) for fit in fits[row.name]]
        mean, sd = mean_and_sd(scores)
        text = f"{mean:.4f} ± {sd:.4f}" if len(scores) > 1 else f"{mean:.4f}"
        is_best = row.rank == rows["rank"].min()
        cells[row.label] = Cell(text, is_best, marks.get(row.name, ""))
    return cells


def _labels_in_order(rows: pd.DataFrame) -> list[str]:
    """List the labels: the baseline, then the single models by name, and then the ensembles."""
    baselines = set(rows.loc[rows["model"] == BASELINE, "label"])
    ensembles = set(rows.loc[rows["model"] == ENSEMBLE, "label"])
    singles = set(rows["label"]) - baselines - ensembles
    return sorted(baselines) + sorted(singles) + sorted(ensembles)
