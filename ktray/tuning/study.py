"""One model's Optuna study: it proposes hyperparameters, and records what has been trained.

The sampler is TPE: together with the pruner, it beat random search by about .0016 in validation AUC
for the same training time, on nine of ten seeds.

The journal is the file that stores the studies. A grid is a space so small that each of its
combinations is tried once, in order.

Trials are Optuna's trials. The best of them are trained again: on other folds and seeds
(confirmations), and on the training and validation data together (final fits). These training runs
are called later fits here, and are kept in the study's user attributes:

    "[3, 1, 0]": 0.81           trial 3's validation score on fold 1 with seed 0; null if it failed
    "epochs [3, 1, 0]": 12      that fit's best epoch
    "skipped [3, 2, 0]": true   a fit for which the time limit left no room
"""

import bisect
import json
import math
import random
import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from ktray.runs.settings import DEFAULT_TRIALS, SearchSettings
from ktray.runs.trials import Trial, supports_importance
from ktray.training.curves import Epoch
from ktray.tuning.fit_plans import FitId
from ktray.tuning.journal import (
    OPTUNA_STATES,
    TRIAL_ATTRIBUTE,
    Journal,
    finished_trials_of,
    trial_to_attribute,
)
from ktray.tuning.space.portfolio import starting_hyperparameters
from ktray.tuning.space.spaces import Range, Space

_STARTUP_TRIALS = 6  # the defaults, the starting settings and random ones, before TPE takes over
_MOST_DUPLICATE_PROPOSALS = 8  # in a row from TPE, before an untried combination is drawn
_IMPORTANCE_QUANTILE = 0.25  # PED-ANOVA compares this share of the best trials with the rest.

# The names of the study's user attributes. Those of later fits are a prefix and the fit.
_SCORE_PREFIX = ""
_BEST_EPOCH_PREFIX = "epochs "
_SKIPPED_PREFIX = "skipped "
_SECONDS_SPENT = "seconds_spent"


def is_grid(space: Space, settings: SearchSettings) -> bool:
    """Tell whether the space is small enough for each of its combinations to be tried once."""
    return space.size <= (settings.trials or DEFAULT_TRIALS)


def planned_trials(space: Space, settings: SearchSettings, trials_done: int) -> int | None:
    """Return how many trials a model is to have in all, or None if that is left open."""
    if is_grid(space, settings):
        # A run from an older release may have more trials, as it tried some combinations twice.
        return max(int(space.size), trials_done)
    return settings.trials


