"""Write *exhibits*, each a table with its picture, as CSV, SVG, PNG and PDF files."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from ktray.data.tables import csv_for_excel
from ktray.explain.drawing import Picture, render
from ktray.storage import Location

DECIMALS = 5  # of the probabilities, logits and attention weights in a table

_NO_FONT_WARNING = (
    "Some pictures have no PNG or PDF, as no font on this machine has all their letters. Their SVG "
    "files and the report hold real text, which a browser draws with its own fonts."
)


@dataclass(frozen=True)
class Exhibit:
    """A table and the picture that illustrates it."""

    name: str  # of its files, without the suffix
    table: pd.DataFrame
    picture: Picture


@dataclass
class Written:
    """The files that have been written so far, and the warnings for the user."""

    files: list[Location] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def pictures_of(self, exhibits: Iterable[Exhibit]) -> list[Location]:
        """List the SVG file of each of these exhibits that could be drawn."""
        names = {f"{exhibit.name}.svg" for exhibit in exhibits}
        return [file for file in self.files if file.name in names]


def write_exhibits(exhibits: Iterable[Exhibit], folder: Location, written: Written) -> None:
    """Write each exhibit's files to `folder`, and record them in `written`.

    A picture that cannot be drawn causes only a warning. Any older file of that picture is deleted,
    since it would not match the table.
    """
    for exhibit in exhibits:
        content_by_suffix = {
            "csv": csv_for_excel(exhibit.table),
            **_render_or_warn(exhibit, written.warnings),
        }
        for suffix, content in content_by_suffix.items():
            location = folder / f"{exhibit.name}.{suffix}"
            if content is None:
                location.delete()
            else:
                location.write_bytes(content)
                written.files.append(location)


def _render_or_warn(exhibit: Exhibit, warnings: list[str]) -> dict[str, bytes | None]:
    """Render an exhibit's picture, by file suffix. One that fails is None, and adds a warning."""
    try:
        rendered = render(exhibit.picture)
    except Exception as error:  # Whatever went wrong, the table is still worth having.
        warnings.append(f"The picture {exhibit.name} could not be drawn: {error!r}")
        return {"svg": None, "png": None, "pdf": None}
    if rendered.png is None and _NO_FONT_WARNING not in warnings:
        warnings.append(_NO_FONT_WARNING)
    return rendered.by_suffix()
