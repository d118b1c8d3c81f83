"""Save a figure as a PDF that publishers accept: its fonts are embedded, and all are TrueType.

Matplotlib cuts each font down to the letters that a PDF uses. For the whole of its default font,
that takes three times as long as the rest of a chart. So it is given a small copy of the font.
"""

import atexit
import functools
import io
import logging
import shutil
import tempfile
from pathlib import Path

from fontTools import subset
from matplotlib import font_manager, patheffects, rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

_TRUETYPE = 42  # Matplotlib's default is Type 3, which publishers refuse.
_LATIN_CODES = (*range(0x20, 0x7F), *range(0xA0, 0x180))
_LETTERS_OF_SMALL_FONT = "".join(map(chr, _LATIN_CODES)) + "–—‘’“”†…−→"
_IMAGE_DPI = 300  # of a colour bar

# fontTools would log each table of each font to a program that shows INFO messages.
logging.getLogger("fontTools.subset").setLevel(logging.WARNING)


def save_as_pdf(figure: Figure) -> bytes:
    """Return the PDF of a figure, which is the same for the same figure. This changes its fonts.

    Text in another script than Latin becomes outlines. Its font may not be TrueType, as Noto Sans
    CJK is not, and matplotlib would then embed it wrongly.
    """
    for text in figure.findobj(Text):
        if set(text.get_text()) <= {*_LETTERS_OF_SMALL_FONT, "\n"}:
            font = text.get_fontproperties()
            font.set_file(_small_font(font.get_weight()))
        else:
            text.set_path_effects([patheffects.Normal()])
    file = io.BytesIO()
    no_metadata = {"CreationDate": None, "Creator": None, "Producer": None}
    with rc_context({"pdf.fonttype": _TRUETYPE}):
        figure.savefig(file, format="pdf", dpi=_IMAGE_DPI, metadata=no_metadata)
    return file.getvalue()


@functools.cache
def _small_font(weight: str | int) -> Path:
    """Write the Latin letters of DejaVu Sans to a file that lasts until the process ends."""
    options = subset.Options(legacy_kern=True)
    # Ligatures and the like are slow to cut down, and FontForge's timestamp draws a warning.
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(text=_LETTERS_OF_SMALL_FONT)

    folder = Path(tempfile.mkdtemp(prefix="ktray-font-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    properties = font_manager.FontProperties(family=["DejaVu Sans"], weight=weight)
    whole_font = font_manager.findfont(properties)
    with subset.load_font(whole_font, options) as font:
        subsetter.subset(font)
        font.save(folder / "font.ttf")
    return folder / "font.ttf"
