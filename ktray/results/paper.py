"""Test AUC as a table of models by data sets, in Markdown or LaTeX."""

import re

import pandas as pd

_LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
}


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
        return re.sub(r"[\\~^<>|\[&%$#_{}]", lambda c: _LATEX_WORDS.get(c[0], "\\" + c[0]), text)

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
    rows = gathered[gathered["test_auc"].notna()]
    repeated = rows.duplicated(["scored", "model"], keep=False)
    labels = rows["model"].where(~repeated, rows["model"] + " (" + rows["run"] + ")")
    columns = rows.drop_duplicates("scored").set_index("scored")["data"]
    titles = columns.where(~columns.duplicated(keep=False), columns + " " + columns.index.str[:6])
    cell = {
        (label, row.scored): (f"{row.test_auc:.4f}", row.rank == 1)
        for label, row in zip(labels, rows.itertuples(), strict=True)
    }
    return [[("model", False), *((title, False) for title in titles)]] + [
        [(label, False), *(cell.get((label, scored), ("", False)) for scored in titles.index)]
        for label in sorted(set(labels))
    ]
