"""An exhibit is a table and its picture, written to a run's explain/ folder."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from ktray.data.tables import csv_bytes
from ktray.explain.drawing import Picture, render
from ktray.storage import Location

_NO_FONT = (
    "Some pictures have no PNG, as no font on this machine has all their letters. Their SVG files "
    "and the report hold real text, which a browser draws with its own fonts."
)


@dataclass(frozen=True)
class Exhibit:
    name: str  # of its files, without the suffix
    table: pd.DataFrame
    picture: Picture


@dataclass
class Written:
    files: list[Location] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def write_exhibits(exhibits: Iterable[Exhibit], folder: Location, written: Written) -> None:
    """A picture that cannot be drawn costs only itself, and an older one does not stay behind."""
    for exhibit in exhibits:
        contents = {"csv": _spreadsheet(exhibit.table), **_pictures(exhibit, written.warnings)}
        for suffix, content in contents.items():
            location = folder / f"{exhibit.name}.{suffix}"
            if content is None:
                location.delete()
            else:
                location.write_bytes(content)
                written.files.append(location)


def _spreadsheet(table: pd.DataFrame) -> bytes:
    """Excel reads UTF-8 only after a byte-order mark. ASCII needs none, and so gets none."""
    content = csv_bytes(table)
    return content if content.isascii() else codecs.BOM_UTF8 + content


def _pictures(exhibit: Exhibit, warnings: list[str]) -> dict[str, bytes | None]:
    try:
        rendered = render(exhibit.picture)
    except Exception as error:  # Whatever went wrong, the table is still worth having.
        warnings.append(f"The picture {exhibit.name} could not be drawn: {error!r}")
        return {"svg": None, "png": None}
    if rendered.png is None and _NO_FONT not in warnings:
        warnings.append(_NO_FONT)
    return {"svg": rendered.svg, "png": rendered.png}
