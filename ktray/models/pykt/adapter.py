"""`PyktModel` wraps one of pyKT's models, so that ktray can train, check and score it.

pyKT calls a skill a *concept* and an item a *question*. Most of its models take one concept a
response, so each combination of several skills is given to them as a concept of its own.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from ktray.errors import InputError
from ktray.features.shape import DataShape
from ktray.models.base import Model
from ktray.models.mean import Mean, MeanSettings
from ktray.models.pykt import calls
from ktray.models.pykt.batches import ANSWERS, CONCEPTS, QUESTIONS, PyktBatch, lay_out
from ktray.models.pykt.catalog import ENTRIES
from ktray.models.pykt.library import (
    RedirectCuda,
    check_installed,
    pykt_module,
    replacing,
    running_on,
)
from ktray.sequences.batches import Batch
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses, responses_from_tensors, slice_responses

# The most histories × steps that are predicted at once. DTransformer takes about 0.5 MB for each.
_CPU_CELLS_PER_CHUNK = 2048
_SHORT_HISTORY = 8  # responses


class PyktModel(Model):
    """The base of the classes that `pykt:NAME` names. `classes.py` makes one for each name.

    pyKT's `init_model` builds the wrapped model, `inner`, and its `model_forward` gives the loss.
    pyKT does not predict a history's first response, which therefore gets the `mean` baseline's.
    """

    pykt_name: ClassVar[str]
    is_trained: Tensor
    fit_cost = 100.0

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__(settings, shape)
        check_installed(self.pykt_name)
        self.entry = ENTRIES[self.pykt_name]
        self.has_items = shape.items > 1
        if self.entry.needs_items and not self.has_items:
            raise InputError(
                f"pykt:{self.pykt_name} needs item ids, and the data has none. Name their column "
                "with --item-column, or leave this model out."
            )
        self.window = settings.seq_len
        self.baseline = Mean(MeanSettings(), shape)
        self.concept_count = shape.skills
        if not self._takes_several_concepts:
            self.concept_count += len(shape.skill_sets)
        self.concept_of_skill_set = {
            frozenset(skills): shape.skills + number
            for number, skills in enumerate(shape.skill_sets)
        }
        # [skills + combinations]: whether a training response has exactly those skills
        is_trained = torch.zeros(shape.skills + len(shape.skill_sets), dtype=torch.bool)
        self.register_buffer("is_trained", is_trained)
        self.question_count = _question_count(shape, self.concept_count)

        device = torch.get_default_device()
        with running_on(device), RedirectCuda(device):
            self.inner = self._build(self._arguments(settings))
        _register_loose_tensors(self.inner)

    def fit_statistics(self, training: Histories) -> None:
        super().fit_statistics(training)
        self.baseline.fit_statistics(training)
        for row in training.sets[np.unique(training.skill_set)].tolist():
            skill_set = [skill for skill in row if skill >= 0]
            concept = self.concept_of_skill_set.get(frozenset(skill_set), skill_set[0])
            self.is_trained[concept] = True

    def train(self, mode: bool = True) -> Self:
        """Set the mode without calling `inner.train`, which is a training loop in QIKT and qDKT."""
        for module in self.modules():
            module.training = mode
        return self

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        return self._predict(responses_from_tensors([skills, correct, items]))

    def logits_and_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return a training batch's logits [responses], without gradients, and pyKT's loss.

        pyKT pads every history to `seq_len`, so most of its time may go to padding. Where that
        gives the same loss, the batch is run in parts of similar length instead.
        """
        responses = Responses._make(self._pad_to_window(field) for field in batch.padded())
        is_present = torch.ones_like(batch.correct, dtype=torch.bool)
        is_counted = is_present if batch.weights is None else batch.weights > 0
        is_response = self._pad_to_window(batch.packing.pad(is_present))  # [histories, window]
        is_scored = self._pad_to_window(batch.packing.pad(is_counted))
        inputs = self._inputs(responses)

        probability = self._pad_to_window(self._predict_first(responses))
        losses = []
        for rows, steps in self._parts(batch.packing.lengths):
            part_inputs = {key: values[rows, :steps] for key, values in inputs.items()}
            part = lay_out(part_inputs, is_response[rows, :steps], is_scored[rows, :steps])
            # pyKT's loss is a mean over the scored responses, of which this part has a share.
            share = part["smasks"].sum().clamp(min=1) / is_scored[:, 1:].sum().clamp(min=1)
            with self._calling_pykt(batch.correct.device):
                predictions, loss = self._run_training_code(part, share)
            probability[rows, 1:steps] = predictions.detach().float()
            losses.append(share * loss)
        return torch.logit(probability[is_response], eps=1e-7), torch.stack(losses).sum()

    def _parts(self, lengths: np.ndarray) -> list[tuple[np.ndarray, int]]:
        """Split a batch's histories into parts. Return each part's rows and its padded length."""
        if self.entry.needs_whole_batch:
            return [(np.arange(len(lengths)), self.window)]
        # In a part, no history is more than twice as long as another, unless both are short.
        length_group = np.ceil(np.log2(np.maximum(lengths, _SHORT_HISTORY)))
        parts = [np.flatnonzero(length_group == group) for group in np.unique(length_group)]
        return [(rows, max(int(lengths[rows].max()), 2)) for rows in parts]

    def _pad_to_window(self, values: Tensor) -> Tensor:
        """Pad values [batch, time, …] with zeros to [batch, window, …]."""
        padding = values.new_zeros(values.size(0), self.window - values.size(1), *values.shape[2:])
        return torch.cat([values, padding], 1)

    @property
    def _takes_several_concepts(self) -> bool:
        return self.entry.call in (calls.like_qikt, calls.lpkt)

    def _arguments(self, settings: Any) -> dict[str, Any]:
        """Return the arguments of the wrapped model's constructor, other than the data's sizes."""
        arguments = dataclasses.asdict(settings) | dict(self.entry.fixed_arguments)
        if not self.entry.takes_seq_len:
            del arguments["seq_len"]
        return arguments

    def _build(self, arguments: dict[str, Any]) -> Any:
        """Build pyKT's model."""
        emb_type = arguments.pop("emb_type")
        sizes = {
            "num_c": self.concept_count,
            "num_q": self.question_count,
            "max_concepts": None,  # It is passed on, and never used.
            "emb_path": "",
        }
        return pykt_module("init_model").init_model(self.pykt_name, arguments, sizes, emb_type)

    def _inputs(self, responses: Responses) -> dict[str, Tensor]:
        """Return the model's inputs [batch, time] under pyKT's keys."""
        inputs = {ANSWERS: responses.correct.float()}
        if self._takes_several_concepts:
            inputs[CONCEPTS] = responses.skills
        else:
            inputs[CONCEPTS] = self._concepts_of(responses.skills)
        if self.has_items:
            inputs[QUESTIONS] = responses.items
        return inputs

    def _concepts_of(self, skills: Tensor) -> Tensor:
        """Map each response's skills [..., k] to one concept.

        A combination that the model has not trained on counts as the first of its skills that it
        has trained on.
        """
        if skills.size(-1) == 1:
            return skills[..., 0]
        is_trained = self.is_trained.tolist()
        distinct, index = skills.flatten(0, -2).unique(dim=0, return_inverse=True)
        concepts = []
        for row in distinct.tolist():
            skill_set = [skill for skill in row if skill >= 0] or [0]
            combination = self.concept_of_skill_set.get(frozenset(skill_set), skill_set[0])
            trained = [concept for concept in (combination, *skill_set) if is_trained[concept]]
            concepts.append(trained[0] if trained else combination)
        return torch.tensor(concepts, device=skills.device)[index].view(skills.shape[:-1])

    def _training_concepts(self, training: Histories) -> Tensor:
        """Return the concept [responses] of each training response."""
        return self._concepts_of(torch.tensor(training.sets))[torch.tensor(training.skill_set)]

    def _predict(self, responses: Responses) -> Tensor:
        """Return P(correct) [batch, time]."""
        histories, steps = responses.correct.shape
        first = self._predict_first(responses)
        if steps == 1:
            return first
        # On a GPU, `ktray.training.memory` has sized the batch already.
        chunk_size = max(_CPU_CELLS_PER_CHUNK // steps, 1) if first.is_cpu else histories
        later = [
            self._predict_later(slice_responses(responses, 0, start, start + chunk_size))
            for start in range(0, histories, chunk_size)
        ]
        return torch.cat([first, torch.cat(later)], 1)

    def _predict_first(self, responses: Responses) -> Tensor:
        """Return the baseline's P(correct) [batch, 1] for each history's first response."""
        first = slice_responses(responses, 1, 0, 1)
        return self.baseline(first.skills, first.correct, first.items)

    def _predict_later(self, responses: Responses) -> Tensor:
        """Return the wrapped model's P(correct) [batch, time − 1] for the other responses."""
        everywhere = torch.ones_like(responses.correct, dtype=torch.bool)
        pykt_batch = lay_out(self._inputs(responses), everywhere, everywhere)
        with self._calling_pykt(responses.correct.device):
            return self.entry.call(self.inner, pykt_batch).float()

    def _run_training_code(self, batch: PyktBatch, share: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predictions [batch, time − 1] and the loss of one step of pyKT's training.

        The caller multiplies the loss by `share`. That would be wrong for a penalty that is a sum,
        as AKT's is, so the penalties are divided by it here.
        """
        if self.entry.call is calls.like_qikt:
            return self.inner.train_one_step(batch)

        # `model_forward` returns only the loss, so take the predictions as it passes them on.
        training_code = pykt_module("train_model")
        compute_loss = training_code.cal_loss
        predictions = []

        def record_and_compute_loss(
            model: Any,
            outputs: list[Tensor],
            earlier_answers: Tensor,
            answers: Tensor,
            is_scored: Tensor,
            penalties: Sequence[Tensor] = (),
        ) -> Tensor:
            predictions.append(outputs[0])
            scaled = [penalty / share for penalty in penalties]
            return compute_loss(model, outputs, earlier_answers, answers, is_scored, scaled)

        with replacing(training_code, "cal_loss", record_and_compute_loss):
            loss = training_code.model_forward(self.inner, batch)
        return predictions[0], loss  # ATKT predicts a second time, on perturbed inputs.

    @contextmanager
    def _calling_pykt(self, device: torch.device) -> Iterator[None]:
        """Make the wrapped model run on `device` within the block."""
        with running_on(device):
            for module in self.inner.modules():
                if "device" in vars(module):  # Some keep a copy of their module's global.
                    module.device = device
            yield


def pads_to_window(model: Model) -> bool:
    """Tell whether a model pads every training batch to the length of its window."""
    return isinstance(model, PyktModel) and model.entry.needs_whole_batch


def _question_count(shape: DataShape, concept_count: int) -> int:
    """Return the number of questions to build a model for: 0 without items, or else enough.

    AKT and the models like it start each question's difficulty at 0. Their `reset` finds that table
    by its number of rows, which is this count plus 1, and zeroes any other weight with as many. So
    the rows must not match a table of concepts, nor a layer's width, which is even.
    """
    if shape.items == 1:
        return 0
    concept_table_rows = (concept_count, concept_count + 1, 2 * concept_count + 1)
    rows = shape.items + 1
    while rows % 2 == 0 or rows in concept_table_rows:
        rows += 1
    return rows - 1


def _register_loose_tensors(model: nn.Module) -> None:
    """Turn tensors that are plain attributes into buffers, which `model.to(device)` moves.

    They are constants, such as an identity matrix, so they are not stored with the weights.
    """
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, Tensor):
                delattr(module, name)
                module.register_buffer(name, value, persistent=False)
