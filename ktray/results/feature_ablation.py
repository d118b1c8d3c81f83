"""Measure how much a model relies on the items, the time and each extra column of the log.

Some models read *history features*, which ktray computes from a student's earlier responses. They
are trained with the items, the time and the columns withheld at random, so they can predict without
them. The *worth* of an input is the validation AUC that is lost without it.
"""

from dataclasses import replace

import numpy as np

from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.models.base import featurizer_of
from ktray.runs.record import FeatureWorth
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.histories import Histories
from ktray.sequences.windows import Windows
from ktray.training.fitted import Fitted
from ktray.training.metrics import auc

_SAMPLED_RESPONSES = 30_000


def measure_feature_worth(fit: Fitted, data: EncodedDataset) -> FeatureWorth | None:
    """Score one trained model on a sample of its validation students, without each input in turn.

    Return None if the model reads no history features, if the log has nothing to withhold, or if
    the sample has no AUC.
    """
    module = Exported([fit], [1.0]).eval()  # a predictor with this fit as its only member
    if featurizer_of(module.members[0].model) is None:
        return None
    windows = _sample_students(data.scored_windows(fit.fold))
    complete = data.histories.cut(windows.starts, windows.lengths)
    is_scored = windows.scored_mask()

    def score(histories: Histories) -> float:
        return auc(complete.correct[is_scored], score_histories(module, histories)[is_scored])

    ablations = _ablations(complete)
    if not ablations:
        return None
    complete_auc = score(complete)
    if np.isnan(complete_auc):
        return None
    lost = {name: complete_auc - score(histories) for name, histories in ablations.items()}
    return FeatureWorth(
        model=fit.config.name, responses=is_scored.sum(), auc=complete_auc, lost=lost
    )


def _sample_students(windows: Windows) -> Windows:
    """Draw whole histories at random until they hold `_SAMPLED_RESPONSES` responses."""
    shuffled = windows[np.random.default_rng(0).permutation(len(windows))]
    responses_before = shuffled.lengths.cumsum() - shuffled.lengths
    return shuffled[responses_before < _SAMPLED_RESPONSES]


def _ablations(histories: Histories) -> dict[str, Histories]:
    """Copy the histories once for each input, with that input withheld.

    A withheld item becomes the unknown item, and a withheld column becomes NaN. The keys are the
    words by which the report names the inputs.
    """
    unknown_items = np.zeros_like(histories.item)
    ablations = {}
    if histories.item_count > 1:  # Index 0 is the unknown item.
        ablations["the items"] = replace(histories, item=unknown_items)
    for index, column in enumerate(histories.schema):
        assert histories.columns is not None
        is_withheld = np.arange(len(histories.schema)) == index
        name = "the time" if column.kind == "time" else f"the column {column.name}"
        ablations[name] = replace(
            histories, columns=np.where(is_withheld, np.nan, histories.columns)
        )
    if len(ablations) > 1:
        ablations["all of these"] = replace(histories, item=unknown_items, columns=None)
    return ablations
