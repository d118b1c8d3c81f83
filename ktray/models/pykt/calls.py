"""These functions ask one of pyKT's models for its predictions, each in one way of calling.

Each returns P(correct) [batch, time − 1], for every response but the first. pyKT's own `evaluate`
cannot do this job, since it returns only the AUC and the accuracy.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ktray.models.pykt.batches import (
    ANSWERS,
    CONCEPT_DIFFICULTIES,
    CONCEPTS,
    INTERVALS,
    QUESTION_DIFFICULTIES,
    QUESTIONS,
    PyktBatch,
    asked,
    earlier,
    whole,
)

Call = Callable[[Any, PyktBatch], Tensor]


def like_dkt(model: Any, batch: PyktBatch) -> Tensor:
    """Call a model that predicts every concept after each step, and pick the one asked next."""
    every_concept = _predictions_in(model(earlier(batch, CONCEPTS), earlier(batch, ANSWERS)))
    return every_concept.gather(2, asked(batch, CONCEPTS).unsqueeze(-1)).squeeze(-1)


def like_sakt(model: Any, batch: PyktBatch) -> Tensor:
    """Call a model that takes the earlier steps, and the concepts that are asked next."""
    return model(earlier(batch, CONCEPTS), earlier(batch, ANSWERS), asked(batch, CONCEPTS))


def like_dkvmn(model: Any, batch: PyktBatch) -> Tensor:
    """Call a model that takes the concepts and answers of all steps."""
    predictions = model(whole(batch, CONCEPTS), whole(batch, ANSWERS))
    return _without_first_step(predictions, batch)


def like_akt(model: Any, batch: PyktBatch) -> Tensor:
    """Call a model that takes the concepts, answers and questions of all steps."""
    output = model(whole(batch, CONCEPTS), whole(batch, ANSWERS), whole(batch, QUESTIONS))
    return _without_first_step(_predictions_in(output), batch)


def like_simplekt(model: Any, batch: PyktBatch) -> Tensor:
    """Call a model that takes the batch as it is."""
    return _without_first_step(_predictions_in(model(batch)), batch)


def like_qikt(model: Any, batch: PyktBatch) -> Tensor:
    """Call a subclass of pyKT's `QueBaseModel`, which has a method for predicting."""
    return model.predict_one_step(batch)


def saint(model: Any, batch: PyktBatch) -> Tensor:
    predictions = model(whole(batch, QUESTIONS), whole(batch, CONCEPTS), earlier(batch, ANSWERS))
    return _without_first_step(predictions, batch)


def dtransformer(model: Any, batch: PyktBatch) -> Tensor:
    output = model.predict(whole(batch, CONCEPTS), whole(batch, ANSWERS), whole(batch, QUESTIONS))
    logits = _predictions_in(output)
    return _without_first_step(logits.sigmoid(), batch)


def lpkt(model: Any, batch: PyktBatch) -> Tensor:
    predictions = model(whole(batch, QUESTIONS), whole(batch, ANSWERS), whole(batch, INTERVALS))
    return _without_first_step(predictions, batch)


def dimkt(model: Any, batch: PyktBatch) -> Tensor:
    keys = (QUESTIONS, CONCEPTS, CONCEPT_DIFFICULTIES, QUESTION_DIFFICULTIES)
    earlier_inputs = [earlier(batch, key) for key in keys]
    asked_inputs = [asked(batch, key) for key in keys]
    return model(*earlier_inputs, earlier(batch, ANSWERS), *asked_inputs)


def _predictions_in(output: Tensor | tuple[Any, ...]) -> Tensor:
    """Drop what some models return after their predictions, such as a penalty or attention."""
    return output[0] if isinstance(output, tuple) else output


def _without_first_step(predictions: Tensor, batch: PyktBatch) -> Tensor:
    """Keep the last time − 1 steps. Some models also return a value for the first response."""
    predicted_steps = batch[ANSWERS].size(1)
    return predictions[:, -predicted_steps:]
