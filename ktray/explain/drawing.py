"""Render pictures to SVG, PNG and PDF in ktray's style, and lay out their labels.

Labels come from the user's data. They may be long, may be in any script, and may look like TeX or
HTML, so they are always treated as plain text.
"""

import io
import threading
import unicodedata
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from ktray.explain.pdf import save_as_pdf

INK = "#1c2430"  # for text
MUTED = "#5a6472"  # for axes and notes
FAINT = "#dfe3e8"  # for grid lines
# These begin with Okabe and Ito's colours, which colour-blind readers can tell apart, without the
# faint yellow.
COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#555555",
    "#8c510a", "#97a800", "#00b8b0", "#b2182b", "#1b2a6b",
)  # fmt: skip
BASELINE_GREY = "#8b939e"
LABEL_POINTS = 8.5  # the font size of labels

_POINTS_PER_INCH = 72
_NOTE_LINE_INCHES = 0.16
_PNG_DPI = 180
_DEFAULT_FONT = "DejaVu Sans"  # It comes with matplotlib.
_REGULAR_WEIGHT = 400
_STYLE_LOCK = threading.Lock()  # All threads share matplotlib's style.
# Widths in columns. An East Asian character takes two.
_LABEL_HEAD_COLUMNS = 20
_LABEL_TAIL_COLUMNS = 9
_MAX_LABEL_COLUMNS = _LABEL_HEAD_COLUMNS + len("…") + _LABEL_TAIL_COLUMNS
_WIDE_LETTERS = "mwMW@%…"
_NARROW_LETTERS = "ijlftr .,:;'()"
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # The viewer draws the text, with whatever fonts it needs.
    "svg.hashsalt": "ktray",  # The same picture then gives the same bytes.
    "font.size": 9,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "text.color": INK,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "grid.color": FAINT,
}


class Picture(Protocol):
    """Anything that can draw itself as a matplotlib figure."""

    def draw(self) -> Figure: ...


@dataclass(frozen=True)
class Rendered:
    """The contents of a picture's files."""

    svg: bytes
    # These two are None if no installed font has all the picture's letters.
    png: bytes | None = None
    pdf: bytes | None = None

    def by_suffix(self) -> dict[str, bytes | None]:
        return {"svg": self.svg, "png": self.png, "pdf": self.pdf}


def render(picture: Picture) -> Rendered:
    """Draw a picture in ktray's style, whatever the user's own matplotlib settings are."""
    with _STYLE_LOCK, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = picture.draw()
        has_all_letters = _set_fonts(figure)
        svg_file = io.BytesIO()
        no_metadata = {"Date": None, "Creator": None, "Type": None}
        figure.savefig(svg_file, format="svg", metadata=no_metadata)
        if not has_all_letters:  # A PNG or a PDF would show a box for each missing letter.
            return Rendered(svg_file.getvalue())
        png_file = io.BytesIO()
        figure.savefig(png_file, format="png", dpi=_PNG_DPI)
        return Rendered(svg_file.getvalue(), png_file.getvalue(), save_as_pdf(figure))


def colour(number: int) -> str:
    """Return the palette's colour for a series, counting from 0. The palette wraps around."""
    return COLOURS[number % len(COLOURS)]


def short_label(text: str) -> str:
    """Turn any text into one printable line of at most 30 columns.

    A long text loses its middle, since names often differ only at their ends.
    """
    one_line = " ".join(unicodedata.normalize("NFC", text).split())
    line = "".join(letter if letter.isprintable() else " " for letter in one_line)
    if _width_in_columns(line) <= _MAX_LABEL_COLUMNS:
        return line
    head = line[:_LABEL_HEAD_COLUMNS]
    while _width_in_columns(head) > _LABEL_HEAD_COLUMNS:
        head = head[:-1]
    tail = line[-_LABEL_TAIL_COLUMNS:]
    while _width_in_columns(tail) > _LABEL_TAIL_COLUMNS:
        tail = tail[1:]
    return f"{head}…{tail}"