class Study:
    """Wraps Optuna's ask and tell. Each change is committed to the journal, for others to save."""

    def __init__(self, journal: Journal, space: Space, settings: SearchSettings) -> None:
        self.space = space
        # the hyperparameters of the first few trials
        self.opening_hyperparameters = starting_hyperparameters(space)
        self.is_grid = is_grid(space, settings)
        self._journal = journal
        self._seed = settings.seed
        self._objective = settings.objective
        is_higher_better = self._objective.direction > 0
        self._direction = StudyDirection.MAXIMIZE if is_higher_better else StudyDirection.MINIMIZE
        self._distributions = {
            name: _distribution(searched) for name, searched in space.ranges.items()
        }
        self._storage = optuna.storages.JournalStorage(journal)
        self._study = optuna.create_study(
            storage=self._storage,
            study_name=space.name,
            direction=self._direction,
            load_if_exists=True,
        )

        # The rest is empty, unless the run is resumed.
        stored = self._study.get_trials(deepcopy=False)
        self.trials = finished_trials_of(self._study)  # by number
        self._asked_combinations = {self._combination_key(trial.params) for trial in stored}
        self._unfinished_numbers = [
            trial.number for trial in stored if trial.state == TrialState.RUNNING
        ]
        self.later_scores: dict[FitId, float] = {  # on validation; NaN for a failed fit
            fit: math.nan if score is None else score
            for fit, score in self._read_fit_attributes(_SCORE_PREFIX).items()
        }
        self.later_best_epochs: dict[FitId, int] = self._read_fit_attributes(_BEST_EPOCH_PREFIX)
        self.skipped_fits = set(self._read_fit_attributes(_SKIPPED_PREFIX))
        self.seconds_spent: float | None = self._study.user_attrs.get(_SECONDS_SPENT)

    @property
    def combinations_left(self) -> float:
        """How many more trials `ask` can give. It is infinite for most spaces."""
        if self.space.size == math.inf:
            return math.inf
        # Trials that were unfinished when the run was interrupted are handed out again.
        return self.space.size - len(self._asked_combinations) + len(self._unfinished_numbers)

    def resumed_trial_numbers(self) -> range:
        """Return the numbers of the trials begun before this resume. Call it before `ask`."""
        return range(len(self.trials) + len(self._unfinished_numbers))

    def ask(self) -> tuple[int, dict[str, Any]]:
        """Return the next trial's number and hyperparameters.

        In a resumed run, the trials that were interrupted come first.
        """
        stored = self._study.get_trials(deepcopy=False)
        if self._unfinished_numbers:
            number = self._unfinished_numbers.pop(0)
            return number, self.space.values(stored[number].params)

        # Seeded by the trial's number, so that a resumed search goes on as an unbroken one would.
        seed = zlib.crc32(f"{self._seed} {self.space.name} {len(stored)}".encode())
        with warnings.catch_warnings(action="ignore"):  # Optuna calls these options experimental.
            self._study.sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=_STARTUP_TRIALS, multivariate=True, constant_liar=True
            )
            preset = self._preset_hyperparameters(stored, seed)
            if preset is not None:
                self._study.enqueue_trial(preset)
            trial = self._study.ask(self._distributions)
        self._asked_combinations.add(self._combination_key(trial.params))
        self._journal.commit()
        return trial.number, self.space.values(trial.params)

    def tell(self, trial: Trial) -> None:
        """Record a trial that has completed, been pruned or failed."""
        storage = self._storage
        study_id = storage.get_study_id_from_name(trial.model)
        trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
        storage.set_trial_user_attr(trial_id, TRIAL_ATTRIBUTE, trial_to_attribute(trial))
        best_score = self._objective.best(trial.curve)
        if trial.state != "failed":  # TPE ranks pruned trials by their last intermediate value.
            storage.set_trial_intermediate_value(trial_id, len(trial.curve), best_score)
        value = best_score if trial.state == "complete" else None
        self._study.tell(trial.number, value, OPTUNA_STATES[trial.state])
        self._journal.commit()
        bisect.insort(self.trials, trial, key=lambda finished: finished.number)

    def tell_later_fit(self, fit: FitId, curve: Sequence[Epoch]) -> None:
        """Record a confirmation or a final fit. An empty curve means that it has failed."""
        score = self._objective.best(curve)
        self.later_scores[fit] = score
        if curve:
            best_epoch = self._objective.best_epoch(curve).epoch
            self.later_best_epochs[fit] = best_epoch
            self._set_fit_attribute(_BEST_EPOCH_PREFIX, fit, best_epoch)
        self._set_fit_attribute(_SCORE_PREFIX, fit, None if math.isnan(score) else score)
        self._journal.commit()

    def tell_skipped(self, fit: FitId) -> None:
        """Record that the time limit left no room for a confirmation or a final fit."""
        if fit not in self.skipped_fits:
            self.skipped_fits.add(fit)
            self._set_fit_attribute(_SKIPPED_PREFIX, fit, True)
            self._journal.commit()

    def tell_seconds_spent(self, seconds: float) -> None:
        """Record how long the whole run has searched, over the first command and all resumes."""
        self.seconds_spent = seconds
        self._study.set_user_attr(_SECONDS_SPENT, seconds)
        self._journal.commit()

    def importance(self) -> dict[str, float]:
        """Return each hyperparameter's importance by PED-ANOVA, or nothing if trials are too few.

        Optuna would ignore pruned trials, so they go into a scratch study as complete ones, with
        the score that they had reached.
        """
        complete_trials = sum(trial.state == "complete" for trial in self.trials)
        if not supports_importance(complete_trials, len(self._distributions)):
            return {}
        scratch = optuna.create_study(direction=self._direction)
        for trial in self.trials:
            if trial.state == "failed":
                continue
            as_complete = optuna.trial.create_trial(
                params={name: trial.config[name] for name in self._distributions},
                distributions=self._distributions,
                value=self._objective.best(trial.curve),
            )
            scratch.add_trial(as_complete)
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(
                target_quantile=_IMPORTANCE_QUANTILE
            )
            return optuna.importance.get_param_importances(scratch, evaluator=evaluator)

    def _preset_hyperparameters(
        self, stored: list[FrozenTrial], seed: int
    ) -> dict[str, Any] | None:
        """Choose the next trial's hyperparameters, or return None to leave them to TPE."""
        number = len(stored)
        if self.is_grid and number > 0:  # Trial 0 has the defaults, in a grid too.
            return self._next_untried_combination(start=0)
        if number < len(self.opening_hyperparameters):
            return self.opening_hyperparameters[number]
        if self.space.size < math.inf:  # Left alone, TPE could propose a combination twice.
            return self._sample_untried_combination(stored, seed)
        return None

    def _sample_untried_combination(self, stored: list[FrozenTrial], seed: int) -> dict[str, Any]:
        """Return an untried combination: TPE's, or a random one if TPE keeps repeating itself.

        TPE is asked in a copy of the study, where a rejected proposal leaves no trial behind.
        """
        scratch = optuna.create_study(direction=self._direction, sampler=self._study.sampler)
        scratch.add_trials(stored)
        for _ in range(_MOST_DUPLICATE_PROPOSALS):
            proposal = scratch.ask(self._distributions).params
            if self._is_untried(proposal):
                return proposal
        start = random.Random(seed).randrange(int(self.space.size))
        return self._next_untried_combination(start)

    def _next_untried_combination(self, start: int) -> dict[str, Any]:
        """Return the first untried combination from number `start` on, wrapping round to 0."""
        size = int(self.space.size)
        combinations = (self.space.combination((start + step) % size) for step in range(size))
        return next(combination for combination in combinations if self._is_untried(combination))

    def _is_untried(self, hyperparameters: dict[str, Any]) -> bool:
        return self._combination_key(hyperparameters) not in self._asked_combinations

    def _combination_key(self, hyperparameters: dict[str, Any]) -> str:
        """Return text that is equal for equal values of the searched hyperparameters."""
        return repr([hyperparameters.get(name) for name in self.space.ranges])

    def _read_fit_attributes(self, prefix: str) -> dict[FitId, Any]:
        """Read, by fit, the user attributes that `_set_fit_attribute` wrote with this prefix."""
        values = {}
        for name, value in self._study.user_attrs.items():
            if name.startswith(prefix + "["):
                fit = FitId(*json.loads(name.removeprefix(prefix)))
                values[fit] = value
        return values

    def _set_fit_attribute(self, prefix: str, fit: FitId, value: Any) -> None:
        self._study.set_user_attr(prefix + json.dumps(fit), value)


def _distribution(searched: Range) -> BaseDistribution:
    """Translate a range of ktray's search space into Optuna's distribution."""
    if searched.choices:
        return CategoricalDistribution(searched.choices)
    if type(searched.low) is int:
        return IntDistribution(searched.low, searched.high, log=searched.log)
    return FloatDistribution(searched.low, searched.high, log=searched.log)
