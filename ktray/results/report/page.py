"""Putting the page together."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jinja2
import pandas as pd

from ktray.errors import InputError
from ktray.explain.drawing import colour, render
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.leaderboard import COLUMNS, how_to_read
from ktray.results.report import charts, wording
from ktray.results.report.concepts import concept_views
from ktray.results.report.lines import Lines
from ktray.runs.folder import RunFolder

_Part = TypeVar("_Part")


@dataclass(frozen=True)
class Image:
    svg: bytes
    description: str


@dataclass
class _Parts:
    """A part that cannot be made is left out, with a warning."""

    folder: RunFolder
    warnings: list[str] = field(default_factory=list)

    def made(self, what: str, make: Callable[[], Sequence[_Part]]) -> Sequence[_Part]:
        try:
            return make()
        except Exception as error:
            self.warnings.append(f"The report lacks {what}: {type(error).__name__}: {error}")
            return []

    def drawn(self, what: str, make: Callable[[], Sequence[Lines]]) -> Sequence[Image]:
        return self.made(what, lambda: [Image(render(c, png=False).svg, c.title) for c in make()])

    def table(self, name: str, *columns: str) -> pd.DataFrame:
        """An empty table where the run has none."""
        if not self.folder.table(name).exists():
            return pd.DataFrame(columns=["model", *columns])
        return self.folder.read_table(name)


def build_page(folder: RunFolder) -> tuple[str, list[str]]:
    """The page, and warnings about the parts that it lacks."""
    record, parts, table = folder.read_record(), _Parts(folder), _leaderboard(folder)
    colours = _colours(table["model"].tolist())
    tested = table.loc[table["test_auc"].notna(), "model"].tolist()
    scored = parts.made("the test's predictions", lambda: charts.read_scored(folder, tested))

    def trials() -> pd.DataFrame:
        return parts.table("trials", "trial", "state", "valid_auc", "seconds")

    context = {
        "budget": parts.drawn("the budget", lambda: charts.budget(trials(), colours)),
        "curves": parts.drawn(
            "the curves", lambda: charts.curves(trials(), parts.table("curves", "trial"), colours)
        ),
        "calibration": parts.drawn("the calibration", lambda: charts.calibration(scored, colours)),
        "by_position": parts.drawn("early and late", lambda: charts.by_position(scored, colours)),
        "settings": parts.made(
            "the settings",
            lambda: _settings(table, parts.table("importance", "setting", "importance")),
        ),
        "comparisons": parts.made(
            "the comparisons",
            lambda: parts.table("comparisons").to_dict("records") if tested else [],
        ),
        "concepts": parts.made("the concepts", lambda: concept_views(folder, table["model"])),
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
            span=_span(table),
            members=wording.members(table),
            conclusion=wording.conclusion(record, table),
            how_to_read=how_to_read(record.settings.folds, record.settings.seeds),
            warnings=wording.warnings_of(record, table),
            lacking=[wording.discreet(warning) for warning in parts.warnings],
            sampled=any(len(s.correct) == charts.MOST_RESPONSES for s in scored)
            * charts.MOST_RESPONSES,
            best=next(iter(table.dropna(subset="export").to_dict("records")), None),
            command=wording.repeat_command(record, table),
        )
    )
    return html, parts.warnings


def _leaderboard(folder: RunFolder) -> pd.DataFrame:
    if not folder.table("leaderboard").exists():
        return pd.DataFrame(columns=COLUMNS)
    try:
        return folder.read_table("leaderboard")[list(COLUMNS)]
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{folder.table('leaderboard')} is damaged ({error}). Copy the run again."
        ) from error


def _colours(models: list[str]) -> dict[str, str]:
    """In the order of the ranking."""
    return {m: "#8b939e" if m == BASELINE else colour(number) for number, m in enumerate(models)}


def _span(table: pd.DataFrame) -> tuple[float, float]:
    """The left end and the width of the scale on which the intervals are drawn."""
    values = table[["test_auc", "test_auc_low", "test_auc_high"]].astype(float)
    low, high = values.min().min(), values.max().max()
    return low - 0.001, high - low + 0.002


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
        loader=jinja2.PackageLoader("ktray.results.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["known"] = pd.notna
    environment.filters |= {
        "number": _number,
        "setting": wording.setting_text,
        # As an image, an SVG can run no script and fetch nothing, whoever made the run folder.
        "image": lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode(),
    }
    return environment


def _number(value: float, form: str = ".4f") -> str:
    return format(value, form) if pd.notna(value) else "–"
