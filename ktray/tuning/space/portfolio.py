"""Settings that did well on public data, which a search tries after its defaults."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ktray.tuning.space.spaces import Space


def first_settings(space: Space) -> list[dict[str, Any]]:
    """The defaults, and then the model's starting settings as far as they lie in the space."""
    found = [space.defaults]
    for start in _starts().get(space.name) or _starts().get(space.reference, []):
        inside = {n: v for n, v in start.items() if n in space.ranges and space.ranges[n].holds(v)}
        if (settings := space.defaults | inside) not in found:
            found.append(settings)
    return found


@cache
def _starts() -> dict[str, list[dict[str, Any]]]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
