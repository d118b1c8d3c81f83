"""This module gathers what each section of the report shows, and fills the template with it.

A damaged or missing file costs only the parts of the page that need it. Each of those is left out,
and the page gets a warning in its place.
"""

import base64
import io
import math
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import jinja2
import pandas as pd

from ktray.data.tables import csv_bytes
from ktray.errors import InputError
from ktray.explain.drawing import BASELINE_GREY, colour, render
from ktray.models.registry import BASELINE, NAMED_SPACES
from ktray.report import charts, decision, formatting, hyperparameters, sentences
from ktray.report.concepts import read_concepts
from ktray.report.items import read_item_section
from ktray.report.line_chart import LineChart
from ktray.report.redaction import redact
from ktray.report.sensitivity import ScoreGrid, SensitivityChart, sensitivity_charts
from ktray.report.slices import slice_scores
from ktray.results.first_attempts import stored_first_attempt_auc
from ktray.results.ranking import about_final_fits, how_to_read, is_void
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import read_run_state
from ktray.runs.leaderboard import flattered_by_retries, inflation_of, read_leaderboard
from ktray.runs.migrate import format_has_table
from ktray.runs.record import RunRecord

_AUC_AXIS_MARGIN = 0.001

_Part = TypeVar("_Part")
Chart = LineChart | SensitivityChart
TemplateVariables = dict[str, Any]


class Page(NamedTuple):
    """A finished report, not yet written to the run folder."""

    html: str
    chart_files: dict[str, bytes]  # the content of each file for charts/, by name
    warnings: list[str]  # about the parts that were left out


class Image(NamedTuple):
    svg: bytes
    description: str


class HistoryGain(NamedTuple):
    """How much validation AUC a model such as `dkt-history` gains over its plain model, `dkt`."""

    history_model: str
    plain_model: str
    auc_gain: float


@dataclass(frozen=True)
class _RunTables:
    """A reader of the run's CSV tables, which accepts that an unfinished run lacks some."""

    folder: RunFolder
    record: RunRecord

    def read(self, name: str, columns_if_missing: Sequence[str] = ()) -> pd.DataFrame:
        """Read NAME.csv. If the run has none, return an empty table with the given columns.

        A finished search must have all of its tables, so there a missing one is an error. That does
        not hold for a refit, which has no trials, or for a table that is newer than the run.
        """
        file = self.folder.table(name)
        if file.exists():
            expected_lines = self.record.table_lines.get(name, 0)  # to notice a file cut short
            return self.folder.read_table(name, expected_lines)
        is_finished_search = self.record.state == "complete" and not self.record.refit_of
        if is_finished_search and format_has_table(self.record.format_version, name):
            raise InputError(f"{file.name} is missing.")
        return pd.DataFrame(columns=["model", *columns_if_missing])

    @cached_property
    def trials(self) -> pd.DataFrame:
        return self.read("trials", ["trial", "state", "valid_auc", "seconds"])

    @cached_property
    def curves(self) -> pd.DataFrame:
        return self.read("curves", ["trial", "valid_auc"])


@dataclass
class _OptionalParts:
    """A builder of the page's optional parts, which turns any error in one into a warning."""

    chart_note: str  # It is printed on every chart, since their files are also seen on their own.
    warnings: list[str] = field(default_factory=list)
    chart_files: dict[str, bytes] = field(default_factory=dict)

    def build(self, part_name: str, build_part: Callable[[], _Part]) -> _Part | None:
        """Return the result of `build_part`. If it raises, add a warning and return None."""
        try:
            return build_part()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            self.warnings.append(f"The report leaves out {part_name}, because of {cause}")
            return None

    def draw_charts(
        self, part_name: str, make_charts: Callable[[], Sequence[Chart]]
    ) -> list[Image] | None:
        """Make charts and draw them as images. If that fails, add a warning and return None."""
        return self.build(part_name, lambda: [self._draw(chart) for chart in make_charts()])

    def _draw(self, chart: Chart) -> Image:
        """Draw a chart for the page, and keep its SVG, PNG, PDF and CSV files for charts/."""
        chart = replace(chart, note=self.chart_note)
        rendered = render(chart)
        file_stem = re.sub(r"[^\w-]", "_", chart.name)  # A user's model can have any name.
        self.chart_files[f"{file_stem}.csv"] = csv_bytes(chart.table())
        for suffix, content in rendered.by_suffix().items():
            if content is not None:
                self.chart_files[f"{file_stem}.{suffix}"] = content
        return Image(rendered.svg, chart.title)