def label_inches(labels: list[str]) -> float:
    """Estimate the width of the widest label, in inches.

    It cannot be measured, because the viewer of an SVG chooses the font.
    """
    widest = max((_width_in_ems(label) for label in labels), default=0)
    return widest * LABEL_POINTS / _POINTS_PER_INCH


def add_axes_in_inches(
    figure: Figure, left: float, bottom: float, width: float, height: float
) -> Axes:
    """Add axes to a figure, at a position and of a size that are given in inches."""
    figure_width, figure_height = figure.get_size_inches()
    return figure.add_axes(
        (left / figure_width, bottom / figure_height, width / figure_width, height / figure_height)
    )


def add_title(figure: Figure, title: str, note: str) -> None:
    """Write a bold title at the top of a figure, and under it a note of one or more lines."""
    width, height = figure.get_size_inches()
    left = 0.1 / width
    figure.text(left, 1 - 0.22 / height, title, fontsize=10.5, fontweight="bold")
    for number, line in enumerate(note.split("\n")):
        inches_from_top = 0.4 + number * _NOTE_LINE_INCHES
        figure.text(left, 1 - inches_from_top / height, line, fontsize=LABEL_POINTS, color=MUTED)


def title_inches(note: str) -> float:
    """Return the height that `add_title` takes with this note."""
    return 0.5 + note.count("\n") * _NOTE_LINE_INCHES


def _is_double_width(letter: str) -> bool:
    return unicodedata.east_asian_width(letter) in ("W", "F")


def _width_in_columns(text: str) -> int:
    """Measure text as a terminal would, where an East Asian character takes two columns."""
    return sum(2 if _is_double_width(letter) else 1 for letter in text)


def _width_in_ems(text: str) -> float:
    """Estimate the width of text in a proportional font, as a multiple of the font size."""
    return sum(_letter_width_in_ems(letter) for letter in text)


def _letter_width_in_ems(letter: str) -> float:
    """Estimate a letter's width as a multiple of the font size, to make room for a label."""
    if _is_double_width(letter) or letter in _WIDE_LETTERS:
        return 1.0
    if letter in _NARROW_LETTERS:
        return 0.4
    return 0.68 if letter.isascii() else 0.75


def _set_fonts(figure: Figure) -> bool:
    """Give a figure's text the installed fonts that it needs. Tell whether they cover all of it."""
    texts = figure.findobj(Text)
    letters = set("".join(text.get_text() for text in texts))
    families = _font_families_covering(letters)
    for text in texts:
        text.set_fontfamily([*(families or [_DEFAULT_FONT]), "sans-serif"])
    return bool(families)


def _font_families_covering(letters: set[str]) -> list[str] | None:
    """List installed font families that together have all the letters, or None if none do."""
    upright_fonts = [font for font in font_manager.fontManager.ttflist if font.style == "normal"]
    missing = letters - {"\n"}
    families = []
    for font in sorted(upright_fonts, key=_font_preference):
        # Matplotlib's "Last Resort" and macOS's ".LastResort" claim every letter, but draw boxes.
        draws_boxes = "LastResort" in font.name.replace(" ", "")
        is_uninstalled = not Path(font.fname).exists()  # Matplotlib's list is cached.
        if draws_boxes or is_uninstalled:
            continue
        face = font_manager.get_font(font.fname)
        covered = {letter for letter in missing if face.get_char_index(ord(letter))}
        if covered:
            families.append(font.name)
            missing -= covered
        if not missing:
            return families
    return None


def _font_preference(font: font_manager.FontEntry) -> tuple[bool, bool, bool, str]:
    """Sort the default font first, then regular weights, then sans-serif fonts, then by name."""
    return (
        font.name != _DEFAULT_FONT,
        font.weight != _REGULAR_WEIGHT,
        "Sans" not in font.name,
        font.name,
    )
