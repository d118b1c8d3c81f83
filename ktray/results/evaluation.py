"""Exporting a run's models, and scoring the test with the exports."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from ktray.data.split import TEST, VALID
from ktray.export.latency import step_milliseconds
from ktray.export.module import Exported
from ktray.export.notes import ExportNotes
from ktray.export.scoring import is_scored_in_parts, score_histories, score_in_parts
from ktray.export.torchscript import Export, ParitySample, build_export, gist
from ktray.models.registry import BASELINE, MODELS
from ktray.results.ensemble import predictions_by_repeat
from ktray.results.monotonicity import around_right_answers, right_answer_lowers
from ktray.results.scores import mean_logit
from ktray.runs.leaderboard import Status
from ktray.runs.record import RunRecord
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset, Repeat
from ktray.training.lookahead import looks_ahead

UNSCORED = "Unscored: it was trained on all students, so none was left to validate or test it on."


@dataclass(frozen=True)
class Outcome:
    status: Status
    warnings: tuple[str, ...] = ()
    export: bytes | None = None
    test: np.ndarray | None = None
    microseconds: float = math.nan  # a response
    step: float = math.nan  # milliseconds
    around_right_answers: np.ndarray | None = None
    single_fits: Mapping[Repeat, np.ndarray] = field(default_factory=dict)  # as `test`

    @property
    def right_answer_lowers(self) -> float:
        if self.around_right_answers is None:
            return math.nan
        return right_answer_lowers(self.around_right_answers)


@dataclass(frozen=True)
class Evaluator:
    """It runs all of a model's own code. It touches no file, so it hides no storage error."""

    record: RunRecord
    data: EncodedDataset
    # Each fit's test predictions, which the ensemble needs again.
    _tests: dict[tuple[str, int, int], np.ndarray] = field(default_factory=dict, init=False)

    def notes(self, name: str) -> dict[str, Any]:
        """Return what the model's export says of itself."""
        return self._shared_notes.model_copy(update={"model": name}).model_dump()

    def evaluate_all(self, models: Mapping[str, SavedModel]) -> dict[str, Outcome]:
        """Evaluate single models, side by side where that is safe and pays."""
        fits = [fit for model in models.values() for fit in model.fits]
        has_user_code = any(fit.config.model not in MODELS for fit in fits)
        needs_exact_steps = self.record.settings.max_latency is not None
        test_responses = int(self.data.scored(TEST).lengths.sum())
        if has_user_code or needs_exact_steps or is_scored_in_parts(test_responses):
            return {name: self.evaluate(name, model) for name, model in models.items()}
        jobs = [delayed(self.evaluate)(name, model) for name, model in models.items()]
        return dict(zip(models, Parallel(require="sharedmem")(jobs), strict=True))

    def evaluate(
        self, name: str, model: SavedModel, members: Mapping[str, Outcome] | None = None
    ) -> Outcome:
        """Export and test a model. An ensemble takes its test from its `members`."""
        data = self.data
        samples = [
            ParitySample.of(data, VALID if fit.is_final else fit.fold, fit.predictions)
            for fit in model.fits
        ]
        export = None
        seen = None  # what a user's model sees too early, if anything
        try:
            user_fits = (fit for fit in model.fits if fit.config.model not in MODELS)
            leaks = (looks_ahead(fit.build(), data.training.histories) for fit in user_fits)
            if seen := next(filter(None, leaks), None):
                leak = f"Its predictions change with {seen}, so its scores are void."
                export = Export(Exported(model.fits, model.shares).eval(), None, (leak,))
            else:
                export = build_export(model, samples, self.notes(name))
            status: Status = "leaks" if seen else "ok" if export.content else "no export"
            outcome = Outcome(status, export.warnings, export.content)
            if export.content:
                step = step_milliseconds(export.module, data.training.histories)
                outcome = replace(outcome, step=step)
            if self.record.unscored:
                status = "unscored" if status == "ok" else status
                return replace(outcome, status=status, warnings=(UNSCORED, *export.warnings))
            if members:
                return self._mixed(model, outcome, members)
            return self._tested(model, export, outcome)
        except Exception as error:  # The code may be the user's, and the other models must not pay.
            if name == BASELINE:
                raise
            problem = "It has no test score and no export, as it failed on held-out students"
            warnings = (*(export.warnings if export else ()), f"{problem}: {gist(error)}")
            return Outcome("leaks" if seen else "failed", warnings)

    @cached_property
    def _shared_notes(self) -> ExportNotes:
        """Hashing a large log takes seconds."""
        return ExportNotes.of("", self.record, self.data.dataset)

    def _tested(self, model: SavedModel, export: Export, outcome: Outcome) -> Outcome:
        histories = self.data.fold(TEST)
        scored = self.data.scored(TEST)
        test, seconds = score_in_parts(export.module, export.content, histories)
        test = test[scored.scored()]
        if not np.isfinite(test).all():
            raise ValueError("It predicted NaN.")
        microseconds = round(1e6 * seconds / histories.responses, 2)
        outcome = replace(outcome, test=test, microseconds=microseconds)
        if outcome.status == "leaks":
            return outcome
        around = around_right_answers(export.module, self.data.histories, scored)
        return replace(outcome, around_right_answers=around, single_fits=self._single_fits(model))

    def _mixed(
        self, ensemble: SavedModel, outcome: Outcome, members: Mapping[str, Outcome]
    ) -> Outcome:
        outcomes: list[Any] = [members[name] for name in ensemble.members]
        shares = [share for _, share in ensemble.members.values()]
        return replace(
            outcome,
            test=mean_logit([member.test for member in outcomes], shares),
            microseconds=round(sum(member.microseconds for member in outcomes), 2),
            around_right_answers=mean_logit([m.around_right_answers for m in outcomes], shares),
            single_fits=self._single_fits(ensemble),
        )

    def _single_fits(self, model: SavedModel) -> dict[Repeat, np.ndarray]:
        """The test predictions of each fold and seed, if it has several."""
        if any(len(fits) == 1 for fits, _ in model.members.values()):
            return {}
        histories = self.data.fold(TEST)
        scored = self.data.scored(TEST).scored()
        fits = []
        for fit in model.fits:
            if (key := (fit.config.name, fit.fold, fit.seed)) not in self._tests:
                self._tests[key] = score_histories(Exported([fit], [1]).eval(), histories)[scored]
            fits.append(replace(fit, predictions=self._tests[key]))
        return predictions_by_repeat(replace(model, fits=fits))