def build_page(folder: RunFolder) -> Page:
    """Build a run's report and its charts in memory."""
    # run.json still says "running" if the search was killed, and `read_run_state` detects that.
    record = folder.read_record().changed(state=read_run_state(folder))
    tables = _RunTables(folder, record)
    # This is empty unless the data has copied rows, which give answers away and inflate all scores.
    inflation_warning = redact(inflation_of(record) or "")
    parts = _OptionalParts(chart_note=inflation_warning)

    leaderboard = read_leaderboard(folder)
    is_from_older_ktray = leaderboard["recommended"].isna().any()
    if is_from_older_ktray:
        leaderboard = _fill_in_newer_columns(leaderboard, tables, parts)
    colours = _model_colours(leaderboard)
    # The scores of a model that looks ahead at the answers mean nothing, so it is shown only on
    # the leaderboard.
    honest_rows = leaderboard[~is_void(leaderboard)]
    tested_rows = honest_rows[honest_rows["test_auc"].notna()]

    variables = {
        "run_name": folder.name,
        "record": record,
        "colours": colours,
        "inflation_warning": inflation_warning,
        "tested_rows": tested_rows.to_dict("records"),
        "auc_axis": _auc_axis_limits(honest_rows),
        "alpha": decision.ALPHA,
    }
    variables |= _run_variables(record, leaderboard)
    variables |= _tuning_variables(honest_rows, colours, tables, parts)
    if not tested_rows.empty:
        variables |= _test_variables(leaderboard, tested_rows, colours, tables, parts)
    variables["item_section"] = parts.build(
        "the items", lambda: read_item_section(folder, record, honest_rows)
    )
    variables["concepts"] = parts.build(
        "the concepts", lambda: read_concepts(folder, honest_rows["model"], parts.warnings)
    )
    variables["page_warnings"] = [redact(warning) for warning in parts.warnings]
    return Page(_fill_template(variables), parts.chart_files, parts.warnings)


def _run_variables(record: RunRecord, leaderboard: pd.DataFrame) -> TemplateVariables:
    """Return the template's variables that need only the run's record and its leaderboard."""
    return {
        "conclusion": decision.conclusion(record, leaderboard),
        "data_summary": sentences.data_summary(record),
        "data_notes": [redact(note) for note in record.notes],
        "rows": leaderboard.to_dict("records"),
        "shows_first_attempts": not flattered_by_retries(leaderboard).empty,
        "how_to_read": how_to_read(record.settings, leaderboard),
        "about_final_fits": about_final_fits(record.settings, leaderboard),
        "ensemble_members": sentences.ensemble_members(leaderboard),
        "run_warnings": sentences.all_warnings(record, leaderboard),
        "history_gains": _history_gains(leaderboard),
        "exported_default": _exported_default_row(leaderboard),
        "command": sentences.repeat_command(record, leaderboard),
        "is_reproducible": sentences.is_reproducible(record),
    }


def _tuning_variables(
    rows: pd.DataFrame, colours: Mapping[str, str], tables: _RunTables, parts: _OptionalParts
) -> TemplateVariables:
    """Return the template's variables about the trials of the models in these leaderboard rows."""
    record = tables.record
    colours = {model: colours[model] for model in rows["model"]}

    def sensitivity() -> list[SensitivityChart]:
        return sensitivity_charts(tables.trials, record, colours)

    def score_grids() -> list[ScoreGrid]:
        grids = [chart.score_grid() for chart in sensitivity()]
        return [grid for grid in grids if grid is not None]

    def winners() -> list[hyperparameters.WinningHyperparameters]:
        importances = tables.read("importance", ["setting", "importance"])
        importances = hyperparameters.reliable_importances(importances, tables.trials, record)
        return hyperparameters.winning_hyperparameters(rows, importances)

    return {
        "tuning_gains": parts.build(
            "what tuning gained", lambda: hyperparameters.tuning_gains(rows, tables.trials, record)
        ),
        "progress_images": parts.draw_charts(
            "the search's progress", lambda: charts.search_progress_charts(tables.trials, colours)
        ),
        "sensitivity_images": parts.draw_charts("the scores by hyperparameter", sensitivity),
        "score_grids": parts.build("the grids of scores", score_grids),
        "learning_curve_images": parts.draw_charts(
            "the learning curves",
            lambda: charts.learning_curve_charts(tables.trials, tables.curves, colours),
        ),
        "winners": parts.build("the winning hyperparameters", winners),
    }


def _test_variables(
    leaderboard: pd.DataFrame,
    tested_rows: pd.DataFrame,
    colours: Mapping[str, str],
    tables: _RunTables,
    parts: _OptionalParts,
) -> TemplateVariables:
    """Return the template's variables about the results on the test set."""
    folder = tables.folder
    predictions = parts.build(
        "the test predictions", lambda: charts.read_test_predictions(folder, tested_rows["model"])
    )
    if predictions is None:
        predictions = []
    is_truncated = any(len(model.correct) == charts.MAX_RESPONSES for model in predictions)

    def reasons() -> list[decision.Reason]:
        megabytes = _default_export_megabytes(folder, leaderboard, parts.warnings)
        comparisons = tables.read("comparisons")
        slices = tables.read("slices")
        return decision.reasons(tables.record, leaderboard, comparisons, slices, megabytes)

    return {
        "reasons": parts.build("the summary", reasons),
        "comparisons": parts.build(
            "the pairwise comparisons", lambda: tables.read("comparisons").to_dict("records")
        ),
        "slice_scores": parts.build(
            "the scores on slices", lambda: slice_scores(tables.read("slices"), leaderboard)
        ),
        "calibration_images": parts.draw_charts(
            "the calibration", lambda: charts.calibration_charts(predictions, colours)
        ),
        "position_images": parts.draw_charts(
            "the scores by position", lambda: charts.position_charts(predictions, colours)
        ),
        "charted_response_limit": charts.MAX_RESPONSES if is_truncated else None,
    }


