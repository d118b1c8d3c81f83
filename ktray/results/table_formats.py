"""Write a paper's table as Markdown or LaTeX, with all names escaped so that they stay text."""

import re

from ktray.results.paper_table import Cell, PaperTable

_MARKDOWN_SPECIAL = re.compile(r"[\\|*_`<>\[\]$~&]")

_LATEX_SPECIAL = re.compile(r"[\\~^<>|\[*&%$#_{}±†]|-(?=-)")
# The special characters that a backslash alone does not escape.
_LATEX_REPLACEMENTS = {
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
# \rlap takes no width, so that the digits of a column stay aligned.
_LATEX_MARKS = {"*": r"\rlap{$^{*}$}", "†": r"\rlap{$^{\dagger}$}", "": ""}


def markdown_table(table: PaperTable) -> str:
    """Write the table in GitHub's Markdown, with its caption as a paragraph below."""
    header = ["model", *(_escape_markdown(title) for title in table.titles)]
    alignment = [":--", *("--:" for _ in table.titles)]
    rows = [header, alignment]
    for label, cells in table.rows.items():
        rows.append([_escape_markdown(label), *(_markdown_cell(cell) for cell in cells)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, "", _escape_markdown(table.caption)])


def latex_table(table: PaperTable) -> str:
    """Write the table as a LaTeX `table` environment, which needs the booktabs package."""
    header = ["model", *(_escape_latex(title) for title in table.titles)]
    alignment = "l" + "r" * len(table.titles)
    lines = [
        r"\begin{table}",
        r"\centering",
        r"\caption{" + _escape_latex(table.caption) + "}",
        r"\medskip",
        r"\begin{tabular}{" + alignment + "}",
        r"\toprule",
        _latex_row(header),
        r"\midrule",
    ]
    for label, cells in table.rows.items():
        lines.append(_latex_row([_escape_latex(label), *(_latex_cell(cell) for cell in cells)]))
    lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines)


def _markdown_cell(cell: Cell) -> str:
    text = _escape_markdown(cell.text)
    if cell.bold:
        text = f"**{text}**"
    if cell.mark:
        text += f" {_escape_markdown(cell.mark)}"
    return text


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_cell(cell: Cell) -> str:
    text = _escape_latex(cell.text)
    if cell.bold:
        text = r"\textbf{" + text + "}"
    return text + _LATEX_MARKS[cell.mark]


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(lambda match: "\\" + match.group(), _on_one_line(text))


def _escape_latex(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        character = match.group()
        return _LATEX_REPLACEMENTS.get(character, "\\" + character)

    return _LATEX_SPECIAL.sub(escape, _on_one_line(text))


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
