"""What the items, the time and each column are worth to a model that has learned to do without."""

from dataclasses import replace

import numpy as np

from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.runs.record import FeatureWorth
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.histories import Histories
from ktray.training.fitted import Fitted
from ktray.training.metrics import auc

_MOST_RESPONSES = 30_000


def measure_worth(fit: Fitted, data: EncodedDataset) -> FeatureWorth | None:
    """The validation AUC lost when each is withheld; None for a model without features."""
    export, scored = Exported([fit], [1.0]).eval(), data.scored(fit.fold)
    if export.members[0].model._featurizer is None:
        return None
    scored = scored[np.random.default_rng(0).permutation(len(scored))]
    scored = scored[scored.lengths.cumsum() - scored.lengths < _MOST_RESPONSES]
    whole, counted = data.histories.cut(scored.starts, scored.lengths), scored.scored()

    def score(histories: Histories) -> float:
        return auc(whole.correct[counted], score_histories(export, histories)[counted])

    lacking = {}
    if whole.item_count > 1:
        lacking["the items"] = replace(whole, item=np.zeros_like(whole.item))
    for place, column in enumerate(whole.schema):
        assert whole.columns is not None
        cells = np.where(np.arange(len(whole.schema)) == place, np.nan, whole.columns)
        name = "the time" if column.kind == "time" else f"the column {column.name}"
        lacking[name] = replace(whole, columns=cells)
    if len(lacking) > 1:
        lacking["all of these"] = replace(whole, item=np.zeros_like(whole.item), columns=None)
    if not lacking or np.isnan(with_all := score(whole)):
        return None
    lost = {name: with_all - score(histories) for name, histories in lacking.items()}
    return FeatureWorth(model=fit.config.name, responses=counted.sum(), auc=with_all, lost=lost)
