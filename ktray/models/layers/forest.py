"""A forest holds decision trees as a few tensors, so that an export needs no LightGBM."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ktray.sequences.responses import FEATURE_STEPS

CATEGORIES = 256  # The most that one categorical input can tell apart.
_MAX_THRESHOLD = 1e4  # LightGBM's can be near infinity, and no feature comes close to this.


class Forest(nn.Module):
    """The nodes of all trees in one list, in which a node's children are `left` and `left + 1`.

    At a node, a response goes right if its input is above the node's threshold, or if its category
    is set in the node's row of `right`. A leaf is its own left child and sends nothing right, so
    every response can take the same number of steps.
    """

    roots: Tensor  # [trees]
    input: Tensor  # [nodes]: the index of the input that the node tests
    threshold: Tensor  # [nodes]; infinite for a leaf or a categorical split
    row: Tensor  # [nodes]: where the node's row of `right` begins
    left: Tensor  # [nodes]
    value: Tensor  # [nodes]: what a leaf adds to the logit
    right: Tensor  # [rows · CATEGORIES] bool; row 0 has none set

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.categories = CATEGORIES
        for name in ("roots", "input", "row", "left"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int32))
        for name in ("threshold", "value"):
            self.register_buffer(name, torch.zeros(0))
        self.register_buffer("right", torch.zeros(CATEGORIES, dtype=torch.bool))

    def forward(self, inputs: Tensor) -> Tensor:
        """Sum the leaves that each row of inputs [responses, inputs] reaches: [responses]."""
        responses, width = inputs.shape
        trees = self.roots.size(0)
        cells = inputs.flatten()
        # Where each response's inputs begin in `cells`, repeated for each tree.
        first_cell = torch.arange(responses, dtype=torch.int32, device=inputs.device) * width
        first_cell = first_cell.unsqueeze(1).expand(-1, trees).flatten()

        # Every response walks down every tree at once. Both tests run at each node, and the one
        # that does not apply is false: the threshold is infinite, or no category is set.
        node = self.roots.repeat(responses)  # [responses · trees]
        for _ in range(self.depth):
            tested = cells.index_select(0, self.input.index_select(0, node) + first_cell)
            category = tested.clamp(0, self.categories - 1).int()
            is_right_category = self.right.index_select(
                0, self.row.index_select(0, node) + category
            )
            goes_right = (tested > self.threshold.index_select(0, node)) | is_right_category
            node = self.left.index_select(0, node) + goes_right.int()
        return self.value.index_select(0, node).view(responses, trees).sum(1)

    def grow(self, trees: Sequence[Mapping[str, Any]]) -> None:
        """Append trees, each given as a `tree_structure` from LightGBM's `dump_model`."""
        first_index = len(self.left)
        added: dict[str, list] = {name: [] for name, _ in self.named_buffers()}  # by buffer
        added["roots"] = list(range(first_index, first_index + len(trees)))

        queue = list(trees)  # A breadth-first walk appends each node's children here.
        for position, node in enumerate(queue):
            if "left_child" in node:
                added["left"].append(first_index + len(queue))
                queue += [node["left_child"], node["right_child"]]
            else:
                added["left"].append(first_index + position)  # A leaf points to itself.
            if _splits_by_category(node):
                added["row"].append(len(self.right) + CATEGORIES * len(added["right"]))
                added["right"].append(_categories_going_right(node))
            else:
                added["row"].append(0)  # the row of `right` in which no category is set
            added["input"].append(node.get("split_feature", 0))
            added["threshold"].append(_threshold_of(node))
            added["value"].append(node.get("leaf_value", 0.0))

        for name, values in added.items():
            buffer = getattr(self, name)
            appended = torch.tensor(np.ravel(values), dtype=buffer.dtype)
            setattr(self, name, torch.cat([buffer, appended]))

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any) -> None:
        """Resize the buffers to the stored forest's number of nodes, and then load it."""
        for name, buffer in list(self.named_buffers()):
            setattr(self, name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *others)


def _splits_by_category(node: Mapping[str, Any]) -> bool:
    return node.get("decision_type") == "=="


def _categories_going_right(node: Mapping[str, Any]) -> np.ndarray:
    """Return a mask [CATEGORIES]. LightGBM lists the categories that go left, as in `1||4||7`."""
    going_left = [int(category) for category in str(node["threshold"]).split("||")]
    goes_right = np.ones(CATEGORIES, bool)
    goes_right[going_left] = False
    return goes_right


def _threshold_of(node: Mapping[str, Any]) -> float:
    """Return a node's threshold: infinite for a leaf or a categorical split.

    Features are multiples of 1 / `FEATURE_STEPS`. Rounding a threshold down to such a multiple
    changes no decision, and lets float32 hold it exactly.
    """
    if "threshold" not in node or _splits_by_category(node):
        return math.inf
    return math.floor(min(node["threshold"], _MAX_THRESHOLD) * FEATURE_STEPS) / FEATURE_STEPS
