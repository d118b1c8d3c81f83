"""Name and describe each fit for TensorBoard's HParams, and add the winners' test scores there.

A *fit* is one training run, and a model's *winner* is its best trial. Only the fits that a winner's
export averages are ever tested, so the other rows of HParams have no test score.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ktray.data.split import FINAL_FOLD, TEST
from ktray.results.gathered import with_test_scores
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import read_leaderboard
from ktray.runs.tensorboard import folder_of_test_scores, write_test_scores
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.storage import Location
from ktray.training.fitted import Fitted
from ktray.training.metrics import auc, log_loss
from ktray.training.settings import ModelConfig
from ktray.tuning.fit_plans import FitId
from ktray.tuning.model_search import ModelSearch


def tensorboard_folder(
    folder: RunFolder, config: ModelConfig, fit: FitId, is_repeat: bool
) -> Location:
    """Return the folder for a fit's curve, which TensorBoard shows under that name.

    `is_repeat` marks a finished trial that is trained again, on another fold or seed.
    """
    name = f"trial-{fit.trial:03}"
    if is_repeat:
        name += f"-{_fold_and_seed(fit.fold, fit.seed)}"
    return folder.tensorboard / config.name / name


def describe_fit(config: ModelConfig, fit: FitId) -> dict[str, Any]:
    """Return a fit's row of HParams: which fit it is, and its hyperparameters."""
    # Every fold is text, since TensorBoard cannot filter a column of both numbers and text.
    fold = "final" if fit.fold == FINAL_FOLD else str(fit.fold)
    identity = {"model": config.name, "trial": fit.trial, "fold": fold, "seed": fit.seed}
    return identity | dict(config.values)


def write_winners_test_scores(
    folder: RunFolder,
    searches: Mapping[str, ModelSearch],
    winners: Mapping[str, SavedModel],
    data: EncodedDataset,
) -> None:
    """Give each fit of the published `winners` its test scores, in place of earlier ones."""
    tested = set(with_test_scores(read_leaderboard(folder))["model"])
    correct = data.answers(TEST)
    for name, search in searches.items():
        if search.settings.resume:
            folder_of_test_scores(folder.tensorboard / name).delete()
        trial = search.stored_winner()
        if trial is None or name not in tested:
            continue
        fits = winners[name].fits
        for fitted, predictions in zip(fits, _test_predictions(folder, name, fits), strict=True):
            fit = FitId(trial.number, fitted.fold, fitted.seed)
            is_repeat = fit != search.trial_fit(trial.number)
            write_test_scores(
                tensorboard_folder(folder, fitted.config, fit, is_repeat),
                describe_fit(fitted.config, fit),
                epoch=fitted.epochs,
                auc=auc(correct, predictions),
                loss=log_loss(correct, predictions),
            )


def _test_predictions(folder: RunFolder, model: str, fits: Sequence[Fitted]) -> list[np.ndarray]:
    """Read the published test predictions of each of a model's fits."""
    if len(fits) == 1:
        return [folder.read_predictions(model, "test")["probability"].to_numpy()]
    table = folder.read_single_fits(model)
    return [table[_fold_and_seed(fit.fold, fit.seed)].to_numpy() for fit in fits]


def _fold_and_seed(fold: int, seed: int) -> str:
    """Name a fit as the columns of predictions/MODEL.fits.parquet do, such as `fold2-seed0`."""
    trained_for = "final" if fold == FINAL_FOLD else f"fold{fold}"
    return f"{trained_for}-seed{seed}"
