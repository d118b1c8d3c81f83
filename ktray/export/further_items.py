"""Add to a run's vocabulary the items that a trained model knows only by their vectors.

A run's vocabulary has the items that were answered outside the test set. A model with item vectors
may know *further items*. They are numbered after the others, so no other index changes.
"""

from collections.abc import Iterable
from dataclasses import replace

from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.vocabulary import Vocabulary
from ktray.training.fitted import Fitted


def further_items_of(fits: Iterable[Fitted]) -> list[str]:
    """List the further items of any of these fits, in the order in which an export numbers them."""
    return sorted({item for fit in fits for item in fit.shape.further_item_ids})


def vocabulary_of(model: SavedModel) -> Vocabulary:
    """Return the vocabulary whose indices the model's export takes."""
    return model.vocabulary.with_further_items(further_items_of(model.fits))


def encoded_for(fits: Iterable[Fitted], data: EncodedDataset) -> EncodedDataset:
    """Return the data in the indices that an export of these fits takes, to test it."""
    further_items = further_items_of(fits)
    if not further_items:
        return data
    vocabulary = data.vocabulary.with_further_items(further_items)
    histories = vocabulary.encode(data.dataset.interactions)
    return replace(data, vocabulary=vocabulary, histories=histories)
