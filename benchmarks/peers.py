"""pyKT's own model classes, fed as pyKT feeds them: histories cut and padded to 200.

They come from `pip install --no-deps pykt-toolkit==0.0.38`.
"""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ktray.sequences.histories import Histories

INSTALL = "pip install --no-deps pykt-toolkit==0.0.38"
LENGTH = 200
SHORTEST = 3  # pyKT drops shorter pieces


def installed() -> bool:
    return importlib.util.find_spec("pykt") is not None


def load_module(name: str, device: torch.device) -> ModuleType:
    """`pykt.models.<name>`, without the packages' `__init__`, which import every dependency."""
    if "pykt_models" not in sys.modules:
        spec = importlib.util.find_spec("pykt")
        if spec is None or spec.origin is None:
            raise SystemExit(f"pyKT is not installed. Run: {INSTALL}")
        package = sys.modules["pykt_models"] = ModuleType("pykt_models")
        package.__path__ = [str(Path(spec.origin).with_name("models"))]
    modules = [importlib.import_module(f"pykt_models.{part}") for part in (name, "utils")]
    for module in modules:  # They take a GPU whenever there is one.
        vars(module)["device"] = device
    return modules[0]


@dataclass(frozen=True)
class Padded:
    """[pieces, LENGTH] each. A set of skills counts as one skill."""

    skills: Tensor
    correct: Tensor
    items: Tensor
    real: Tensor

    @classmethod
    def of(cls, histories: Histories, device: torch.device | str = "cpu") -> Self:
        bounds = zip(histories.offsets[:-1], histories.offsets[1:], strict=True)
        pieces = [(at, end) for start, end in bounds for at in range(start, end, LENGTH)]
        starts, ends = np.array([(at, end) for at, end in pieces if end - at >= SHORTEST]).T
        rows = starts[:, None] + np.arange(LENGTH)
        real = rows < ends[:, None]
        columns = histories.skill_set, histories.correct, histories.item
        padded = (torch.tensor(column[rows * real] * real).long() for column in columns)
        return cls(*(x.to(device) for x in (*padded, torch.tensor(real))))

    def __len__(self) -> int:
        return len(self.real)

    def __getitem__(self, index: Tensor) -> Self:
        return type(self)(*(x[index] for x in (self.skills, self.correct, self.items, self.real)))


class Peer:
    """One of pyKT's models, at the sizes that ktray's settings name, with Adam."""

    def __init__(
        self, model: str, config: Mapping[str, Any], histories: Histories, device: torch.device
    ) -> None:
        self.name, self.skills = model, len(histories.sets)
        self.model = self._build(load_module(model, device), config, histories).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), config["learning_rate"])

    def _build(self, module: Any, config: Mapping[str, Any], histories: Histories) -> nn.Module:
        rate = config["dropout"]
        if self.name == "dkvmn":  # It has one width for keys, values and the summary.
            return module.DKVMN(self.skills, config["value_dim"], config["memory_slots"], rate)
        if self.name == "dkt":
            return module.DKT(self.skills, config["dim"], rate)
        dim, heads, blocks = config["dim"], config["heads"], config["blocks"]
        if self.name == "sakt":
            return module.SAKT(self.skills, LENGTH, dim, heads, rate, blocks)
        items = histories.item_count - 1
        sizes = {"d_ff": dim, "final_fc_dim": dim, "num_attn_heads": heads}
        return module.AKT(self.skills, items, dim, blocks, rate, **sizes)

    def predict(self, batch: Padded) -> tuple[Tensor, Tensor | float]:
        """P(correct) [pieces, LENGTH − 1] from the second response on, and the model's penalty."""
        earlier, asked = (batch.skills[:, :-1], batch.correct[:, :-1]), batch.skills[:, 1:]
        if self.name == "dkvmn":
            return self.model(batch.skills, batch.correct)[:, 1:], 0.0
        if self.name == "sakt":
            return self.model(*earlier, asked), 0.0
        if self.name == "dkt":
            return (self.model(*earlier) * functional.one_hot(asked, self.skills)).sum(-1), 0.0
        predictions, penalty = self.model(batch.skills, batch.correct, batch.items)
        return predictions[:, 1:], penalty

    def step(self, batch: Padded) -> None:
        predictions, penalty = self.predict(batch)
        real = batch.real[:, 1:]
        guessed, true = (
            x.masked_select(real).double() for x in (predictions, batch.correct[:, 1:])
        )
        self.optimizer.zero_grad()
        (functional.binary_cross_entropy(guessed, true) + penalty).backward()
        self.optimizer.step()
