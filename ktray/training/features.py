"""The features of whole histories, computed once for a fit, and what training withholds."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ktray.features.featurizer import Featurizer
from ktray.features.shape import DataShape
from ktray.kernels import Kernels
from ktray.sequences.batches import Batch, FeatureTable
from ktray.sequences.histories import Histories
from ktray.sequences.responses import FEATURE_STEPS, known_items, known_skills, responses_at

_RESPONSES_AT_ONCE = 16_384
_GROUPS = 10
# Shares of the training histories that are shown with skills and answers alone, and without any
# one column or the items; and of the responses that are shown without their item.
_BARE, _LACKING, _WITHOUT_ITEM = 0.03, 0.03, 0.02


@torch.no_grad()
def tabulate_features(
    featurizer: Featurizer,
    shape: DataShape,
    histories: Histories,
    known: tuple[Tensor, Tensor],
    ops: Kernels,
    *,
    observed: bool = False,
) -> FeatureTable:
    """On the CPU. If the featurizer has `observed` these students, each gets the rates of the
    other groups of students, or a model would learn to read the answers back from them.
    """
    steps = torch.tensor([1 if f.categories else FEATURE_STEPS for f in shape._layout])
    histories = replace(
        histories, sets=known_skills(torch.tensor(histories.sets), known[0]).numpy()
    )
    table = torch.empty(histories.responses, len(steps), dtype=torch.int16)
    groups = _GROUPS if observed else 1
    for group in range(min(groups, histories.students)):
        students, own = np.arange(group, histories.students, groups), copy.deepcopy(featurizer)
        describe = own.cpu().flat if ops.path == "reference" else own.cpu().fused
        if observed:
            own.rates.leave_out(replace(histories, columns=None).take(students))
        lengths = histories.lengths[students]
        cuts = np.flatnonzero(np.diff((lengths.cumsum() - lengths) // _RESPONSES_AT_ONCE)) + 1
        for some, sizes in zip(np.split(students, cuts), np.split(lengths, cuts), strict=True):
            rows = histories.rows_of(some)
            flat = responses_at(histories, rows)
            flat = flat._replace(items=known_items(flat.items, known[1]))
            features = describe(flat, torch.from_numpy(np.repeat(some, sizes)))
            table.numpy()[rows] = features.mul_(steps).short().numpy()
    return FeatureTable(table, 1 / steps)


class Withholding:
    """Hides items and columns at random, so that a model also learns to do without them."""

    def __init__(self, shape: DataShape, device: torch.device | str = "cpu") -> None:
        of_columns = [[f.column == n for f in shape._layout] for n in range(len(shape.columns))]
        needs = [[feature.needs_item for feature in shape._layout], *of_columns]
        self.needs = torch.tensor(needs, dtype=torch.float32, device=device)  # [inputs, features]

    def __call__(self, batch: Batch) -> Batch:
        owner, histories = batch.packing.history, len(batch.packing.lengths)
        items, features = self.hide(batch.items, batch.features, owner, histories)
        return replace(batch, items=items, features=features)

    def hide(
        self, items: Tensor, features: Tensor, owner: Tensor, owners: int
    ) -> tuple[Tensor, Tensor]:
        """The responses of one `owner` lack the same inputs."""
        draws = torch.rand(owners, 1 + len(self.needs), device=items.device)
        absent = (draws[:, :1] < _BARE) | (draws[:, 1:] < _LACKING)
        unshown = torch.rand(items.shape, device=items.device) < _WITHOUT_ITEM
        items = items.masked_fill(absent[:, 0].index_select(0, owner) | unshown, 0)
        shown = (absent.float() @ self.needs == 0).float()
        by_item = torch.stack([shown * (1 - self.needs[0]), shown], 1).flatten(0, 1)
        return items, by_item.index_select(0, 2 * owner + (items > 0)).mul_(features)
