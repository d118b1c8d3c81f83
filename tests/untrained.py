"""Models with random weights, for properties that hold whatever was learned."""

import numpy as np
import torch

from ktray.kernels import Kernels
from ktray.models.base import DataShape, featurizer_of, reads_time
from ktray.sequences.batches import BatchSource
from ktray.sequences.encoded import TrainingData
from ktray.sequences.feature_columns import FeatureColumn
from ktray.sequences.histories import Histories
from ktray.sequences.windows import whole_histories
from ktray.training.distributed import DistributedContext
from ktray.training.features import tabulate_features
from ktray.training.fitted import Fitted
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.prediction import predict
from ktray.training.settings import ModelConfig

COLUMNS = (
    FeatureColumn(name="time", kind="time", known="after"),
    FeatureColumn(name="level", kind="number", known="before"),
    FeatureColumn(name="kind", kind="category", known="before", categories=("a", "b", "c")),
    FeatureColumn(name="duration", kind="number", known="after"),
    FeatureColumn(name="help", kind="category", known="after", categories=("a", "b", "c")),
)
SHAPE = DataShape(skills=7, items=9, responses=100, columns=COLUMNS)
SINGLE_SKILLS = np.arange(SHAPE.skills)[:, None]
SETS = np.array([*([skill, -1, -1] for skill in range(SHAPE.skills)), [1, 4, -1], [2, 3, 6]])


def untrained(model, config, seed=0, shape=SHAPE) -> Fitted:
    """Return a fit with random weights. A weight at zero would hide the term that it scales."""
    torch.manual_seed(seed)
    config = ModelConfig.of(model, config)
    if model == "trees":  # They have no weights until they have been grown, here on noise.
        noise = TrainingData(random_histories([50] * 40, seed), np.arange(40) % 5)
        return train(FitPlan(config=config, seed=seed, max_epochs=1), noise).fitted()
    module = config.build(shape)
    module.fit_statistics(random_histories([60]))
    with torch.no_grad():
        for weight in module.parameters():
            if weight.requires_grad:
                weight += 0.3 * torch.randn_like(weight)
    return Fitted(
        config=config,
        shape=shape,
        fold=0,
        seed=seed,
        epochs=0,
        weights=module.state_dict(),
        known_skills=torch.ones(shape.skills, dtype=torch.bool),
        known_items=torch.ones(shape.items, dtype=torch.bool),
    )


def random_histories(lengths, seed=0, sets=SETS) -> Histories:
    rng = np.random.default_rng(seed)
    count = sum(lengths)
    return Histories(
        offsets=np.cumsum([0, *lengths]),
        skill_set=rng.integers(1, len(sets), count, np.int32),
        item=rng.integers(1, SHAPE.items, count, np.int32),
        correct=rng.integers(0, 2, count, np.int8),
        sets=sets,
        skill_count=SHAPE.skills,
        item_count=SHAPE.items,
        schema=COLUMNS,
        columns=_random_columns(count, rng),
    )


def _random_columns(count, rng):
    """Sessions of about five responses. A tenth of the other cells are empty."""
    gaps = rng.integers(1, 200, count) * np.where(rng.random(count) < 0.2, 1000, 1)
    numbers = rng.lognormal(3, 1, (2, count))
    categories = rng.integers(4, size=(2, count))
    cells = np.column_stack([numbers[0], categories[0], numbers[1], categories[1]])
    cells[rng.random(cells.shape) < 0.1] = np.nan
    return np.column_stack([1.7e9 + gaps.cumsum(), cells])


def tensors_of(histories):
    """skills [1, time, k], correct and items [1, time], for histories of one student."""
    columns = histories.sets[histories.skill_set], histories.correct, histories.item
    return [torch.from_numpy(column).long().unsqueeze(0) for column in columns]


def inputs_of(histories):
    """`tensors_of`, and the columns."""
    return [*tensors_of(histories), torch.from_numpy(histories.columns).unsqueeze(0)]


def source_of(fitted, histories):
    known = (fitted.known_skills, fitted.known_items)
    featurizer = featurizer_of(fitted.build())
    features = None
    if featurizer is not None:
        features = tabulate_features(featurizer, fitted.shape, histories, known)
    return BatchSource(histories, *known, features, reads_time(fitted.build()))


def as_validated(fitted, histories, path="cpu"):
    """Predictions by the packed path, as the fit loop makes them."""
    source = source_of(fitted, histories)
    everyone = whole_histories(histories.offsets, np.arange(histories.students))
    return predict(fitted.build(), source, everyone, Kernels(path), DistributedContext())


def as_served(export, *student):
    """One student's predictions, a response at a time."""
    state = export.start()
    predictions = []
    for skills, correct, *others in zip(*(part[0] for part in student), strict=True):
        predictions.append(export.predict(state, skills[None], *others))
        state = export.update(state, skills, correct, *others)
    return torch.cat(predictions)
