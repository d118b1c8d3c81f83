"""This module warns when the best trials lie on the edge of a range that could be widened."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ktray.training.settings import setting_fields
from ktray.tuning.space.spaces import Range, Space

_EDGE_SHARE = 0.05  # This share of a continuous range, at each end, counts as its edge.
# With several hyperparameters of a few choices each, the best trial often lies on some edge by
# chance. So this many best trials must agree, out of at least `_MIN_TRIALS`.
_BEST_TRIALS = 5
_MIN_TRIALS = 10


def edge_warnings(space: Space, ranked: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a warning if the five best trials lie on the same edge of a range, or else none.

    `ranked` has the hyperparameters of each trial, best first.
    """
    if len(ranked) < _MIN_TRIALS:
        return []
    fields = setting_fields(space.reference)
    on_an_edge = []
    for name, value_range in space.ranges.items():
        _, field = fields[name]
        edges = [_edge_of(trial[name], value_range, field.metadata) for trial in ranked]
        best_edge = edges[0]
        best_trials_agree = all(edge == best_edge for edge in edges[:_BEST_TRIALS])
        # If every trial lies on that edge, nothing shows that it is better than the rest.
        others_differ = any(edge != best_edge for edge in edges)
        if best_edge is not None and best_trials_agree and others_differ:
            on_an_edge.append(f"{name}={ranked[0][name]:.3g} ({best_edge})")
    if not on_an_edge:
        return []
    return [
        f"Its best trials are on the edge of the search space: {', '.join(on_an_edge)}. "
        "Try a wider range with --space."
    ]


def _edge_of(
    value: Any, value_range: Range, limits: Mapping[str, Any]
) -> Literal["lowest", "highest"] | None:
    """Return the edge of the range on which `value` lies, or None if it lies inside.

    `limits` has the bounds, `ge` and `le`, that the hyperparameter itself allows. An edge at such a
    bound does not count, because the range cannot be widened there.
    """
    if not all(type(extreme) in (int, float) for extreme in value_range.extremes):
        return None
    if value_range.choices and len(value_range.choices) == 2:
        return None  # With two choices, every value is on an edge.
    low = min(value_range.extremes)
    high = max(value_range.extremes)
    if low == high:
        return None

    scale = math.log if value_range.log and low > 0 else float
    position = (scale(value) - scale(low)) / (scale(high) - scale(low))  # from 0 to 1
    margin = 0 if value_range.choices else _EDGE_SHARE
    if position <= margin and low != limits.get("ge"):
        return "lowest"
    if position >= 1 - margin and high != limits.get("le"):
        return "highest"
    return None
