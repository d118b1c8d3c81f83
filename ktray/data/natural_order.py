"""Sort text as people do, with the numbers in it by their value: 2, 5, 10, 20."""

import re

# A hyphen is a minus sign only at the start of a value. In "run-2" it merely joins two words.
_NUMBER = re.compile(r"((?:(?<![^=\s])-)?\d+(?:\.\d+)?(?:e[+-]?\d+)?)")


def natural_key(text: str) -> list[str | float]:
    """Return a sort key that puts `dim=8` before `dim=16`, and `rate=1e-05` before `rate=0.01`."""
    pieces = _NUMBER.split(text)  # Text and numbers alternate, starting with text.
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
