"""Boosted trees over the features and the skill. `ktray.training.boosting_learner` grows them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ktray.features.rates import count_answers
from ktray.models.base import DataShape, Memoryless, setting
from ktray.models.layers.forest import CATEGORIES, Forest
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses

_NODES_AT_ONCE = 65_536  # responses · trees; they stay in the cache


@dataclass(frozen=True, kw_only=True)
class TreeSettings:
    leaves: int = setting(31, ge=2, le=1024)
    depth: int = setting(8, ge=1, le=32)
    leaf_responses: int = setting(100, ge=1)  # the fewest in a leaf
    feature_share: float = setting(0.5, gt=0, le=1)  # that each tree may use
    leaf_penalty: float = setting(10.0, ge=0)
    random_splits: bool = False  # Each feature offers one threshold, drawn at random.


class Trees(Memoryless):
    """Of the skills, and of each column's categories, the 255 commonest are told apart."""

    name = "trees"
    fit_cost = 0.6
    Settings = TreeSettings
    uses_gpu = False
    bias: Tensor
    places: Tensor  # of the inputs that are categories
    offsets: Tensor  # where each of those begins in `codes`
    codes: Tensor

    def __init__(self, settings: TreeSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        sizes = np.array([*(feature.categories for feature in shape._layout), shape.skills])
        places = np.flatnonzero(sizes)
        self.sources = [feature.column for feature in shape._layout if feature.categories] + [-1]
        self.nodes_at_once = _NODES_AT_ONCE
        self.forest = Forest(min(settings.depth, settings.leaves - 1))
        self.register_buffer("bias", torch.zeros(1))
        self.register_buffer("places", torch.tensor(places))
        self.register_buffer("offsets", torch.tensor((sizes.cumsum() - sizes)[places]))
        self.register_buffer("codes", torch.zeros(sizes.sum()))

    def inputs(self, skills: Tensor, features: Tensor) -> Tensor:
        """[responses, features + 1]. Of several skills, the first names the category."""
        inputs = torch.cat([features, skills[:, :1].float()], 1)
        codes = self.codes[inputs.index_select(1, self.places).long() + self.offsets]
        return inputs.index_copy(1, self.places, codes)

    def forward(  # type: ignore[override]
        self, skills: Tensor, correct: Tensor, items: Tensor, features: Tensor
    ) -> Tensor:
        inputs = self.inputs(skills.flatten(0, 1), features.flatten(0, 1))
        at_once = self.nodes_at_once // (self.forest.roots.size(0) + 1) + 1
        logits = torch.cat([self.forest(some) for some in inputs.split(at_once)])
        return torch.sigmoid(logits + self.bias).view(correct.shape)

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        inputs = self.inputs(candidates.skills, candidates.features)
        return torch.sigmoid(self.forest(inputs) + self.bias)

    def fit_statistics(self, training: Histories) -> None:
        super().fit_statistics(training)
        assert self._featurizer is not None
        self.bias.copy_(self._featurizer.rates.overall.logit())
        for column, codes in zip(
            self.sources, self.codes.tensor_split(self.offsets[1:]), strict=True
        ):
            if column < 0 or training.columns is None:
                counts = count_answers(training)[0][1].numpy()
            else:
                cells = np.nan_to_num(training.columns[:, column]).astype(np.intp)
                counts = np.bincount(cells, minlength=len(codes))
            commonest = 1 + np.argsort(-counts[1:], kind="stable")[: CATEGORIES - 1]
            codes[commonest] = torch.arange(1.0, len(commonest) + 1)
