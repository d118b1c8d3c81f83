"""Putting the page together."""

import base64
import io
import json
import math
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import jinja2
import pandas as pd

from ktray.data.tables import csv_bytes
from ktray.errors import InputError
from ktray.explain.drawing import colour, render
from ktray.models.registry import BASELINE, ENSEMBLE, NAMED_SPACES
from ktray.report import charts, decision, sentences
from ktray.report.concepts import concept_views
from ktray.report.lines import Lines
from ktray.report.sensitivity import Sensitivity, searched_ranges, sensitivities
from ktray.report.slices import slice_views
from ktray.results.first_attempts import stored_first_attempt_auc
from ktray.results.ranking import about_final_fits, how_to_read, is_void
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import state_of
from ktray.runs.leaderboard import flattered_by_retries, inflation_of, read_leaderboard
from ktray.runs.migrate import format_has_table
from ktray.runs.record import RunRecord
from ktray.runs.trials import supports_importance

_Part = TypeVar("_Part")
Chart = Lines | Sensitivity


@dataclass(frozen=True)
class Image:
    svg: bytes
    description: str


@dataclass
class _Parts:
    """A part that cannot be made is left out, with a warning."""

    folder: RunFolder
    chart_note: str  # A chart is also a file of its own, which is seen without the page.
    warnings: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # for charts/

    def made(self, what: str, make: Callable[[], Sequence[_Part]]) -> Sequence[_Part]:
        try:
            return make()
        except Exception as error:
            self.warnings.append(f"The report lacks {what}: {type(error).__name__}: {error}")
            return []

    def drawn(self, what: str, make: Callable[[], Sequence[Chart]]) -> Sequence[Image]:
        return self.made(what, lambda: [self._image(chart) for chart in make()])

    def _image(self, chart: Chart) -> Image:
        chart = replace(chart, note=self.chart_note)
        rendered, name = render(chart), re.sub(r"[^\w-]", "_", chart.name)
        contents = {"svg": rendered.svg, "png": rendered.png, "csv": csv_bytes(chart.table())}
        self.files |= {f"{name}.{kind}": content for kind, content in contents.items() if content}
        return Image(rendered.svg, chart.title)

    def table(self, name: str, *columns: str) -> pd.DataFrame:
        """An empty table where the run has none, unless a finished search must have written it."""
        record = self.folder.read_record()
        if not (location := self.folder.table(name)).exists():
            is_finished_search = record.state == "complete" and not record.refit_of
            if is_finished_search and format_has_table(record.format_version, name):
                raise InputError(f"{location.name} is missing.")
            return pd.DataFrame(columns=["model", *columns])
        return self.folder.read_table(name, record.table_lines.get(name, 0))

    def megabytes(self, model: str) -> float:
        """Of its export, which is a zip archive; 0 if that is not whole."""
        content = (export := self.folder.export(model)).read_if_there() or b""
        if zipfile.is_zipfile(io.BytesIO(content)):
            return len(content) / 1e6
        self.warnings.append(f"{export.name}, the default model, is lost or cut short.")
        return 0


def build_page(folder: RunFolder) -> tuple[str, dict[str, bytes], list[str]]:
    """The page, the files of its charts, and warnings about the parts that it lacks."""
    record = folder.read_record().changed(state=state_of(folder))
    table = read_leaderboard(folder)
    inflation = sentences.discreet(inflation_of(record) or "")
    parts = _Parts(folder, chart_note=inflation)
    if table["recommended"].isna().any():
        table = _with_columns_of_format_3(table, parts, record)
    colours = _colours(table["model"].tolist())
    honest = table[~is_void(table)]
    charted = {model: colours[model] for model in honest["model"]}
    tested = honest.loc[honest["test_auc"].notna(), "model"].tolist()
    scored = parts.made("the test's predictions", lambda: charts.read_scored(folder, tested))

    @cache
    def trials() -> pd.DataFrame:
        return parts.table("trials", "trial", "state", "valid_auc", "seconds")

    def reasons() -> list[tuple[str, str]]:
        shipped = table["model"][table["default"] & table["export"].notna()]
        megabytes = sum(map(parts.megabytes, shipped))
        tables = parts.table("comparisons"), parts.table("slices")
        return decision.reasons(record, table, *tables, megabytes)

    by_hyperparameter = parts.made("the trials", lambda: sensitivities(trials(), record, charted))
    context = {
        "sensitivity": parts.drawn("the hyperparameters", lambda: by_hyperparameter),
        "grids": parts.made(
            "the grids", lambda: [grid for chart in by_hyperparameter if (grid := chart.grid())]
        ),
        "gains": parts.made("the gains", lambda: _gains(honest, trials(), record)),
        "reasons": parts.made("its summary", reasons) if tested else [],
        "budget": parts.drawn("the budget", lambda: charts.budget(trials(), charted)),
        "curves": parts.drawn(
            "the curves", lambda: charts.curves(trials(), parts.table("curves", "trial"), charted)
        ),
        "calibration": parts.drawn("the calibration", lambda: charts.calibration(scored, colours)),
        "by_position": parts.drawn("early and late", lambda: charts.by_position(scored, colours)),
        "settings": parts.made(
            "the settings",
            lambda: _settings(honest, _supported_importance(parts, trials(), record)),
        ),
        "comparisons": parts.made(
            "the comparisons",
            lambda: parts.table("comparisons").to_dict("records") if tested else [],
        ),
        "concepts": parts.made(
            "the concepts", lambda: concept_views(folder, honest["model"], parts.warnings)
        ),
        "slices": parts.made(
            "the slices", lambda: slice_views(parts.table("slices"), honest) if tested else []
        ),
    }
    html = (
        _environment()
        .get_template("report.html")
        .render(
            context,
            name=folder.name,
            record=record,
            rows=table.to_dict("records"),
            colours=colours,
            span=_span(honest),
            history_gains=_history_gains(table),
            repeats_exactly=sentences.repeats_exactly(record),
            members=sentences.members(table),
            conclusion=decision.conclusion(record, table),
            summary=sentences.summary_without_notes(record),
            notes=[sentences.discreet(note) for note in record.notes],
            inflation=inflation,
            shows_first_attempts=len(flattered_by_retries(table)) > 0,
            how_to_read=how_to_read(record.settings, table),
            about_final_fits=about_final_fits(record.settings, table),
            warnings=sentences.warnings_of(record, table),
            lacking=[sentences.discreet(warning) for warning in parts.warnings],
            sampled=any(len(s.correct) == charts.MOST_RESPONSES for s in scored)
            * charts.MOST_RESPONSES,
            best=next(
                iter(table[table["default"] & table["export"].notna()].to_dict("records")), None
            ),
            command=sentences.repeat_command(record, table),
        )
    )
    return html, parts.files, parts.warnings


