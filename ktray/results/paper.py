"""Test AUC as a table of models by data sets, in Markdown or LaTeX."""

import json
import re

import pandas as pd

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.leaderboard import is_void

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
}
_LATEX_SPECIAL = re.compile(r"[\\~^<>|\[*&%$#_{}]|-(?=-)")


def markdown_table(gathered: pd.DataFrame) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\|*_`<>\[\]$~&])", r"\\\1", " ".join(text.split()))

    header, *body = _cells(gathered)
    rows = [[escape(text) for text, _ in header], [":--", *["--:"] * (len(header) - 1)]]
    rows += [[f"**{t}**" if best else escape(t) for t, best in row] for row in body]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def latex_table(gathered: pd.DataFrame) -> str:
    """It needs the booktabs package."""

    def escape(text: str) -> str:
        return _LATEX_SPECIAL.sub(
            lambda c: _LATEX_WORDS.get(c[0], "\\" + c[0]), " ".join(text.split())
        )

    cells = _cells(gathered)
    header, *body = (
        " & ".join(rf"\textbf{{{t}}}" if best else escape(t) for t, best in row) + r" \\"
        for row in cells
    )
    begin = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
    return "\n".join(
        [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def _cells(gathered: pd.DataFrame) -> list[list[tuple[str, bool]]]:
    """Each cell's text, and whether it is its column's best on validation. The header is first."""
    rows = gathered[gathered["test_auc"].notna() & ~is_void(gathered)]
    # Runs with and without items have different baselines. The better one is the column's floor.
    rows = rows[~(rows.duplicated(["scored", "model"]) & (rows["model"] == BASELINE))]
    if rows.empty:
        return [[("model", False)]]
    labels, best = _labels(rows), rows.groupby("scored")["rank"].min()
    columns = rows.drop_duplicates("scored").set_index("scored")["data"]
    titles = columns.where(~columns.duplicated(keep=False), columns + " " + columns.index.str[:6])
    cell = {
        (label, row.scored): (f"{row.test_auc:.4f}", row.rank == best[row.scored])
        for label, row in zip(labels, rows.itertuples(), strict=True)
    }
    places = set(zip(rows["model"] == ENSEMBLE, rows["model"] != BASELINE, labels, strict=True))
    return [[("model", False), *((title, False) for title in titles)]] + [
        [(label, False), *(cell.get((label, scored), ("", False)) for scored in titles.index)]
        for *_, label in sorted(places)
    ]


def _labels(rows: pd.DataFrame) -> pd.Series:
    """Runs of one model are told apart by the pinned settings in which they differ, else by name.

    Settings come first because they line an ablation up across data sets, and names do not.
    """
    pinned = rows["pinned"].map(json.loads)
    varied = {
        (model, key)
        for (_, model), runs in pinned.groupby([rows["scored"], rows["model"]])
        for pins in runs
        for key, value in pins.items()
        if any(key not in other or other[key] != value for other in runs)
    }
    details = [
        [f"{key}={json.dumps(value)}" for key, value in pins.items() if (model, key) in varied]
        for model, pins in zip(rows["model"], pinned, strict=True)
    ]
    alike = rows.assign(details=list(map(tuple, details)))
    repeated = alike.duplicated(["scored", "model", "details"], keep=False)
    labels = [
        f"{model} ({', '.join(words)})" if (words := own + [run] * again) else model
        for model, run, own, again in zip(
            rows["model"], rows["run"], details, repeated, strict=True
        )
    ]
    return pd.Series(labels, index=rows.index)
