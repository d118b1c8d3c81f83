"""*Publish* a run: turn its trained models into its results, in three steps.

1. `evaluation.py` exports each model and scores the test students with the export.
2. `leaderboard.py` builds the result tables from those evaluations, and touches no storage.
3. `commit.py` writes everything to the run folder, replacing the old results in one step.

A model's *winner* is its best trial, and its *runners-up* are the next two, which only the ensemble
can use. A *final fit* retrains a trial on the training and validation data together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ktray.data.split import FINAL_FOLD
from ktray.explain.parameters.tables import model_tables
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.commit import commit_results
from ktray.results.ensemble import Validation, runners_up_help
from ktray.results.evaluation import Evaluator, ModelEvaluation, sound_models
from ktray.results.leaderboard import RunFacts, build_leaderboard, build_standings
from ktray.runs.folder import RunFolder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.trials import Trial
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.training.fitted import Fitted
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig

# For each model, its second and third best trials, by names such as "sakt#7".
RunnersUp = Mapping[str, Mapping[str, SavedModel]]


@dataclass(frozen=True)
class Publisher:
    """The only writer of a run's results, for a search and for a refit."""

    folder: RunFolder
    record: RunRecord  # what run.json is to hold once the results are in service
    data: EncodedDataset
    trials: Sequence[Trial] = ()
    warnings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by model

    def publish(
        self, models: Mapping[str, SavedModel], runners_up: RunnersUp | None = None
    ) -> None:
        """Export and test the models and their ensemble, and replace the run's results."""
        evaluations = self._evaluate(models, runners_up or {})
        evaluations = {name: self._with_tables(name, evaluations[name]) for name in evaluations}
        leaderboard = build_leaderboard(evaluations, self._facts)
        commit_results(self.folder, self.record, self.data, evaluations, leaderboard)

    def write_standings(self, models: Mapping[str, SavedModel]) -> None:
        """Write a leaderboard of validation scores alone, unless the run has results already.

        This is quick, so a run that is killed before it can publish still shows a ranking.
        """
        if not self.folder.saved_models():
            self.folder.write_table("leaderboard", build_standings(models, self._facts))

    @property
    def _facts(self) -> RunFacts:
        return RunFacts(self.record, self.data, self.trials, self.warnings)

    def _evaluate(
        self, models: Mapping[str, SavedModel], runners_up: RunnersUp
    ) -> dict[str, ModelEvaluation]:
        """Evaluate each model, and then the ensemble if there is to be one."""
        evaluator = Evaluator(self.record, self.data)
        evaluations = evaluator.evaluate_all(models)
        if self.record.refit_of:  # A refit chooses nothing, and so no ensemble either.
            return evaluations
        winners = {name: models[name] for name in sound_models(evaluations)}
        ensemble = evaluator.evaluate_ensemble(
            {name: evaluations[name] for name in winners},
            self._admitted_runners_up(winners, runners_up),
            # A resumed run may have published an ensemble before. A service may be loading that
            # file, so the new results must have one too.
            is_required=ENSEMBLE in self.folder.saved_models(),
        )
        if ensemble is not None:
            evaluations[ENSEMBLE] = ensemble
        return evaluations

    def _with_tables(self, name: str, evaluation: ModelEvaluation) -> ModelEvaluation:
        """Add the model's tables of items and skills. They need the log, which no run stores."""
        if name == ENSEMBLE or evaluation.status in ("failed", "leaks"):
            return evaluation
        tables, warnings = model_tables(evaluation.model, self.data)
        return replace(evaluation, tables=tables, warnings=(*evaluation.warnings, *warnings))

    def _admitted_runners_up(
        self, winners: Mapping[str, SavedModel], runners_up: RunnersUp
    ) -> dict[str, SavedModel]:
        """Return the runners-up that the ensemble may choose from, by names such as "sakt#7".

        These are either all the runners-up of the models in `winners`, or none.
        """
        settings = self.record.settings
        # Each member makes the ensemble slower, so under a limit only the winners are candidates.
        if settings.max_latency is not None:
            return {}
        candidates: dict[str, SavedModel] = {}
        for name in winners:
            candidates.update(runners_up.get(name, {}))
        # A search gives a runner-up a final fit only if it has already judged it good enough for
        # the ensemble. Without that, the runners-up must be shown to help on validation.
        if all(model.has_final_fit for model in candidates.values()):
            return candidates
        validation = Validation.of({**winners, **candidates}, self.data)
        return candidates if runners_up_help(validation, winners, settings.objective) else {}


def fit_baseline(data: EncodedDataset, settings: SearchSettings) -> SavedModel:
    """Fit the `mean` baseline on the same data as the models that it is compared with."""

    def fit(fold: int) -> Fitted:
        plan = FitPlan(config=ModelConfig.of(BASELINE, {}), fold=fold, seed=settings.seed)
        return train(plan, data.training).fitted()

    fits = [fit(fold) for fold in range(settings.folds)]
    baseline = SavedModel.of([(fits, 1)], data.vocabulary)  # one member, with all the weight
    if settings.final_fit:
        return baseline.with_final_fits([fit(FINAL_FOLD)])
    return baseline
