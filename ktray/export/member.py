"""A *member* is one trained model, ready to predict. Exports hold them, and so does `explain`.

A *fit* is one training run of a model, such as on one fold with one seed. An export's logit is the
weighted mean of its members' logits, and a member's *share* is its weight in that mean.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ktray.export.further_items import further_items_of
from ktray.models.base import item_vectors_of
from ktray.models.runner import ModelRunner
from ktray.runs.weights import SavedModel
from ktray.sequences.vocabulary import Vocabulary
from ktray.training.fitted import Fitted


class Member(ModelRunner):
    """A `ModelRunner` for a stored fit, with its name and its share of an export's logit.

    `further_items` lists the items that follow the run's vocabulary, by index. Those are the items
    that this member, or another that gets the same inputs, knows only by their vectors.
    """

    __jit_ignored_attributes__ = ("vocabulary", "trained_skills")

    def __init__(
        self,
        fitted: Fitted,
        vocabulary: Vocabulary | None = None,
        share: float = 1.0,
        further_items: Sequence[str] = (),
    ) -> None:
        column_count = len(fitted.shape.columns)
        super().__init__(fitted.build(), fitted.known_skills, fitted.known_items, column_count)
        item_vectors = item_vectors_of(self.model)
        if item_vectors is not None:
            item_vectors.renumber(fitted.shape, further_items)
        self.name = fitted.config.name
        self.vocabulary = vocabulary or Vocabulary(skills={})
        self.share = float(share)
        # The indices of the skills that it trained on, without the unknown skill, 0.
        self.trained_skills = np.flatnonzero(fitted.known_skills[1:].numpy()) + 1


def members_of(saved: SavedModel, beside: Iterable[SavedModel] = ()) -> list[Member]:
    """Make one member for each kind of model in `saved`. Only an ensemble has several kinds.

    If a kind has several fits, the first stands for them all, and gets the sum of their shares.
    The members' vocabulary also serves the models `beside` it, so that all can read one history.
    """
    further_items = further_items_of(fit for model in (saved, *beside) for fit in model.fits)
    vocabulary = saved.vocabulary.with_further_items(further_items)
    return [
        Member(fits[0], vocabulary, share, further_items) for fits, share in saved.members.values()
    ]
