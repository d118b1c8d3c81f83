"""The portfolio holds hyperparameters that did well on public data, which a search tries early.

`portfolio.yaml` has two configurations for each built-in model, the cheaper one first.
"""

from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ktray.tuning.space.spaces import Space


def starting_hyperparameters(space: Space) -> list[dict[str, Any]]:
    """Return the hyperparameters of a search's first trials: the defaults, then the portfolio's.

    A value from the portfolio that lies outside `space` is replaced by the default. No
    configuration is returned twice.
    """
    portfolio = _read_portfolio()
    # A space without entries under its own name takes those of the model that it searches.
    entries = portfolio.get(space.name) or portfolio.get(space.reference, [])
    configurations = [space.defaults]
    for entry in entries:
        configuration = dict(space.defaults)
        for name, value in entry.items():
            if name in space.ranges and space.ranges[name].contains(value):
                configuration[name] = value
        if configuration not in configurations:
            configurations.append(configuration)
    return configurations


@cache
def _read_portfolio() -> dict[str, list[dict[str, Any]]]:
    """Return the stored configurations, by the name of a model or named space."""
    content = Path(__file__).with_suffix(".yaml").read_bytes()
    return YAML(typ="safe", pure=True).load(content)
