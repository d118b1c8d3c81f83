"""This module trains the `trees` model: gradient-boosted trees, grown by LightGBM on the CPU."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from ktray.models.base import featurizer_of
from ktray.models.trees import Trees
from ktray.sequences.encoded import TrainingData
from ktray.sequences.histories import Histories
from ktray.sequences.responses import known_items, known_skills
from ktray.training.features import Withholding, tabulate_features
from ktray.training.fitted import under_prefix, with_prefix
from ktray.training.learner import FitPlan, Learner
from ktray.training.openmp import lightgbm_threads, loading_lightgbm

with loading_lightgbm():
    import lightgbm

TREES_AN_EPOCH = 25
_ROWS_PER_CHUNK = 65_536
_MIN_PROBABILITY = 1e-12  # keeps a logit finite
_DATASET_PARAMETERS = {
    "max_bin": 63,
    "use_missing": False,
    "feature_pre_filter": False,
    "verbosity": -1,
}


class BoostingLearner(Learner):
    """The learner for boosted trees. An epoch adds `TREES_AN_EPOCH` trees to the model's forest.

    Each epoch trains a separate LightGBM model, which starts from the logits of all earlier trees.
    So a checkpoint needs only those logits and the forest, and none of LightGBM's own state.
    """

    def __init__(self, plan: FitPlan, data: TrainingData) -> None:
        super().__init__(plan, data, "cpu")
        model = plan.config.build(self.shape)
        assert isinstance(model, Trees)
        self.model = model
        model.fit_statistics(self.train_histories)

        torch.manual_seed(plan.seed)
        students = self._sample_students()
        rows = self.train_histories.rows_of(students)
        # An unscored response feeds the features of later ones, but is not trained on.
        is_scored = self.train_histories.scored_among(rows)
        inputs = self._input_matrix(self.train_histories.take(students), is_training_data=True)
        self._train_rows = rows[is_scored]
        self._dataset = lightgbm.Dataset(
            _select_rows(inputs, is_scored),
            self.train_histories.correct[self._train_rows],
            categorical_feature=model.places.tolist(),
            params=_DATASET_PARAMETERS | {"seed": plan.seed, "num_threads": lightgbm_threads()},
        ).construct()

        # The logits of the forest so far, for each scored training and validation response.
        self._train_logits = np.full(len(self._train_rows), model.bias.item())
        self._valid_logits = np.full(self.valid_windows.scored_mask().sum(), model.bias.item())

    def _sample_students(self) -> np.ndarray:
        """Draw training students until they have `max_responses`. Return their sorted indices."""
        rng = np.random.default_rng(self.plan.seed)
        shuffled = rng.permutation(self.train_histories.students)
        lengths = self.train_histories.lengths[shuffled]
        responses_before = lengths.cumsum() - lengths
        return np.sort(shuffled[responses_before < self.settings.max_responses])

    def _input_matrix(self, histories: Histories, *, is_training_data: bool) -> np.ndarray:
        """Return the trees' inputs [responses, features + 1]: the history features and the skill.

        In training data, some items and columns are hidden at random, so that the trees learn to
        do without them. The item's id is no input here, so hiding it zeroes the features about it.
        """
        featurizer = featurizer_of(self.model)
        assert featurizer is not None
        feature_table = tabulate_features(
            featurizer,
            self.shape,
            histories,
            (self.known_skills, self.known_items),
            is_training_data=is_training_data,
        )
        skill_sets = known_skills(torch.tensor(histories.sets), self.known_skills)
        withholding = Withholding(self.shape)

        inputs = torch.empty(histories.responses, len(self.shape.features) + 1)
        for rows in torch.arange(histories.responses).split(_ROWS_PER_CHUNK):
            features = feature_table.read(rows)
            if is_training_data:
                items = known_items(torch.tensor(histories.item[rows.numpy()]), self.known_items)
                # `hide` hides the same inputs within a group, so give each response its own.
                group_of_response = torch.arange(len(rows))
                _, features = withholding.hide(items, features, group_of_response, len(rows))
            skills = skill_sets[histories.skill_set[rows.numpy()]]
            inputs[rows] = self.model.inputs(skills, features)
        return inputs.numpy()

    @cached_property
    def _valid_inputs(self) -> np.ndarray:
        inputs = self._input_matrix(self._cut_out(self.valid_windows), is_training_data=False)
        return _select_rows(inputs, self.valid_windows.scored_mask())

    def _train(self) -> tuple[np.ndarray, np.ndarray]:
        """Grow one epoch's trees. Return the rows of the training responses, and P(correct)."""
        self._dataset.set_init_score(self._train_logits)
        self._epoch_trees = lightgbm.Booster(self._lightgbm_parameters(), self._dataset)
        for _ in range(TREES_AN_EPOCH):
            self._epoch_trees.update()
        trees = self._epoch_trees.dump_model()["tree_info"]
        self.model.forest.grow([tree["tree_structure"] for tree in trees])

        # LightGBM has already computed the training predictions, but it hands them only to a
        # custom metric. So a metric that scores nothing stores them.
        def store_logits(probability: np.ndarray, _dataset: object) -> list:
            self._train_logits = logit(probability.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
            return []

        self._epoch_trees.eval_train(store_logits)
        return self._train_rows, expit(self._train_logits).astype(np.float32)

    def _validate(self) -> np.ndarray:
        """Add the latest epoch's trees to the validation logits, and return P(correct)."""
        added_logits = self._epoch_trees.predict(
            self._valid_inputs, raw_score=True, num_threads=lightgbm_threads()
        )
        self._valid_logits = self._valid_logits + np.asarray(added_logits)
        return expit(self._valid_logits).astype(np.float32)

    def _lightgbm_parameters(self) -> dict[str, Any]:
        """Return the hyperparameters under LightGBM's names, with seeds for the coming epoch."""
        tree_settings = self.plan.config.settings
        rng = np.random.default_rng([self.plan.seed, len(self.curve)])
        return _DATASET_PARAMETERS | {
            "objective": "binary",
            "metric": "None",
            "learning_rate": self.settings.learning_rate,
            "num_leaves": tree_settings.leaves,
            "max_depth": tree_settings.depth,
            "min_data_in_leaf": tree_settings.leaf_responses,
            "feature_fraction": tree_settings.feature_share,
            "lambda_l2": tree_settings.leaf_penalty,
            "extra_trees": tree_settings.random_splits,
            "feature_fraction_seed": int(rng.integers(2**30)),
            "extra_seed": int(rng.integers(2**30)),
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": lightgbm_threads(),
        }

    def _validated_weights(self) -> dict[str, Tensor]:
        return self.model.state_dict()

    def _training_state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return what a checkpoint needs: the trees so far, and their logit for each response."""
        tensors = {
            "logits": torch.from_numpy(self._train_logits),
            "valid_logits": torch.from_numpy(self._valid_logits),
        }
        return tensors | with_prefix("forest.", self.model.forest.state_dict()), {}

    def _load_training_state(self, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
        self.model.forest.load_state_dict(under_prefix("forest.", tensors))
        self._train_logits = tensors["logits"].numpy()
        self._valid_logits = tensors["valid_logits"].numpy()


def _select_rows(matrix: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `matrix[mask]`, without copying the matrix if every row is selected."""
    return matrix if mask.all() else matrix[mask]
