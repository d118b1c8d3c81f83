"""One model's Optuna study, which is the record of its search."""

import bisect
import dataclasses
import json
import math
import warnings
import zlib
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from ktray.runs.trials import State, Trial
from ktray.training.curves import Epoch
from ktray.tuning.journal import Journal
from ktray.tuning.spaces import Range, Space

_RANDOM_TRIALS = 6  # before TPE has enough to go on
_STATES: dict[State, TrialState] = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}

FitId = tuple[int, int, int]  # trial, fold and seed


class Study:
    """Each change is saved before the call returns."""

    def __init__(self, journal: Journal, space: Space, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self._journal, self._seed = space, journal, seed
        self._storage = optuna.storages.JournalStorage(journal)
        self._study = optuna.create_study(
            storage=self._storage, study_name=space.model, direction="maximize", load_if_exists=True
        )
        self._distributions = {name: _distribution(r) for name, r in space.ranges.items()}
        stored = self._study.get_trials(deepcopy=False)
        self.trials = [_trial(space.model, t) for t in stored if t.state.is_finished()]
        self._unfinished = [t.number for t in stored if t.state == TrialState.RUNNING]
        # The validation AUC of each fit that confirms a trial; NaN if it failed.
        self.repeats: dict[FitId, float] = {
            tuple(json.loads(fit)): math.nan if auc is None else auc
            for fit, auc in self._study.user_attrs.items()
            if fit.startswith("[")
        }

    def ask(self) -> tuple[int, dict[str, Any]]:
        """A trial's number and settings: first those that an earlier driver left unfinished."""
        stored = self._study.get_trials(deepcopy=False)
        if self._unfinished:
            number = self._unfinished.pop(0)
            return number, self.space.recipe(stored[number].params).config
        if not stored:
            self._study.enqueue_trial(self.space.defaults)
        # Seeded by the trial's number, so that a resumed search goes on as an unbroken one would.
        seed = zlib.crc32(f"{self._seed} {self.space.model} {len(stored)}".encode())
        with warnings.catch_warnings(action="ignore"):  # Optuna calls these options experimental.
            self._study.sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True
            )
            asked = self._study.ask(self._distributions)
        self._journal.save()
        return asked.number, self.space.recipe(asked.params).config

    def tell(self, trial: Trial) -> None:
        storage, study = self._storage, self._storage.get_study_id_from_name(trial.model)
        own = storage.get_trial_id_from_study_id_trial_number(study, trial.number)
        storage.set_trial_user_attr(own, "ktray", _attributes(trial))
        if trial.state != "failed":  # TPE ranks pruned trials by their last intermediate value.
            storage.set_trial_intermediate_value(own, len(trial.curve), trial.valid_auc)
        value = trial.valid_auc if trial.state == "complete" else None
        self._study.tell(trial.number, value, _STATES[trial.state])
        self._journal.save()
        bisect.insort(self.trials, trial, key=lambda t: t.number)

    def tell_repeat(self, fit: FitId, auc: float) -> None:
        self._study.set_user_attr(json.dumps(fit), None if math.isnan(auc) else auc)
        self._journal.save()
        self.repeats[fit] = auc

    def importance(self) -> dict[str, float]:
        """PED-ANOVA's shares, in which a pruned trial counts with the score that it reached."""
        scored = [trial for trial in self.trials if trial.state != "failed"]
        if len(scored) < 4 or not self._distributions:
            return {}
        study = optuna.create_study(direction="maximize")
        study.add_trials(
            optuna.trial.create_trial(
                params={name: trial.config[name] for name in self._distributions},
                distributions=self._distributions,
                value=trial.valid_auc,
            )
            for trial in scored
        )
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
            return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _distribution(searched: Range) -> BaseDistribution:
    if searched.choices:
        return CategoricalDistribution(searched.choices)
    kind = IntDistribution if type(searched.low) is int else FloatDistribution
    return kind(searched.low, searched.high, log=searched.log)


def _attributes(trial: Trial) -> dict[str, Any]:
    return {
        "config": dict(trial.config),
        "curve": [dataclasses.astuple(epoch) for epoch in trial.curve],
        "seconds": trial.seconds,
        "finished_at": trial.finished_at,
        "error": trial.error,
    }


def _trial(model: str, stored: FrozenTrial) -> Trial:
    attributes = dict(stored.user_attrs["ktray"])
    names = [field.name for field in dataclasses.fields(Epoch)]
    curve = [Epoch(**dict(zip(names, row, strict=True))) for row in attributes.pop("curve")]
    state = next(own for own, theirs in _STATES.items() if theirs == stored.state)
    return Trial(model=model, number=stored.number, state=state, curve=curve, **attributes)
