"""One model's Optuna study, which is the record of its search."""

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

from ktray.runs.settings import USUAL_TRIALS, SearchSettings
from ktray.runs.trials import Trial, supports_importance
from ktray.training.curves import Epoch
from ktray.tuning.journal import STATES, Journal, as_attributes, as_trial
from ktray.tuning.space.portfolio import first_settings
from ktray.tuning.space.spaces import Range, Space

_OPENING_TRIALS = 6  # the first settings and then random ones, before TPE has enough to go on
_PROPOSALS = 8  # that TPE may make in a row of combinations which have been tried

FitId = tuple[int, int, int]  # trial, fold and seed


class Study:
    """Each change is marked in the journal, for its owner to save."""

    def __init__(self, journal: Journal, space: Space, settings: SearchSettings) -> None:
        self.space = space
        self.first = first_settings(space)
        self.is_grid = space.size <= (settings.trials or USUAL_TRIALS)
        self._journal = journal
        self._seed = settings.seed
        self._objective = settings.objective
        self._direction = (
            StudyDirection.MAXIMIZE if self._objective.direction > 0 else StudyDirection.MINIMIZE
        )
        self._storage = optuna.storages.JournalStorage(journal)
        self._study = optuna.create_study(
            storage=self._storage,
            study_name=space.name,
            direction=self._direction,
            load_if_exists=True,
        )
        self._distributions = {name: _distribution(r) for name, r in space.ranges.items()}
        stored = self._study.get_trials(deepcopy=False)
        self.trials = [as_trial(space.name, t) for t in stored if t.state.is_finished()]
        self._asked = {self._identity(trial.params) for trial in stored}
        self._unfinished = [t.number for t in stored if t.state == TrialState.RUNNING]
        # Of the fits that follow a trial: the validation score, or NaN if it failed; the best
        # epoch; and those for which a time limit left no room.
        self.scores = {
            fit: math.nan if score is None else score for fit, score in self._read("").items()
        }
        self.epochs: dict[FitId, int] = self._read("epochs ")
        self.skipped = set(self._read("skipped "))
        self.seconds_spent: float | None = self._study.user_attrs.get("seconds_spent")

    @property
    def combinations_left(self) -> float:
        """Count the combinations that `ask` can still give. Most spaces have no end of them."""
        if self.space.size == math.inf:
            return math.inf
        return self.space.size - len(self._asked) + len(self._unfinished)

    def recorded(self) -> range:
        """The numbers of the trials that have been asked for."""
        return range(len(self.trials) + len(self._unfinished))

    def ask(self) -> tuple[int, dict[str, Any]]:
        """A trial's number and settings: first those that an earlier driver left unfinished."""
        stored = self._study.get_trials(deepcopy=False)
        if self._unfinished:
            number = self._unfinished.pop(0)
            return number, self.space.values(stored[number].params)
        # Seeded by the trial's number, so that a resumed search goes on as an unbroken one would.
        seed = zlib.crc32(f"{self._seed} {self.space.name} {len(stored)}".encode())
        with warnings.catch_warnings(action="ignore"):  # Optuna calls these options experimental.
            self._study.sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=_OPENING_TRIALS, multivariate=True, constant_liar=True
            )
            if self.is_grid and stored:
                self._study.enqueue_trial(self._first_untried(start=0))
            elif len(stored) < len(self.first):
                self._study.enqueue_trial(self.first[len(stored)])
            elif self.space.size < math.inf:
                self._study.enqueue_trial(self._propose_untried(stored, seed))
            asked = self._study.ask(self._distributions)
        self._asked.add(self._identity(asked.params))
        self._journal.mark()
        return asked.number, self.space.values(asked.params)

    def tell(self, trial: Trial) -> None:
        storage, study = self._storage, self._storage.get_study_id_from_name(trial.model)
        own = storage.get_trial_id_from_study_id_trial_number(study, trial.number)
        storage.set_trial_user_attr(own, "ktray", as_attributes(trial))
        best = self._objective.best(trial.curve)
        if trial.state != "failed":  # TPE ranks pruned trials by their last intermediate value.
            storage.set_trial_intermediate_value(own, len(trial.curve), best)
        value = best if trial.state == "complete" else None
        self._study.tell(trial.number, value, STATES[trial.state])
        self._journal.mark()
        bisect.insort(self.trials, trial, key=lambda t: t.number)

    def tell_repeat(self, fit: FitId, curve: Sequence[Epoch]) -> None:
        """Record a confirmation or a final fit. One that has failed has no curve."""
        self.scores[fit] = self._objective.best(curve)
        if curve:
            self.epochs[fit] = self._objective.best_epoch(curve).epoch
            self._study.set_user_attr(f"epochs {json.dumps(fit)}", self.epochs[fit])
        self._write(json.dumps(fit), None if math.isnan(self.scores[fit]) else self.scores[fit])

    def tell_skipped(self, fit: FitId) -> None:
        if fit not in self.skipped:
            self.skipped.add(fit)
            self._write(f"skipped {json.dumps(fit)}", True)

    def tell_seconds_spent(self, seconds: float) -> None:
        """Record how long the whole run has searched, over all of its commands."""
        self.seconds_spent = seconds
        self._write("seconds_spent", seconds)

    def importance(self) -> dict[str, float]:
        """Return PED-ANOVA's shares, in which a pruned trial counts with the score it reached."""
        complete = sum(trial.state == "complete" for trial in self.trials)
        if not supports_importance(complete, len(self._distributions)):
            return {}
        scored = [trial for trial in self.trials if trial.state != "failed"]
        study = optuna.create_study(direction=self._direction)
        study.add_trials(
            optuna.trial.create_trial(
                params={name: trial.config[name] for name in self._distributions},
                distributions=self._distributions,
                value=self._objective.best(trial.curve),
            )
            for trial in scored
        )
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def _propose_untried(self, stored: list[FrozenTrial], seed: int) -> dict[str, Any]:
        """Ask TPE in a copy of the study, where a proposal that is turned down leaves no trace."""
        scratch = optuna.create_study(direction=self._direction, sampler=self._study.sampler)
        scratch.add_trials(stored)
        for _ in range(_PROPOSALS):
            proposal = scratch.ask(self._distributions).params
            if self._identity(proposal) not in self._asked:
                return proposal
        return self._first_untried(start=random.Random(seed).randrange(int(self.space.size)))

    def _first_untried(self, start: int) -> dict[str, Any]:
        size = int(self.space.size)
        combinations = (self.space.combination((start + step) % size) for step in range(size))
        return next(c for c in combinations if self._identity(c) not in self._asked)

    def _identity(self, hyperparameters: dict[str, Any]) -> str:
        return repr([hyperparameters.get(name) for name in self.space.ranges])

    def _read(self, prefix: str) -> dict[FitId, Any]:
        """Read the study's attributes whose names are the prefix and a fit."""
        return {
            tuple(json.loads(name.removeprefix(prefix))): value
            for name, value in self._study.user_attrs.items()
            if name.startswith(prefix + "[")
        }

    def _write(self, name: str, value: Any) -> None:
        self._study.set_user_attr(name, value)
        self._journal.mark()


def _distribution(searched: Range) -> BaseDistribution:
    if searched.choices:
        return CategoricalDistribution(searched.choices)
    kind = IntDistribution if type(searched.low) is int else FloatDistribution
    return kind(searched.low, searched.high, log=searched.log)
