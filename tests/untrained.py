"""Models with random weights, for properties that hold whatever was learned."""

import numpy as np
import torch

from ktray.data.batches import BatchSource
from ktray.data.histories import Histories
from ktray.data.windows import whole_histories
from ktray.kernels import Kernels
from ktray.models.base import DataShape
from ktray.training.evaluation import predict
from ktray.training.fitted import Fitted
from ktray.training.settings import Recipe
from ktray.training.team import Team

SHAPE = DataShape(skills=7, items=9, responses=100)
SINGLE_SKILLS = np.arange(SHAPE.skills)[:, None]
SETS = np.array([*([skill, -1, -1] for skill in range(SHAPE.skills)), [1, 4, -1], [2, 3, 6]])


def untrained(model, config, seed=0, shape=SHAPE) -> Fitted:
    """No weight stays at zero, where it would hide the term that it scales."""
    torch.manual_seed(seed)
    recipe = Recipe.of(model, config)
    module = recipe.build(shape)
    module._observe(random_histories([60]))
    with torch.no_grad():
        for weight in module.parameters():
            if weight.requires_grad:
                weight += 0.3 * torch.randn_like(weight)
    return Fitted(
        recipe=recipe,
        shape=shape,
        fold=0,
        seed=seed,
        epochs=0,
        weights=module.state_dict(),
        known_skills=torch.ones(shape.skills, dtype=torch.bool),
        known_items=torch.ones(shape.items, dtype=torch.bool),
    )


def random_histories(lengths, seed=0, sets=SETS) -> Histories:
    rng, count = np.random.default_rng(seed), sum(lengths)
    return Histories(
        offsets=np.cumsum([0, *lengths]),
        skill_set=rng.integers(1, len(sets), count, np.int32),
        item=rng.integers(1, SHAPE.items, count, np.int32),
        correct=rng.integers(0, 2, count, np.int8),
        sets=sets,
        skill_count=SHAPE.skills,
        item_count=SHAPE.items,
    )


def tensors_of(histories):
    """skills [1, time, k], correct and items [1, time], for histories of one student."""
    columns = histories.sets[histories.skill_set], histories.correct, histories.item
    return [torch.from_numpy(column).long().unsqueeze(0) for column in columns]


def as_validated(fitted, histories, path="cpu"):
    """Predictions by the packed path, as the fit loop makes them."""
    source = BatchSource(histories, fitted.known_skills, fitted.known_items)
    everyone = whole_histories(histories.offsets, np.arange(histories.students))
    return predict(fitted.build(), source, everyone, Kernels(path), Team())


def as_served(export, skills, correct, items):
    """One student's predictions, a response at a time."""
    state, predictions = export.start(), []
    for skill_set, answer, item in zip(skills[0], correct[0], items[0], strict=True):
        predictions.append(export.predict(state, skill_set[None], item[None]))
        state = export.update(state, skill_set, answer, item)
    return torch.cat(predictions)
