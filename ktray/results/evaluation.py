"""Export a run's models, and score the test students with them (step 1 of `publish.py`).

A *fit* is one training of a model, on one fold with one seed. A model's *export* is a TorchScript
file that averages the logits of its fits. An ensemble's *members* are the models that it averages.
A model *leaks* if its predictions depend on what it should not know yet, such as the answer.

The code of a model may be the user's, so an error in it is caught and becomes that model's
status and warning. Nothing here touches a file, so no storage error can be caught by mistake.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from ktray.data.split import TEST, VALID
from ktray.export.further_items import encoded_for
from ktray.export.latency import step_milliseconds
from ktray.export.module import Exported
from ktray.export.notes import ExportNotes
from ktray.export.scoring import is_scored_in_parts, score_histories, score_in_parts
from ktray.export.torchscript import Export, ParitySample, build_export, summarise_error
from ktray.models.item_vectors import describe_new_items_without_vectors
from ktray.models.registry import BASELINE, ENSEMBLE, MODELS
from ktray.results.ensemble import choose_ensemble, predictions_by_repeat, validation_predictions_of
from ktray.results.monotonicity import around_right_answers, right_answer_lowers
from ktray.results.scores import mean_logit
from ktray.runs.leaderboard import Status
from ktray.runs.record import RunRecord
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset, Repeat
from ktray.training.fitted import Fitted
from ktray.training.lookahead import looks_ahead

_UNSCORED = "Unscored: it was trained on all students, so none was left to validate or test it on."


@dataclass(frozen=True)
class ModelEvaluation:
    """All that exporting and testing one model has produced. What it lacks is None or NaN."""

    model: SavedModel
    status: Status
    warnings: tuple[str, ...] = ()
    export: bytes | None = None  # the TorchScript file
    # Without an export, the weights file holds the export's notes, so that it can be served.
    notes_for_weights: Mapping[str, Any] | None = None
    test: np.ndarray | None = None  # [scored test responses] probabilities
    # The same from the fit of each fold and seed, if the export averages several.
    single_fits: Mapping[Repeat, np.ndarray] = field(default_factory=dict)
    predict_microseconds: float = math.nan  # for one response of a batch
    step_milliseconds: float = math.nan  # for one live update and prediction
    around_right_answers: np.ndarray | None = None  # [2, answers]: see monotonicity.py
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # of "items" and "skills"

    @property
    def right_answer_lowers(self) -> float:
        """The share of right answers after which the model expects less of the student."""
        if self.around_right_answers is None:
            return math.nan
        return right_answer_lowers(self.around_right_answers)

    def predictions_table(self, data: EncodedDataset, seed: int) -> pd.DataFrame:
        """Build predictions/MODEL.parquet: the validation predictions, and then those on the test.

        Every row needs a fold and a seed. The test predictions may average several seeds, so they
        are stored under the fold `TEST` and the run's own `seed`.
        """
        predictions = validation_predictions_of(self.model)
        if self.test is not None:
            predictions[TEST, seed] = self.test
        return data.predictions_table(predictions)


Evaluations = Mapping[str, ModelEvaluation]  # by the model's name on the leaderboard


def sound_models(evaluations: Evaluations) -> list[str]:
    """Name the models, other than the baseline, that were exported and tested without a fault."""
    return [
        name
        for name, evaluation in evaluations.items()
        if name != BASELINE and evaluation.status == "ok"
    ]


@dataclass(frozen=True)
class Evaluator:
    """Exports and tests the models of one run."""

    record: RunRecord
    data: EncodedDataset
    # Test predictions by (model, fold, seed). The ensemble needs those of its members again.
    _fit_predictions: dict[tuple[str, int, int], np.ndarray] = field(
        default_factory=dict, init=False
    )

    def evaluate_all(self, models: Mapping[str, SavedModel]) -> dict[str, ModelEvaluation]:
        """Evaluate several models, each on a thread of its own if possible.

        They take turns if a user's code may not be thread-safe, if --max-latency needs timings
        that other threads do not disturb, or if one model alone will use all the threads.
        """
        has_user_code = any(_users_fits(model) for model in models.values())
        needs_exact_timing = self.record.settings.max_latency is not None
        test_responses = int(self.data.scored_windows(TEST).lengths.sum())
        uses_threads_itself = is_scored_in_parts(test_responses)
        if has_user_code or needs_exact_timing or uses_threads_itself:
            return {name: self.evaluate(name, model) for name, model in models.items()}
        jobs = [delayed(self.evaluate)(name, model) for name, model in models.items()]
        return dict(zip(models, Parallel(require="sharedmem")(jobs), strict=True))

    def evaluate_ensemble(
        self, winners: Evaluations, runners_up: Mapping[str, SavedModel], is_required: bool
    ) -> ModelEvaluation | None:
        """Choose an ensemble on validation and evaluate it. Return None if there is no ensemble.

        `winners` has each model's best trial, already evaluated. `runners_up` has second and third
        best trials, which are evaluated only if they are chosen. If none is chosen, or a chosen one
        fails its export or test, the ensemble is chosen from the winners alone. That needs two
        winners, or one if an ensemble `is_required`.
        """
        settings = self.record.settings
        models = {name: winner.model for name, winner in winners.items()}
        latencies = {name: winner.step_milliseconds for name, winner in winners.items()}
        if runners_up:
            ensemble = choose_ensemble({**models, **runners_up}, self.data, settings, latencies)
            chosen = {name: runners_up[name] for name in ensemble.members if name in runners_up}
            evaluated = self.evaluate_all(chosen)
            if chosen and all(runner_up.status == "ok" for runner_up in evaluated.values()):
                return self.evaluate(ENSEMBLE, ensemble, members={**winners, **evaluated})
        fewest_winners = 1 if is_required else 2
        if len(winners) < fewest_winners:
            return None
        ensemble = choose_ensemble(models, self.data, settings, latencies)
        return self.evaluate(ENSEMBLE, ensemble, members=winners)

    def evaluate(
        self, name: str, model: SavedModel, members: Evaluations | None = None
    ) -> ModelEvaluation:
        """Export and test one model. If that fails, its status and warnings say so.

        An ensemble comes with the evaluations of its `members`, and averages their predictions.
        """
        # The notes go into the export, and say how its training data was read.
        notes = self._shared_notes.model_copy(update={"model": name}).model_dump()
        samples = self._parity_samples(model)
        leak = None
        export = None
        try:
            leak = self._find_leak(model)
            export = _void_export(model, leak) if leak else build_export(model, samples, notes)
            evaluation = self._evaluate_export(model, export, bool(leak), members)
        except Exception as error:  # One model's fault must not cost the others their results.
            if name == BASELINE:  # It is ktray's own code, and all models are compared with it.
                raise
            warnings = export.warnings if export else ()
            failure = (
                "It has no test score and no export, as it failed on held-out students: "
                f"{summarise_error(error)}"
            )
            evaluation = ModelEvaluation(model, "leaks" if leak else "failed", (*warnings, failure))
        if evaluation.export is None:  # It can then be served from its weights, given the notes.
            return replace(evaluation, notes_for_weights=notes)
        return evaluation

    @cached_property
    def _shared_notes(self) -> ExportNotes:
        """The notes that all exports of the run hold. Hashing a large log takes seconds."""
        return ExportNotes.of("", self.record, self.data.dataset)

    def _parity_samples(self, model: SavedModel) -> list[ParitySample]:
        """Pair each fit's stored predictions with their inputs, to check that the export agrees.

        A final fit has held out no fold. Its stored predictions are for the fold `VALID`.
        """
        data = encoded_for(model.fits, self.data)
        return [
            ParitySample.of(data, VALID if fit.is_final else fit.fold, fit.predictions)
            for fit in model.fits
        ]

    def _find_leak(self, model: SavedModel) -> str | None:
        """Name the input that a user's model sees too early, such as the answer, if any."""
        for fit in _users_fits(model):
            if leak := looks_ahead(fit.build(), self.data.training.histories):
                return leak
        return None

    def _evaluate_export(
        self, model: SavedModel, export: Export, leaks: bool, members: Evaluations | None
    ) -> ModelEvaluation:
        """Give the model its status, time how long it takes to serve one answer, and test it.

        An "unscored" run trained on all students, so it has no test set.
        """
        status: Status
        if leaks:
            status = "leaks"
        elif not export.content:
            status = "no export"
        elif self.record.unscored:
            status = "unscored"
        else:
            status = "ok"
        evaluation = ModelEvaluation(model, status, export.warnings, export.content)
        if export.content:
            step = step_milliseconds(export.module, self.data.training.histories)
            evaluation = replace(evaluation, step_milliseconds=step)
        if self.record.unscored:
            return replace(evaluation, warnings=(_UNSCORED, *export.warnings))
        if members:
            return self._with_test_of_members(evaluation, members)
        return self._with_test(evaluation, export)

    def _with_test(self, evaluation: ModelEvaluation, export: Export) -> ModelEvaluation:
        """Add the export's test predictions and its time for each of them.

        Unless the model leaks, also add the test predictions of each single fit, and its
        predictions just before and after right answers, which show whether those raise them.
        """
        data = encoded_for(evaluation.model.fits, self.data)
        histories = data.fold_histories(TEST)
        windows = data.scored_windows(TEST)
        predictions, seconds = score_in_parts(export.module, export.content, histories)
        predictions = predictions[windows.scored_mask()]  # The others only serve as history.
        if not np.isfinite(predictions).all():
            raise ValueError("It predicted NaN.")
        microseconds = round(1e6 * seconds / histories.responses, 2)
        log_items = self.data.dataset.interactions.table.get("item", pd.Series())
        warnings = describe_new_items_without_vectors(evaluation.model.fits[0].shape, log_items)
        evaluation = replace(
            evaluation,
            test=predictions,
            predict_microseconds=microseconds,
            warnings=(*evaluation.warnings, *warnings),
        )
        if evaluation.status == "leaks":
            return evaluation
        return replace(
            evaluation,
            around_right_answers=around_right_answers(export.module, data.histories, windows),
            single_fits=self._test_single_fits(evaluation.model),
        )

    def _with_test_of_members(
        self, ensemble: ModelEvaluation, evaluations: Evaluations
    ) -> ModelEvaluation:
        """Add an ensemble's test predictions by averaging those of its members, which is quick."""
        shares = [member.share for member in ensemble.model.members.values()]
        # Typed as Any, because every member has the status "ok", so none of its arrays is None.
        members: list[Any] = [evaluations[name] for name in ensemble.model.members]
        around_answers = [member.around_right_answers for member in members]
        return replace(
            ensemble,
            test=mean_logit([member.test for member in members], shares),
            predict_microseconds=round(sum(member.predict_microseconds for member in members), 2),
            around_right_answers=mean_logit(around_answers, shares),
            single_fits=self._test_single_fits(ensemble.model),
        )

    def _test_single_fits(self, model: SavedModel) -> dict[Repeat, np.ndarray]:
        """Return test predictions by (fold, seed), from those fits alone and not from their mean.

        They show how much the test score varies between fits. An ensemble's are averaged over its
        members. The result is empty if the model, or any member, has only one fit.
        """
        if any(len(member.fits) == 1 for member in model.members.values()):
            return {}
        is_scored = self.data.scored_windows(TEST).scored_mask()
        tested_fits = []
        for fit in model.fits:
            key = (fit.config.name, fit.fold, fit.seed)
            if key not in self._fit_predictions:
                module = Exported([fit], [1]).eval()  # this fit alone, with all the weight
                histories = encoded_for([fit], self.data).fold_histories(TEST)
                self._fit_predictions[key] = score_histories(module, histories)[is_scored]
            tested_fits.append(replace(fit, predictions=self._fit_predictions[key]))
        return predictions_by_repeat(replace(model, fits=tested_fits))


def _users_fits(model: SavedModel) -> list[Fitted]:
    """Return the fits whose model class is not one of ktray's own."""
    return [fit for fit in model.fits if fit.config.model not in MODELS]


def _void_export(model: SavedModel, leak: str) -> Export:
    """Make an `Export` without a file for a model that leaks, so it is scored but never shipped.

    `leak` names what the model sees too early, such as "later skills".
    """
    warning = f"Its predictions change with {leak}, so its scores are void."
    return Export(Exported(model.fits, model.shares).eval(), None, (warning,))
