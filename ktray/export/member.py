"""A *member* is one trained model, ready to predict. Exports hold them, and so does `explain`.

A *fit* is one training run of a model, such as on one fold with one seed. An export's logit is the
weighted mean of its members' logits, and a member's *share* is its weight in that mean.
"""

import numpy as np

from ktray.models.runner import ModelRunner
from ktray.runs.weights import SavedModel
from ktray.sequences.vocabulary import Vocabulary
from ktray.training.fitted import Fitted


class Member(ModelRunner):
    """A `ModelRunner` for a stored fit, with its name and its share of an export's logit."""

    __jit_ignored_attributes__ = ("vocabulary", "trained_skills")

    def __init__(
        self, fitted: Fitted, vocabulary: Vocabulary | None = None, share: float = 1.0
    ) -> None:
        column_count = len(fitted.shape.columns)
        super().__init__(fitted.build(), fitted.known_skills, fitted.known_items, column_count)
        self.name = fitted.config.name
        self.vocabulary = vocabulary or Vocabulary(skills={})
        self.share = float(share)
        # The indices of the skills that it trained on, without the unknown skill, 0.
        self.trained_skills = np.flatnonzero(fitted.known_skills[1:].numpy()) + 1


def members_of(saved: SavedModel) -> list[Member]:
    """Make one member for each kind of model in `saved`. Only an ensemble has several kinds.

    If a kind has several fits, the first stands for them all, and gets the sum of their shares.
    """
    return [Member(fits[0], saved.vocabulary, share) for fits, share in saved.members.values()]
