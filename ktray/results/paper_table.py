"""Build the table for a paper: test scores, with models as rows and data sets as columns.

`table_cells.py` computes its scores, `table_caption.py` writes its caption, and `table_formats.py`
turns it into Markdown or LaTeX. A model may have several *fits*: trainings on different folds or
seeds.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from ktray.results.gathered import Gathered
from ktray.results.scores import FitScores, compare_fits
from ktray.results.statistics import verdict
from ktray.results.table_caption import write_caption
from ktray.results.table_cells import TableColumn, score_cells
from ktray.results.verdicts import find_references
from ktray.training.metrics import AUC, Metric

MARKS = {"better": "*", "worse": "†"}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    bold: bool = False  # the best of its column on validation
    mark: str = ""  # one of `MARKS`, if it differs significantly from the row of --against


@dataclass(frozen=True)
class PaperTable:
    titles: list[str]  # of the columns
    rows: dict[str, list[Cell]]  # by label, with a cell for each column
    caption: str


def paper_table(
    gathered: Gathered,
    metric: Metric = AUC,
    against: str | None = None,
    chosen_rows: str | None = None,
) -> PaperTable:
    """Lay out the gathered runs as models by data sets.

    A cell has the mean score of a model's fits, as is usual in papers. It is not the score of the
    exported model, which averages their predictions and so scores higher. `against` names a model,
    and cells that differ significantly from that model's get a mark. `chosen_rows` is the value of
    --rows.
    """
    table = score_cells(gathered, metric, chosen_rows)
    rows = table.rows
    references = find_references(gathered, against) if against else {}
    reference_rows = rows[rows["name"].isin(list(references.values()))]
    reference_by_title = dict(zip(reference_rows["title"], reference_rows["label"], strict=True))
    columns = [
        _format_column(column, table.labels, reference_by_title.get(column.title))
        for column in table.columns
    ]
    table_rows = {}
    for label in table.labels:
        table_rows[label] = [column.get(label, Cell()) for column in columns]

    headers = [column.with_warning(column.title) for column in table.columns]
    caption = write_caption(rows, gathered.records, metric, reference_rows, table.labels)
    return PaperTable(headers, table_rows, caption)


def _format_column(
    column: TableColumn, labels: list[str], reference: str | None
) -> dict[str, Cell]:
    """Build one column's cells in the rows `labels`. The best of them on validation is bold."""
    shown = [label for label in column.cells if label in labels]  # the best on validation first
    best = next((label for label in shown if label not in column.unvalidated), None)
    # Rows that are not shown are tested too. Otherwise, leaving out a row after seeing its score
    # would weaken Holm's correction, and could win the others a mark.
    cells = format_cells(column.cells, best, reference)
    return {label: cells[label] for label in shown}


def format_cells(
    scores: Mapping[str, FitScores], best: str | None, reference: str | None
) -> dict[str, Cell]:
    """Build a cell for each model in `scores`. That of the model `best` is bold.

    Cells that are significantly better or worse than that of the model `reference` are marked.
    """
    pairs = compare_fits(scores, reference) if reference else []
    cells = {}
    for model, fits in scores.items():
        text = f"{fits.mean:.4f} ± {fits.sd:.4f}" if fits.count > 1 else f"{fits.mean:.4f}"
        mark = ""
        if reference:
            mark = MARKS.get(verdict(model, reference, pairs, fits.metric.direction), "")
        cells[model] = Cell(text, model == best, mark)
    return cells
