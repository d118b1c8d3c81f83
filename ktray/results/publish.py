"""From each model's chosen fits to its export, its predictions and the leaderboard."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, takewhile
from typing import Any

import numpy as np
import pandas as pd

from ktray.data.split import FINAL_FOLD, TEST
from ktray.data.tables import write_table
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.default_model import choose_default
from ktray.results.ensemble import (
    Validation,
    ensemble_of,
    runners_up_help,
    validation_of,
)
from ktray.results.evaluation import Evaluator, Outcome
from ktray.results.feature_ablation import measure_worth
from ktray.results.first_attempts import first_attempt_auc
from ktray.results.ranking import best_single, is_void, ranked
from ktray.results.recommendation import recommended_rows
from ktray.results.scores import score_models, spread_of_fits, validation_scores
from ktray.results.slices import hard_slices, retries_in_test, score_slices
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import COLUMNS, join_warnings, marked, split_warnings
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.staging import commit, new_stage
from ktray.runs.trials import Trial, curves_table
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.training.fitted import Fitted
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.metrics import auc
from ktray.training.settings import ModelConfig


@dataclass(frozen=True)
class Publisher:
    """The one writer of a run's results, for a search and a refit alike."""

    folder: RunFolder
    record: RunRecord  # as it is to read once they are in service
    data: EncodedDataset
    trials: Sequence[Trial] = ()
    warnings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by model

    def write_standings(self, models: Mapping[str, SavedModel]) -> None:
        """A leaderboard from validation alone, for a run that has no results to lose."""
        if not self.folder.saved_models():
            untested = dict.fromkeys(models, Outcome("untested"))
            self.folder.write_table("leaderboard", self._ranked(models, untested))

    def publish(
        self,
        models: Mapping[str, SavedModel],
        runners_up: Mapping[str, Mapping[str, SavedModel]] | None = None,
    ) -> None:
        """Export and test the models and their ensemble, and replace the earlier results."""
        stage, models = new_stage(self.folder), dict(models)
        done = self._evaluator.evaluate_all(models)
        sound = {n: m for n, m in models.items() if n != BASELINE and done[n].status == "ok"}
        others = {n: m for model in sound for n, m in (runners_up or {}).get(model, {}).items()}
        if found := self._ensemble(sound, others, done):
            models[ENSEMBLE], members = found
            done[ENSEMBLE] = self._evaluator.evaluate(ENSEMBLE, models[ENSEMBLE], members)
        for name, model in models.items():
            self._stage(stage, name, model, done[name])
        table = self._ranked(models, done, [*sound])
        default, warning = choose_default(table, models, self.data, self.record.settings)
        table["default"] = table["model"] == default
        curves = curves_table(self.trials)
        table["recommended"] = recommended_rows(table, stage, curves, self.record.settings)
        if warning:
            own = table.loc[table["default"], "warnings"].item()
            table.loc[table["default"], "warnings"] = join_warnings([*split_warnings(own), warning])
        if tests := {n: test for n in table["model"] if (test := done[n].test) is not None}:
            responses = stage.read_predictions(next(iter(tests)), "test")
            void = set(table["model"][is_void(table)])
            reference = best_single(table[table["model"].isin([*tests])])["model"]
            scores = score_models(responses, tests, reference, void)
            stage.write_table("comparisons", scores.comparisons)
            honest = {name: test for name, test in tests.items() if name not in void}
            stage.write_table("slices", self._slices(responses, honest))
            own = scores.table.astype({"test_responses": "Int64"})
            table = table.drop(columns=own.columns).join(own, on="model")
            table["test_auc_first_attempts"] = table["model"].map(self._first_attempt_aucs(tests))
        stage.write_table("leaderboard", table[list(COLUMNS)])
        best_first = (models[name].validated.fits[0] for name in table["model"] if name in sound)
        worth = next(filter(None, (measure_worth(fit, self.data) for fit in best_first)), None)
        commit(self.folder, self.record.changed(feature_worth=worth))

    def _ensemble(
        self,
        winners: Mapping[str, SavedModel],
        others: Mapping[str, SavedModel],
        done: Mapping[str, Outcome],
    ) -> tuple[SavedModel, Mapping[str, Outcome]] | None:
        """With the outcomes of its members. Under --max-latency, each step goes to a winner."""
        data, settings, everyone = self.data, self.record.settings, {**winners, **others}
        steps = {name: done[name].step for name in winners}
        # Runners-up that have a final fit were given it for the ensemble. Others must prove useful.
        is_open = bool(others) and not settings.max_latency
        if is_open and not all(model.has_final_fit for model in others.values()):
            is_open = runners_up_help(Validation.of(everyone, data), winners, settings.objective)
        if is_open:
            ensemble = ensemble_of(everyone, data, settings, steps)
            chosen = {name: others[name] for name in ensemble.members if name in others}
            theirs = self._evaluator.evaluate_all(chosen)
            if theirs and all(outcome.status == "ok" for outcome in theirs.values()):
                return ensemble, {**done, **theirs}
        is_in_service = ENSEMBLE in self.folder.saved_models()  # A service may be loading it.
        if len(winners) > 1 or (winners and is_in_service):
            return ensemble_of(winners, data, settings, steps), done
        return None

    def _first_attempt_aucs(self, tests: Mapping[str, np.ndarray]) -> dict[str, float]:
        correct = self.data.answers(TEST)
        retries = retries_in_test(self.data)
        return {name: first_attempt_auc(correct, test, retries) for name, test in tests.items()}

    def _slices(self, responses: pd.DataFrame, tests: Mapping[str, np.ndarray]) -> pd.DataFrame:
        groups = self.data.dataset.groups
        if groups is not None:
            groups = groups.iloc[self.data.scored(TEST).scored_rows()]
        return score_slices(responses, tests, hard_slices(self.data), groups)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.record, self.data)

    def _stage(self, stage: RunFolder, name: str, model: SavedModel, outcome: Outcome) -> None:
        model.write(stage.weights(name), None if outcome.export else self._evaluator.notes(name))
        if outcome.export is not None:
            stage.export(name).write_bytes(outcome.export)
        if not self.record.unscored:
            test = {} if outcome.test is None else {(TEST, self.record.settings.seed): outcome.test}
            write_table(self.data.table(validation_of(model) | test), stage.predictions(name))
        if outcome.single_fits:
            columns = {_fit_name(*repeat): test for repeat, test in outcome.single_fits.items()}
            write_table(pd.DataFrame(columns), stage.single_fits(name))

    def _ranked(
        self,
        models: Mapping[str, SavedModel],
        outcomes: Mapping[str, Outcome],
        candidates: Sequence[str] = (),
    ) -> pd.DataFrame:
        validations = self._validations(models)
        rows = [
            validations[n] | self._row(n, m, outcomes[n], candidates) for n, m in models.items()
        ]
        table = marked(pd.DataFrame(rows).reindex(columns=COLUMNS), self.record)
        return ranked(table, self.record.settings.objective)

    def _row(
        self, name: str, model: SavedModel, outcome: Outcome, candidates: Sequence[str]
    ) -> dict[str, Any]:
        """The columns that concern it alone. An ensemble counts its `candidates`' trials."""
        config = {} if name == BASELINE else model.fits[0].config.values
        if name == ENSEMBLE:
            shares = ((member, share) for member, (_, share) in model.members.items())
            config = {"members": dict(sorted(shares, key=lambda pair: -pair[1]))}
        trials = [t for t in self.trials if t.model in (candidates if name == ENSEMBLE else [name])]
        defaults = (
            t.scores(self.record.settings.objective)[0]
            for t in trials
            if t.number == 0 and t.model == name
        )
        own = self.warnings.get(name, ())
        tested = [auc(self.data.answers(TEST), test) for test in outcome.single_fits.values()]
        one_fit = (fits[0] for fits, _ in model.members.values())
        return spread_of_fits("fold_test_auc", tested) | {
            "model": name,
            "default_valid_auc": next(defaults, math.nan),
            "fits": len(model.fits),
            "trials": len(trials),
            "search_seconds": round(sum(trial.seconds for trial in trials), 1),
            "parameters": sum(w.numel() for fit in one_fit for w in fit.weights.values()),
            "predict_microseconds": outcome.microseconds,
            "options": ", ".join(key for key, value in config.items() if value is True),
            "config": json.dumps(config),
            "export": f"models/{name}.pt" if outcome.export else "",
            "warnings": join_warnings([*self.record.warnings, *own, *outcome.warnings]),
            "status": outcome.status,
            "right_answer_lowers": outcome.right_answer_lowers,
            "step_milliseconds": outcome.step,
            "default": False,
            "recommended": False,
            "final_fit": model.has_final_fit,
        }

    def _validations(self, models: Mapping[str, SavedModel]) -> dict[str, dict[str, Any]]:
        """All are ranked on the same folds, though one may lack some of its fits."""
        if self.record.unscored:
            return {name: {"scored": f"unscored-{self.record.data_hash}"} for name in models}
        validations = {name: validation_of(model) for name, model in models.items()}
        shared = set.intersection(*({fold for fold, _ in own} for own in validations.values()))
        answers = [self.data.answers(fold) for fold in takewhile(shared.__contains__, count())]
        return {
            name: validation_scores(answers, own)
            | spread_of_fits("cv_auc", [auc(self.data.answers(f), p) for (f, _), p in own.items()])
            | {"scored": self.data.scored_hash}
            for name, own in validations.items()
        }


def _fit_name(fold: int, seed: int) -> str:
    return f"final-seed{seed}" if fold == FINAL_FOLD else f"fold{fold}-seed{seed}"


def fit_baseline(data: EncodedDataset, settings: SearchSettings) -> SavedModel:
    """Fit `mean` on the same data as the models that it is compared with."""

    def fit(fold: int) -> Fitted:
        plan = FitPlan(config=ModelConfig.of(BASELINE, {}), fold=fold, seed=settings.seed)
        return train(plan, data.training).fitted()

    fits = [fit(fold) for fold in range(settings.folds)]
    baseline = SavedModel.of([(fits, 1)], data.vocabulary)
    return baseline.with_final_fits([fit(FINAL_FOLD)]) if settings.final_fit else baseline
