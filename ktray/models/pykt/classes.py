"""This module makes the `ktray.Model` class for each of pyKT's names. That needs no pyKT.

So a run with such a model can be read, ranked and reported where pyKT is not installed.
"""

import dataclasses
from functools import cache
from typing import Any

from ktray.errors import InputError
from ktray.models.base import setting
from ktray.models.pykt import special_cases
from ktray.models.pykt.adapter import PyktModel
from ktray.models.pykt.catalog import ENTRIES, REFUSED, Entry
from ktray.models.registry import PYKT_PREFIX, row_name

_SPECIAL_CASES: dict[str, type[PyktModel]] = {
    "gkt": special_cases.GKT,
    "lpkt": special_cases.LPKT,
    "dimkt": special_cases.DIMKT,
    "qikt": special_cases.QIKT,
    "sparsekt": special_cases.SparseKT,
}
_SHORTEST_SEQ_LEN = 5  # DTransformer fails on fewer steps.
_BOUNDS_BY_TYPE: dict[type, dict[str, float]] = {int: {"ge": 1}, float: {"ge": 0}}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PyktTraining:
    """The hyperparameters of pyKT's way of training, which is Adam without weight averaging."""

    learning_rate: float = setting(1e-3, gt=0)
    batch_size: int = setting(64, ge=1, le=65_536)
    patience: int = setting(10, ge=1)
    # Adam's `weight_decay`. It has another name than that of ktray's AdamW, as its scale differs.
    l2_decay: float = setting(0.0, ge=0)
    clip_norm: float = setting(0.0, ge=0)  # the largest norm of the gradient; 0 for no limit
    halving_epochs: int = setting(0, ge=0)  # epochs after which the rate is halved; 0 for never

    @property
    def averaging(self) -> float:
        return 0.0

    @property
    def pace(self) -> float:
        """How far one epoch moves the weights, relative to other fits on the same data."""
        return self.learning_rate / self.batch_size


@cache
def pykt_class(name: str) -> type[PyktModel]:
    """Return the class for one of pyKT's names, such as "dkt+". Refuse others with the reason."""
    if name in REFUSED:
        raise InputError(
            f"pykt:{name} is refused, because {REFUSED[name]}. A model that was trained in pyKT "
            "can still be compared, with ktray leaderboard --predictions."
        )
    if name not in ENTRIES:
        choices = ", ".join(PYKT_PREFIX + known for known in ENTRIES)
        raise InputError(f"There is no model called 'pykt:{name}'. Choose from {choices}.")
    attributes = {
        "pykt_name": name,
        "name": row_name(PYKT_PREFIX + name),
        "Settings": _settings_class(ENTRIES[name]),
    }
    base = _SPECIAL_CASES.get(name, PyktModel)
    return type(base.__name__, (base,), attributes)


def _settings_class(entry: Entry) -> type:
    """Make the dataclass of a model's own hyperparameters, without those of its training."""
    training_names = {field.name for field in dataclasses.fields(PyktTraining)}
    bounds_by_name: dict[str, dict[str, float]] = {
        "dropout": {"ge": 0, "lt": 1},
        "seq_len": {"ge": _SHORTEST_SEQ_LEN, "le": entry.longest_seq_len},
    }
    fields: list[tuple[str, type, Any]] = []
    for name, written in entry.space.items():
        if name in training_names:
            continue
        default = written["default"] if isinstance(written, dict) else written
        bounds = bounds_by_name.get(name) or _BOUNDS_BY_TYPE.get(type(default), {})
        fields.append((name, type(default), setting(default, **bounds)))
    return dataclasses.make_dataclass("Settings", fields, frozen=True, kw_only=True)
