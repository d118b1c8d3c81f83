"""Decision trees as a few tensors, which an export can hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ktray.sequences.responses import FEATURE_STEPS

CATEGORIES = 256  # that one input can tell apart


class Forest(nn.Module):
    """The nodes of all trees in one list. A node's children are `left` and `left + 1`.

    An input goes right if it is above the node's threshold, or if its category is set in the
    node's row of `right`. A leaf is its own left child, and sends nothing right.
    """

    roots: Tensor  # [trees]
    input: Tensor  # [nodes]
    threshold: Tensor  # [nodes]
    row: Tensor  # [nodes]: where its row of `right` begins
    left: Tensor  # [nodes]
    value: Tensor  # [nodes]
    right: Tensor  # [rows · CATEGORIES] bool; row 0 has none set

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.depth, self.categories = depth, CATEGORIES
        for name in ("roots", "input", "row", "left"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int32))
        for name in ("threshold", "value"):
            self.register_buffer(name, torch.zeros(0))
        self.register_buffer("right", torch.zeros(CATEGORIES, dtype=torch.bool))

    def forward(self, inputs: Tensor) -> Tensor:
        """[responses, inputs] → the sum of the leaves reached, [responses]."""
        count, trees = inputs.size(0), self.roots.size(0)
        starts = torch.arange(count, dtype=torch.int32, device=inputs.device) * inputs.size(1)
        starts = starts.unsqueeze(1).expand(-1, trees).flatten()
        cells, node = inputs.flatten(), self.roots.repeat(count)
        for _ in range(self.depth):
            x = cells.index_select(0, self.input.index_select(0, node) + starts)
            cell = self.row.index_select(0, node) + x.clamp(0, self.categories - 1).int()
            right = (x > self.threshold.index_select(0, node)) | self.right.index_select(0, cell)
            node = self.left.index_select(0, node) + right.int()
        return self.value.index_select(0, node).view(count, trees).sum(1)

    def grow(self, trees: Sequence[Mapping[str, Any]]) -> None:
        """Add trees, each a `tree_structure` of LightGBM's `dump_model`."""
        first, nodes = len(self.left), list(trees)
        new: dict[str, list] = {name: [] for name, _ in self.named_buffers()}
        new["roots"] += range(first, first + len(nodes))
        for number, node in enumerate(nodes):  # It grows as it is walked.
            threshold, row, left = math.inf, 0, first + number
            if "left_child" in node:
                left = first + len(nodes)
                nodes += node["left_child"], node["right_child"]
            if node.get("decision_type") == "==":
                row = len(self.right) + CATEGORIES * len(new["right"])
                new["right"].append(np.ones(CATEGORIES, bool))
                new["right"][-1][[*map(int, str(node["threshold"]).split("||"))]] = False
            elif "threshold" in node:  # On the features' grid, float32 holds it exactly.
                threshold = math.floor(min(node["threshold"], 1e4) * FEATURE_STEPS) / FEATURE_STEPS
            new["input"].append(node.get("split_feature", 0))
            new["threshold"].append(threshold)
            new["row"].append(row)
            new["left"].append(left)
            new["value"].append(node.get("leaf_value", 0.0))
        for name, values in new.items():
            old = getattr(self, name)
            setattr(self, name, torch.cat([old, torch.tensor(np.ravel(values), dtype=old.dtype)]))

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any) -> None:
        """The stored forest has its own number of nodes."""
        for name, buffer in list(self.named_buffers()):
            setattr(self, name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *others)
