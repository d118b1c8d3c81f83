"""Winners on the edge of their range, where a wider range might have done better."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ktray.training.settings import setting_fields
from ktray.tuning.space.spaces import Range, Space

_MARGIN = 0.05  # of a continuous range, at each end
# Among several settings of a few choices each, some winner lies on an edge by chance.
_LEADERS, _FEWEST_TRIALS = 5, 10


def edge_warnings(space: Space, ranked: Sequence[Mapping[str, Any]]) -> list[str]:
    """From the trials' settings, best first. The five best must agree on the edge."""
    if len(ranked) < _FEWEST_TRIALS:
        return []
    fields, found = setting_fields(space.reference), []
    for name, searched in space.ranges.items():
        sides = [_side(searched, config[name], fields[name][1].metadata) for config in ranked]
        if sides[0] and {*sides[:_LEADERS]} == {sides[0]} != {*sides}:
            found.append(f"{name}={ranked[0][name]:.3g} ({sides[0]})")
    if not found:
        return []
    return [f"Its best trials are on the edge of the space: {', '.join(found)}. Widen --space."]


def _side(searched: Range, value: Any, bounds: Mapping[str, Any]) -> str | None:
    """`lowest` or `highest`, unless the setting can go no further that way."""
    if not all(type(extreme) in (int, float) for extreme in searched.extremes):
        return None
    low, high = min(searched.extremes), max(searched.extremes)
    if low == high or len(searched.choices or ()) == 2:  # Either of two is an edge.
        return None
    scale = math.log if searched.log and low > 0 else float
    place = (scale(value) - scale(low)) / (scale(high) - scale(low))
    margin = 0 if searched.choices else _MARGIN
    if place <= margin and low != bounds.get("ge"):
        return "lowest"
    return "highest" if place >= 1 - margin and high != bounds.get("le") else None
