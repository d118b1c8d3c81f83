"""This model is boosted trees over the features and the skill. LightGBM trains it.

See `ktray.training.boosting_learner` for the training.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ktray.features.rates import count_answers
from ktray.features.shape import features_of
from ktray.models.base import DataShape, Memoryless, setting
from ktray.models.layers.forest import CATEGORIES, Forest
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses

_NODES_PER_CHUNK = 65_536  # responses · trees, few enough to stay in the CPU's cache


@dataclass(frozen=True, kw_only=True)
class TreeSettings:
    leaves: int = setting(31, ge=2, le=1024)
    depth: int = setting(8, ge=1, le=32)
    leaf_responses: int = setting(100, ge=1)  # the fewest in a leaf
    feature_share: float = setting(0.5, gt=0, le=1)  # of the features, which each tree may use
    leaf_penalty: float = setting(10.0, ge=0)
    random_splits: bool = False  # Each feature offers one threshold, drawn at random.


class Trees(Memoryless):
    """A forest whose inputs are the features and, last, the response's first skill.

    The 255 commonest skills, and categories of each column, get a code each. The rest share 0.
    """

    name = "trees"
    fit_cost = 0.6
    Settings = TreeSettings
    uses_gpu = False
    bias: Tensor  # [1]: the logit before the first tree
    places: Tensor  # [categorical inputs]: the index of each among the inputs
    offsets: Tensor  # [categorical inputs]: where each one's part of `codes` begins
    codes: Tensor  # the code of every category of every categorical input

    def __init__(self, settings: TreeSettings, shape: DataShape) -> None:
        super().__init__(settings, shape)
        features = features_of(shape)
        # Each input's number of categories, or 0 if it is numeric.
        table_sizes = np.array([feature.categories for feature in features] + [shape.skills])
        categorical = np.flatnonzero(table_sizes)
        table_starts = table_sizes.cumsum() - table_sizes
        self.category_columns = [feature.column for feature in features if feature.categories]
        self.nodes_per_chunk = _NODES_PER_CHUNK
        # A tree with n leaves is at most n − 1 deep.
        self.forest = Forest(min(settings.depth, settings.leaves - 1))
        self.register_buffer("bias", torch.zeros(1))
        self.register_buffer("places", torch.tensor(categorical))
        self.register_buffer("offsets", torch.tensor(table_starts[categorical]))
        self.register_buffer("codes", torch.zeros(table_sizes.sum()))

    def inputs(self, skills: Tensor, features: Tensor) -> Tensor:
        """Return the forest's inputs [responses, features + 1], with each category as its code."""
        inputs = torch.cat([features, skills[:, :1].float()], 1)
        codes = self.codes[inputs.index_select(1, self.places).long() + self.offsets]
        return inputs.index_copy(1, self.places, codes)

    def forward(  # type: ignore[override]
        self, skills: Tensor, correct: Tensor, items: Tensor, features: Tensor
    ) -> Tensor:
        inputs = self.inputs(skills.flatten(0, 1), features.flatten(0, 1))
        chunk_size = self.nodes_per_chunk // (self.forest.roots.size(0) + 1) + 1
        logits = torch.cat([self.forest(chunk) for chunk in inputs.split(chunk_size)])
        return torch.sigmoid(logits + self.bias).view(correct.shape)

    def predict_next(self, state: list[Tensor], candidates: Responses) -> Tensor:
        inputs = self.inputs(candidates.skills, candidates.features)
        return torch.sigmoid(self.forest(inputs) + self.bias)

    def fit_statistics(self, training: Histories) -> None:
        """Fit the features, the bias, and the codes of the commonest categories and skills."""
        super().fit_statistics(training)
        assert self._featurizer is not None
        self.bias.copy_(self._featurizer.rates.overall.logit())

        # These are views of `self.codes`, one for each categorical input, and are filled in place.
        *codes_by_column, skill_codes = self.codes.tensor_split(self.offsets[1:])
        for column, codes in zip(self.category_columns, codes_by_column, strict=True):
            assert training.columns is not None
            categories = np.nan_to_num(training.columns[:, column]).astype(np.intp)
            _assign_codes(codes, np.bincount(categories, minlength=len(codes)))
        skill_counts, _ = count_answers(training)
        _, attempts = skill_counts
        _assign_codes(skill_codes, attempts.numpy())


def _assign_codes(codes: Tensor, counts: np.ndarray) -> None:
    """Number the commonest categories from 1, in place. The unknown category, 0, keeps code 0."""
    commonest = 1 + np.argsort(-counts[1:], kind="stable")[: CATEGORIES - 1]
    codes[commonest] = torch.arange(1.0, len(commonest) + 1)
