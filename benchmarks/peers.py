"""This module trains pyKT's own model classes, which the benchmarks compare ktray with.

They are fed as pyKT feeds them: with histories cut and padded to 200 responses. Install them with
`pip install --no-deps pykt-toolkit==0.0.38`.
"""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ktray.sequences.histories import Histories

INSTALL_COMMAND = "pip install --no-deps pykt-toolkit==0.0.38"
SEQUENCE_LENGTH = 200
_MIN_SEQUENCE_LENGTH = 3  # pyKT drops shorter sequences.


def is_pykt_installed() -> bool:
    return importlib.util.find_spec("pykt") is not None


@dataclass(frozen=True)
class PaddedSequences:
    """Histories in pyKT's layout. Each tensor has the shape [sequences, SEQUENCE_LENGTH]."""

    skills: Tensor  # A set of several skills counts as one skill.
    correct: Tensor
    items: Tensor
    is_real: Tensor  # False for padding

    @classmethod
    def of(cls, histories: Histories, device: torch.device | str = "cpu") -> Self:
        """Cut each history into sequences, and pad its last one with zeros."""
        starts = []
        history_ends = []
        for history_start, history_end in pairwise(histories.offsets):
            for start in range(history_start, history_end, SEQUENCE_LENGTH):
                if history_end - start >= _MIN_SEQUENCE_LENGTH:
                    starts.append(start)
                    history_ends.append(history_end)
        rows = np.array(starts)[:, None] + np.arange(SEQUENCE_LENGTH)
        is_real = rows < np.array(history_ends)[:, None]

        def padded(column: np.ndarray) -> Tensor:
            values = np.where(is_real, column.take(rows, mode="clip"), 0)
            return torch.tensor(values, dtype=torch.long, device=device)

        return cls(
            skills=padded(histories.skill_set),
            correct=padded(histories.correct),
            items=padded(histories.item),
            is_real=torch.tensor(is_real, device=device),
        )

    def __len__(self) -> int:
        return len(self.is_real)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(
            self.skills[rows], self.correct[rows], self.items[rows], self.is_real[rows]
        )


class PyktModel:
    """One of pyKT's models with an Adam optimiser, sized by ktray's hyperparameters."""

    def __init__(
        self, name: str, config: Mapping[str, Any], histories: Histories, device: torch.device
    ) -> None:
        self.name = name
        self.skill_count = len(histories.sets)
        self.item_count = histories.item_count - 1  # without ktray's unknown item
        self.network = self._build(_import_pykt_model(name, device), config).to(device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), config["learning_rate"])

    def _build(self, module: ModuleType, config: Mapping[str, Any]) -> nn.Module:
        """Construct the model's class from pyKT's module for it."""
        skills = self.skill_count
        dropout = config["dropout"]
        if self.name == "dkvmn":  # pyKT has one width for the keys, the values and the summary.
            return module.DKVMN(skills, config["value_dim"], config["memory_slots"], dropout)
        dim = config["dim"]
        if self.name == "dkt":
            return module.DKT(skills, dim, dropout)
        heads = config["heads"]
        blocks = config["blocks"]
        if self.name == "sakt":
            return module.SAKT(skills, SEQUENCE_LENGTH, dim, heads, dropout, blocks)
        sizes = {"d_ff": dim, "final_fc_dim": dim, "num_attn_heads": heads}
        return module.AKT(skills, self.item_count, dim, blocks, dropout, **sizes)

    def predict(self, batch: PaddedSequences) -> tuple[Tensor, Tensor | float]:
        """Return P(correct) [sequences, SEQUENCE_LENGTH − 1], and the model's regularisation loss.

        pyKT does not predict the first response of a sequence.
        """
        if self.name == "dkvmn":
            return self.network(batch.skills, batch.correct)[:, 1:], 0.0
        if self.name == "akt":
            probabilities, penalty = self.network(batch.skills, batch.correct, batch.items)
            return probabilities[:, 1:], penalty

        past_skills = batch.skills[:, :-1]
        past_correct = batch.correct[:, :-1]
        next_skills = batch.skills[:, 1:]
        if self.name == "sakt":
            return self.network(past_skills, past_correct, next_skills), 0.0
        for_every_skill = self.network(past_skills, past_correct)  # DKT predicts all the skills.
        return (for_every_skill * functional.one_hot(next_skills, self.skill_count)).sum(-1), 0.0

    def train_step(self, batch: PaddedSequences) -> None:
        probabilities, penalty = self.predict(batch)
        is_real = batch.is_real[:, 1:]
        predicted = probabilities.masked_select(is_real).double()
        targets = batch.correct[:, 1:].masked_select(is_real).double()
        self.optimizer.zero_grad()
        loss = functional.binary_cross_entropy(predicted, targets) + penalty
        loss.backward()
        self.optimizer.step()


def _import_pykt_model(name: str, device: torch.device) -> ModuleType:
    """Import `pykt.models.NAME`, and make it use `device`.

    pyKT's `__init__` files import all of its dependencies. To skip them, its folder of models is
    registered as an empty package of its own.
    """
    if "pykt_models" not in sys.modules:
        spec = importlib.util.find_spec("pykt")
        if spec is None or spec.origin is None:
            raise SystemExit(f"pyKT is not installed. Run: {INSTALL_COMMAND}")
        package = ModuleType("pykt_models")
        package.__path__ = [str(Path(spec.origin).with_name("models"))]
        sys.modules["pykt_models"] = package

    model_module = importlib.import_module(f"pykt_models.{name}")
    utils_module = importlib.import_module("pykt_models.utils")
    # Each has a global `device`, which is the GPU whenever there is one.
    vars(model_module)["device"] = device
    vars(utils_module)["device"] = device
    return model_module
