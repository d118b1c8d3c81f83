"""This module turns numbers, hyperparameter values and lists into the report's text."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

_MISSING = "–"
_SMALLEST_SHOWN_P_VALUE = 0.001


def format_number(value: float, format_spec: str = ".4f") -> str:
    """Format a number, or return a dash for NaN and None."""
    return format(value, format_spec) if pd.notna(value) else _MISSING


def format_p_value(p_value: float) -> str:
    if p_value < _SMALLEST_SHOWN_P_VALUE:
        return f"< {_SMALLEST_SHOWN_P_VALUE}"
    return format_number(p_value, ".3f")


def format_hyperparameter(value: Any) -> str:
    """Format a hyperparameter's value: a bool as YAML spells it, and a float to three digits."""
    if value is None:
        return _MISSING
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return f"{value:.3g}"
    return str(value)


def join_with_and(phrases: Sequence[str]) -> str:
    """Join one or more phrases as in "a, b and c"."""
    if len(phrases) == 1:
        return phrases[0]
    return f"{', '.join(phrases[:-1])} and {phrases[-1]}"