def _with_columns_of_format_3(
    table: pd.DataFrame, parts: _Parts, record: RunRecord
) -> pd.DataFrame:
    """Work out from an older run's predictions what its leaderboard does not store."""
    from ktray.results.recommendation import recommended_rows  # It loads Numba, which is slow.

    def recommended() -> list[bool]:
        curves = parts.table("curves", "trial", "valid_auc")
        return recommended_rows(table, parts.folder, curves, record.settings).tolist()

    def first_attempts() -> list[float]:
        aucs = pd.Series(math.nan, table.index)
        for row in table[table["test_auc"].notna()].itertuples():
            test = parts.folder.read_predictions(row.model, "test")
            aucs[row.Index] = stored_first_attempt_auc(test, test["probability"].to_numpy())
        return aucs.tolist()

    return table.assign(
        recommended=parts.made("a recommendation", recommended) or False,
        test_auc_first_attempts=parts.made("the first attempts", first_attempts) or math.nan,
    )


def _colours(models: list[str]) -> dict[str, str]:
    """In the order of the ranking."""
    return {m: "#8b939e" if m == BASELINE else colour(number) for number, m in enumerate(models)}


def _span(table: pd.DataFrame) -> tuple[float, float]:
    """The left end and the width of the scale on which the intervals are drawn."""
    values = table[["test_auc", "test_auc_low", "test_auc_high"]].astype(float)
    low, high = values.min().min(), values.max().max()
    return low - 0.001, high - low + 0.002


def _history_gains(table: pd.DataFrame) -> list[tuple[str, str, float]]:
    """Each history form, its plain model, and the validation AUC between them."""
    scores = table.set_index("model")["valid_auc"].dropna()
    pairs = (
        (form, plain) for form, plain in NAMED_SPACES.items() if {form, plain} <= {*scores.index}
    )
    return [(form, plain, scores[form] - scores[plain]) for form, plain in pairs]


def _gains(table: pd.DataFrame, trials: pd.DataFrame, record: RunRecord) -> list[dict[str, Any]]:
    """Compare each model's best trial with its defaults, on the fold that trials validate on."""
    objective = record.settings.objective
    gains = []
    for model in table["model"]:
        complete = trials[(trials["model"] == model) & (trials["state"] == "complete")]
        if not complete["trial"].eq(0).any():
            continue
        scores = complete.set_index("trial")[objective.valid_column]
        best = max(scores, key=objective.merit)
        count = trials["model"].eq(model).sum()
        gains.append({"model": model, "trials": count, "defaults": scores[0], "best": best})
    return gains


def _supported_importance(parts: _Parts, trials: pd.DataFrame, record: RunRecord) -> pd.DataFrame:
    """Read importance.csv. Formats 1 and 2 wrote it from as few as four trials."""
    importance = parts.table("importance", "setting", "importance")
    complete = trials.loc[trials["state"] == "complete", "model"].value_counts()
    supported = [
        model
        for model, count in complete.items()
        if supports_importance(count, len(searched_ranges(record, str(model))))
    ]
    return importance[importance["model"].isin(supported)]


def _settings(table: pd.DataFrame, importance: pd.DataFrame) -> list[dict[str, Any]]:
    """Each model's winning settings, the most important first."""
    found = []
    for model, text in zip(table["model"], table["config"], strict=True):
        config = json.loads(text)
        own = importance[importance["model"] == model].sort_values("importance", ascending=False)
        shares = dict(zip(own["setting"], own["importance"], strict=True))
        if config and model != ENSEMBLE:
            others = {name: value for name, value in config.items() if name not in shares}
            ranked = [(name, config.get(name), share) for name, share in shares.items()]
            found.append({"model": model, "ranked": ranked, "others": others})
    return found


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ktray.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["known"] = pd.notna
    environment.filters |= {
        "number": _number,
        "setting": sentences.setting_text,
        # As an image, an SVG can run no script and fetch nothing, whoever made the run folder.
        "image": lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode(),
    }
    return environment


def _number(value: float, form: str = ".4f") -> str:
    return format(value, form) if pd.notna(value) else "–"
