"""Winners on the edge of their range, where a wider range might have done better."""

import math
from collections.abc import Mapping
from typing import Any

from ktray.tuning.spaces import Range, Space, setting_fields

_MARGIN = 0.05  # of a continuous range, at each end


def edge_warnings(space: Space, config: Mapping[str, Any]) -> list[str]:
    fields = setting_fields(space.reference)
    found = [
        f"{name}={config[name]:.3g} ({side})"
        for name, searched in space.ranges.items()
        if (side := _side(searched, config[name], fields[name][1].metadata))
    ]
    if not found:
        return []
    return [f"The winner is on the edge of its space: {', '.join(found)}. Try a wider --space."]


def _side(searched: Range, value: Any, bounds: Mapping[str, Any]) -> str | None:
    """`lowest` or `highest`, unless the setting can go no further that way."""
    if not all(type(extreme) in (int, float) for extreme in searched.extremes):
        return None
    low, high = min(searched.extremes), max(searched.extremes)
    if low == high:
        return None
    scale = math.log if searched.log and low > 0 else float
    place = (scale(value) - scale(low)) / (scale(high) - scale(low))
    margin = 0 if searched.choices else _MARGIN
    if place <= margin and low != bounds.get("ge"):
        return "lowest"
    return "highest" if place >= 1 - margin and high != bounds.get("le") else None