def _fill_in_newer_columns(
    leaderboard: pd.DataFrame, tables: _RunTables, parts: _OptionalParts
) -> pd.DataFrame:
    """Compute two leaderboard columns that older versions of ktray did not store.

    They are `recommended` and `test_auc_first_attempts`, and both follow from the run's stored
    predictions. If that fails, the page gets a warning, and the column is False or NaN.
    """
    from ktray.results.recommendation import recommended_rows  # It loads Numba, which is slow.

    folder = tables.folder
    recommended = parts.build(
        "the recommendation",
        lambda: recommended_rows(leaderboard, folder, tables.curves, tables.record.settings),
    )
    first_attempt_aucs = parts.build(
        "the AUC on first attempts", lambda: _first_attempt_aucs(folder, leaderboard)
    )
    return leaderboard.assign(
        recommended=False if recommended is None else recommended,
        test_auc_first_attempts=math.nan if first_attempt_aucs is None else first_attempt_aucs,
    )


def _first_attempt_aucs(folder: RunFolder, leaderboard: pd.DataFrame) -> pd.Series:
    """Compute each row's test AUC on students' first attempts at an item. It is NaN if untested."""
    aucs = pd.Series(math.nan, index=leaderboard.index)
    for row in leaderboard[leaderboard["test_auc"].notna()].itertuples():
        test = folder.read_predictions(row.model, "test")
        aucs[row.Index] = stored_first_attempt_auc(test, test["probability"].to_numpy())
    return aucs


def _exported_default_row(leaderboard: pd.DataFrame) -> dict[str, Any] | None:
    """Return the default model's row, or None if no default model was exported."""
    rows = leaderboard[leaderboard["default"] & leaderboard["export"].notna()]
    return None if rows.empty else rows.iloc[0].to_dict()


def _default_export_megabytes(
    folder: RunFolder, leaderboard: pd.DataFrame, warnings: list[str]
) -> float:
    """Return the file size of the default model, or 0 if it has no export.

    If the file is missing or cut short, a warning is appended to `warnings`.
    """
    default = _exported_default_row(leaderboard)
    if default is None:
        return 0
    export = folder.export(default["model"])
    content = export.read_if_exists()
    # A TorchScript file is a zip archive, and one that is cut short fails this check.
    if content and zipfile.is_zipfile(io.BytesIO(content)):
        return len(content) / 1e6
    warnings.append(f"The default model's file, {export.name}, is missing or cut short.")
    return 0


def _model_colours(leaderboard: pd.DataFrame) -> dict[str, str]:
    """Give each model a colour by its rank. The baseline is always grey."""
    return {
        model: BASELINE_GREY if model == BASELINE else colour(position)
        for position, model in enumerate(leaderboard["model"])
    }


def _auc_axis_limits(rows: pd.DataFrame) -> tuple[float, float]:
    """Return the two ends of the axis on which the leaderboard draws the intervals of test AUC."""
    aucs = rows[["test_auc", "test_auc_low", "test_auc_high"]].astype(float)
    return aucs.min(axis=None) - _AUC_AXIS_MARGIN, aucs.max(axis=None) + _AUC_AXIS_MARGIN


def _history_gains(leaderboard: pd.DataFrame) -> list[HistoryGain]:
    """Compare each `-history` model with its plain model, if both have a validation AUC.

    For example, `dkt-history` is `dkt` with extra features computed from a student's past answers.
    """
    valid_auc = leaderboard.set_index("model")["valid_auc"].dropna()
    gains = []
    for history_model, plain_model in NAMED_SPACES.items():
        if history_model in valid_auc.index and plain_model in valid_auc.index:
            auc_gain = valid_auc[history_model] - valid_auc[plain_model]
            gains.append(HistoryGain(history_model, plain_model, auc_gain))
    return gains


def _fill_template(variables: TemplateVariables) -> str:
    """Render report.html with Jinja, which escapes every value, such as a skill's name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ktray.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["known"] = pd.notna
    environment.filters |= {
        "number": formatting.format_number,
        "p_value": formatting.format_p_value,
        "hyperparameter": formatting.format_hyperparameter,
        "data_uri": _svg_data_uri,
    }
    return environment.get_template("report.html").render(variables)


def _svg_data_uri(svg: bytes) -> str:
    """Encode an SVG for an <img> tag, where it can run no script and fetch nothing.

    That matters because the pictures in explain/ come from whoever made the run folder.
    """
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
