"""This module trains a PyTorch model by gradient descent, with AdamW and weight averaging."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktray.models.base import Model, bound_weights, featurizer_of, reads_time
from ktray.sequences.batches import Batch, BatchSource, with_random_new_items
from ktray.sequences.encoded import TrainingData
from ktray.sequences.histories import Histories
from ktray.sequences.windows import Windows, training_windows, whole_histories
from ktray.training.curves import Epoch
from ktray.training.distributed import DistributedContext
from ktray.training.features import Withholding, tabulate_features
from ktray.training.fitted import with_prefix
from ktray.training.learner import FitPlan, Learner
from ktray.training.memory import measure_footprint
from ktray.training.optimizer import AdamW, WeightAverage
from ktray.training.plateau import PATIENCE_FACTOR, Plateau
from ktray.training.prediction import CPU_BATCH_LIMIT, BatchLimit, predict
from ktray.training.step import backpropagate, without_denormals

# This share of the training responses is shown with an unknown skill and item, so that the model
# learns what to predict for ids that it has never seen.
_HIDDEN_SHARE = 0.005
# A model with item vectors sees this share of the responses as if their items were new to it.
_NEW_ITEM_SHARE = 0.2


class NeuralLearner(Learner):
    """The learner for every model but the boosted trees.

    The optimiser updates `model`. The model that is validated and kept is `average.model`, a moving
    average of its weights. In a data-parallel fit, each worker has its own learner, which computes
    the gradient of its share of each batch.
    """

    def __init__(
        self, plan: FitPlan, data: TrainingData, device: torch.device | str = "cpu"
    ) -> None:
        super().__init__(plan, data, device)
        self.distributed = DistributedContext.current()
        students = np.arange(self.train_histories.students)
        self._whole_train_histories = whole_histories(self.train_histories.offsets, students)
        self._local_batch_limit = CPU_BATCH_LIMIT
        if self.device.type != "cpu":
            self._local_batch_limit = measure_footprint(plan, data).validation_limit

        torch.manual_seed(plan.seed)
        self.model = plan.config.build(self.shape)
        self.model.fit_statistics(self.train_histories)
        self.average = WeightAverage(self.model, self.settings.averaging)
        self.model.to(device)
        self.average.model.to(device)
        self.optimizer = self._make_optimizer()

        self.source = self._batch_source(self.train_histories, is_training_data=True)
        # The log's raw columns were needed only to compute the features, so free their memory.
        self.train_histories = replace(self.train_histories, columns=None)
        self.plateau = Plateau(
            self.shape, self.train_histories, self.all_histories, self.valid_windows
        )
        has_features = featurizer_of(self.model) is not None
        self._withholding = Withholding(self.shape, device) if has_features else None

    @property
    def finished(self) -> bool:
        if self.curve and not self.optimizer.parameters:
            return True  # A model with nothing to train, such as the baseline, needs one epoch.
        return super().finished

    def run_epoch(self) -> Epoch:
        with without_denormals():
            return super().run_epoch()

    def _make_optimizer(self) -> AdamW:
        return AdamW(self.model, self.settings, self.ops)

    def _should_stop_early(self) -> bool:
        """Tell whether the validation score has not improved for `patience` epochs.

        Many models rest for a while at the score of each item's mean before they learn more. A
        model that is still on that plateau gets `PATIENCE_FACTOR` times the patience.
        """
        if not super()._should_stop_early():
            return False
        if self.plan.objective.has_stalled(self.curve, PATIENCE_FACTOR * self.settings.patience):
            return True
        return not self.plateau.contains(self.curve)

    def _train(self) -> tuple[np.ndarray, np.ndarray]:
        """Train for one epoch. Return the rows of `train_histories` used, and their P(correct)."""
        if not self.optimizer.parameters:  # A model with nothing to train only predicts.
            windows = self._whole_train_histories
            return windows.rows(), self._predict(self.source, windows)

        # A window is a stretch of one history. For each step, these have the windows of all
        # workers, and this worker's share of them.
        full_batches = self._shuffle()
        local_windows = [windows[self.distributed.share] for windows in full_batches]
        steps = len(full_batches)

        logits = [torch.zeros(0, device=self.source.device)]  # A worker may get no batch at all.
        batches = zip(full_batches, self.source.batches(local_windows), strict=True)
        for step, (full_batch, local_batch) in enumerate(batches, start=1):
            if local_batch is not None:
                total_responses = int(full_batch.lengths.sum())
                masked_batch = self._mask_inputs(local_batch)
                logits.append(backpropagate(self.model, masked_batch, self.ops, total_responses))
            self.distributed.sum_gradients(self.optimizer.parameters)
            self.optimizer.step(steps)
            bound_weights(self.model)
            self.average.update(step, steps, len(self.curve))
        self.distributed.broadcast_buffers([*self.model.buffers(), *self.average.model.buffers()])

        local_rows = np.concatenate([windows.rows() for windows in local_windows])
        local_predictions = torch.cat(logits).sigmoid().cpu().numpy()
        by_worker = self.distributed.gather((local_rows, local_predictions))
        rows, predictions = zip(*by_worker, strict=True)
        return np.concatenate(rows), np.concatenate(predictions)

    def _shuffle(self) -> list[Windows]:
        """Seed this epoch's random numbers, and return its batches, which are of nearly equal size.

        Every worker gets the same batches, but a different PyTorch seed for dropout and masking.
        """
        rng = np.random.default_rng([self.plan.seed, len(self.curve)])
        torch.manual_seed(int(rng.integers(2**62)) + self.distributed.rank)
        # `window` is the most responses that the model can read at once. If it has no such limit
        # (0), histories are still cut to `training_window` for training, unless that is 0 too.
        window_size = self.model.window or self.model.training_window
        windows = training_windows(self._whole_train_histories, window_size, rng)
        steps = math.ceil(len(windows) / self.settings.batch_size)
        shuffled = rng.permutation(len(windows))
        return [windows[indices] for indices in np.array_split(shuffled, steps)]

    def _mask_inputs(self, batch: Batch) -> Batch:
        """Hide a few ids and features at random, so that the model learns to do without them."""
        batch = batch.with_random_unknown_ids(_HIDDEN_SHARE)
        if self.shape.vector_size:
            batch = with_random_new_items(batch, _NEW_ITEM_SHARE)
        if self._withholding is None:
            return batch
        return self._withholding(batch)

    def _validate(self) -> np.ndarray:
        return self._predict(self._valid_source, self.valid_windows.end_to_end())

    @cached_property
    def _valid_source(self) -> BatchSource:
        return self._batch_source(self._cut_out(self.valid_windows), is_training_data=False)

    def _batch_source(self, histories: Histories, *, is_training_data: bool) -> BatchSource:
        """Prepare `histories` for batching, with their history features if the model reads any."""
        features = None
        featurizer = featurizer_of(self.model)
        if featurizer is not None:
            features = tabulate_features(
                featurizer,
                self.shape,
                histories,
                (self.known_skills, self.known_items),
                is_training_data=is_training_data,
            )
        known_skills = self.known_skills.to(self.device)
        known_items = self.known_items.to(self.device)
        return BatchSource(histories, known_skills, known_items, features, reads_time(self.model))

    def _predict(self, source: BatchSource, windows: Windows) -> np.ndarray:
        """Return the averaged model's P(correct) for the scored responses of `windows`."""
        model = self.average.model
        assert isinstance(model, Model)
        return predict(model, source, windows, self.ops, self.distributed, self._batch_limit)

    @cached_property
    def _batch_limit(self) -> BatchLimit:
        """The smallest of the workers' limits on a validation batch, since all must use one."""
        return min(self.distributed.gather(self._local_batch_limit))

    def _validated_weights(self) -> dict[str, Tensor]:
        return self.average.model.state_dict()

    def _training_state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        return self._live_tensors(), {"steps": self.optimizer.steps}

    def _load_training_state(self, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
        for name, live_tensor in self._live_tensors().items():
            live_tensor.copy_(tensors[name])
        self.optimizer.steps = metadata["steps"]

    def _live_tensors(self) -> dict[str, Tensor]:
        """Return the tensors of the model, its average and the optimiser. They are not copies."""
        return (
            with_prefix("model.", self.model.state_dict())
            | with_prefix("average.", self.average.model.state_dict())
            | with_prefix("optimizer.", self.optimizer.state())
        )
