"""The learner that grows trees, with LightGBM."""

from functools import cached_property
from typing import Any

import lightgbm
import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from ktray.kernels import Kernels, choose_path
from ktray.models.trees import Trees
from ktray.sequences.encoded import TrainingData
from ktray.sequences.histories import Histories
from ktray.sequences.responses import known_items, known_skills
from ktray.training.epochs import EpochLearner
from ktray.training.features import Withholding, tabulate_features
from ktray.training.fitted import under_prefix, with_prefix
from ktray.training.learner import FitPlan

TREES_AN_EPOCH = 25
_ROWS_AT_ONCE = 65_536
_BINNING = {"max_bin": 63, "use_missing": False, "feature_pre_filter": False, "verbosity": -1}


class Booster(EpochLearner):
    """Each epoch is a LightGBM model of its own, which starts from the logits so far.

    So a checkpoint needs only those logits and the forest, and nothing of LightGBM's.
    """

    warnings: tuple[str, ...] = ()

    def __init__(self, plan: FitPlan, data: TrainingData) -> None:
        super().__init__(plan, data)
        self.ops = Kernels(choose_path(torch.device("cpu"), plan.kernel))
        model = plan.config.build(self.shape)
        assert isinstance(model, Trees)
        self.model = model
        model.fit_statistics(self.training)

        torch.manual_seed(plan.seed)
        students = np.random.default_rng(plan.seed).permutation(self.training.students)
        lengths = self.training.lengths[students]
        students = np.sort(students[lengths.cumsum() - lengths < self.settings.max_responses])
        rows = self.training.rows_of(students)
        scored = self.training.scored_among(rows)
        inputs = self._inputs(self.training.take(students), observed=True)
        self.rows = rows[scored]
        self.dataset = lightgbm.Dataset(
            inputs if scored.all() else inputs[scored],
            self.training.correct[self.rows],
            categorical_feature=model.places.tolist(),
            params=_BINNING | {"seed": plan.seed, "num_threads": torch.get_num_threads()},
        ).construct()
        self.logits = np.full(len(self.rows), model.bias.item())
        self.valid_logits = np.full(self.valid.scored().sum(), model.bias.item())

    @property
    def kernels(self) -> str:
        return self.ops.path

    def _inputs(self, histories: Histories, *, observed: bool = False) -> np.ndarray:
        assert self.model._featurizer is not None
        table = tabulate_features(
            self.model._featurizer, self.shape, histories, self.known, self.ops, observed=observed
        )
        sets, withhold = (
            known_skills(torch.tensor(histories.sets), self.known[0]),
            Withholding(self.shape),
        )
        inputs = torch.empty(histories.responses, len(self.shape.features) + 1)
        for rows in torch.arange(histories.responses).split(_ROWS_AT_ONCE):
            features = table.read(rows)
            if observed:
                items = known_items(torch.tensor(histories.item[rows.numpy()]), self.known[1])
                features = withhold.hide(items, features, rows - rows[0], len(rows))[1]
            inputs[rows] = self.model.inputs(sets[histories.skill_set[rows.numpy()]], features)
        return inputs.numpy()

    @cached_property
    def _valid_inputs(self) -> np.ndarray:
        inputs = self._inputs(self.cut(self.valid))
        scored = self.valid.scored()
        return inputs if scored.all() else inputs[scored]

    def _train(self) -> tuple[np.ndarray, np.ndarray]:
        self.dataset.set_init_score(self.logits)
        self._latest = lightgbm.Booster(self._lightgbm_settings(), self.dataset)
        for _ in range(TREES_AN_EPOCH):
            self._latest.update()
        trees = self._latest.dump_model()["tree_info"]
        self.model.forest.grow([tree["tree_structure"] for tree in trees])

        def keep(probability: np.ndarray, _: object) -> list:
            self.logits = logit(probability.clip(1e-12, 1 - 1e-12))
            return []

        self._latest.eval_train(keep)  # LightGBM has them already, and shows them only to a metric.
        return self.rows, expit(self.logits).astype(np.float32)

    def _validate(self) -> np.ndarray:
        threads = torch.get_num_threads()
        added = self._latest.predict(self._valid_inputs, raw_score=True, num_threads=threads)
        self.valid_logits = self.valid_logits + np.asarray(added)
        return expit(self.valid_logits).astype(np.float32)

    def _lightgbm_settings(self) -> dict[str, Any]:
        trees, rng = (
            self.plan.config.settings,
            np.random.default_rng([self.plan.seed, len(self.curve)]),
        )
        return _BINNING | {
            "objective": "binary",
            "metric": "None",
            "learning_rate": self.settings.learning_rate,
            "num_leaves": trees.leaves,
            "max_depth": trees.depth,
            "min_data_in_leaf": trees.leaf_responses,
            "feature_fraction": trees.feature_share,
            "lambda_l2": trees.leaf_penalty,
            "extra_trees": trees.random_splits,
            "feature_fraction_seed": int(rng.integers(2**30)),
            "extra_seed": int(rng.integers(2**30)),
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": torch.get_num_threads(),
        }

    def _weights(self) -> dict[str, Tensor]:
        return self.model.state_dict()

    def _state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        logits = {"logits": self.logits, "valid_logits": self.valid_logits}
        tensors = {name: torch.from_numpy(own) for name, own in logits.items()}
        return tensors | with_prefix("forest.", self.model.forest.state_dict()), {}

    def _restore(self, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
        self.model.forest.load_state_dict(under_prefix("forest.", tensors))
        self.logits, self.valid_logits = tensors["logits"].numpy(), tensors["valid_logits"].numpy()
