"""Whether a model's predictions depend on anything that is not known when a question is asked."""

import numpy as np
import torch
from torch import Tensor

from ktray.models.base import Model
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses, responses_at, stretch, with_features

_ROWS, _LONGEST = 48, 200
_ROUNDING = 1e-5  # between two passes of one shape
_ROUNDING_ACROSS_SHAPES = 1e-3
_WITH_THE_ANSWER = {"correct": "the answer being predicted, or later answers"}


@torch.no_grad()
def looks_ahead(model: Model, histories: Histories) -> str | None:
    """What the predictions change with, as a phrase; None for an honest model.

    Each row of a batch gets a step t. One field after the other is changed beyond t, and the
    predictions up to t must stay as they were.
    """
    rng = np.random.default_rng(0)
    given = _stretches(histories, min(model.window or _LONGEST, _LONGEST), rng)
    if model._featurizer is not None:  # A model gets the time and the columns only through these.
        given = with_features(given, model._featurizer(given))
    given, time = given._replace(columns=given.columns[..., :0]), given.correct.size(1)
    step, cut = torch.arange(time), torch.from_numpy(rng.permutation(_steps(time)))[:, None]

    def predict(responses: Responses, seed: int = 0) -> Tensor:
        with torch.random.fork_rng(devices=[]):  # Passes draw alike, so noise is no look ahead.
            torch.default_generator.manual_seed(seed)
            return model._forward(Responses(*(part.clone() for part in responses)))

    before, found = predict(given), []
    for name, part in given._asdict().items():
        if not part.numel():
            continue
        later = step >= cut if name in _WITH_THE_ANSWER else step > cut
        later = later.view(*later.shape, *[1] * (part.dim() - 2))
        changed = torch.where(later, _other_values(part, rng), part)
        if not changed.equal(part):
            moved = (predict(given._replace(**{name: changed})) - before)[step <= cut]
            if moved.abs().max() > _ROUNDING:
                found.append(_WITH_THE_ANSWER.get(name, f"later {name}"))
    if not found and time > 1 and predict(given, seed=1).equal(before):
        moved = predict(stretch(given, 1, 0, time // 2)) - before[:, : time // 2]
        if moved.abs().max() > _ROUNDING_ACROSS_SHAPES:
            found.append("the number of responses that follow")
    return " and with ".join(found) or None


def _stretches(histories: Histories, longest: int, rng: np.random.Generator) -> Responses:
    """[rows, time] of real responses. Where a history ends the next goes on, so none is padded."""
    time = min(longest, int(histories.lengths.max()))
    starts = histories.offsets[rng.integers(histories.students, size=_ROWS)]
    return responses_at(histories, (starts[:, None] + np.arange(time)) % histories.responses)


def _steps(time: int) -> np.ndarray:
    """Early ones, from which a model can look far ahead, and others from first to last."""
    early = np.arange(_ROWS // 4) % time
    return np.concatenate([early, np.linspace(0, time - 1, _ROWS - len(early)).astype(int)])


def _other_values(part: Tensor, rng: np.random.Generator) -> Tensor:
    """For each number another that its field takes somewhere, so that an index stays valid."""
    columns = part.flatten(0, 1).unsqueeze(-1).flatten(1).numpy().copy()
    for column in columns.T:
        values, places = np.unique(column, return_inverse=True)
        column[:] = values[
            (places + rng.integers(1, max(len(values), 2), len(column))) % len(values)
        ]
    return torch.from_numpy(columns).view(part.shape)
