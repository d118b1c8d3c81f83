"""What a model brings to the leaderboard before the test is looked at."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.results.ensemble import choose_members, mean_logit
from ktray.results.predictions import Prepared, Repeat
from ktray.runs.trials import Trial
from ktray.runs.weights import ValidatedFit
from ktray.training.fit import Fit, FitPlan
from ktray.training.metrics import auc
from ktray.training.settings import Recipe


@dataclass(frozen=True, kw_only=True)
class Entry:
    model: str
    config: Mapping[str, Any]
    fits: Sequence[ValidatedFit]
    shares: Sequence[float]  # of each fit in the export
    validation: Mapping[Repeat, np.ndarray]
    trials: Sequence[Trial] = ()
    warnings: Sequence[str] = ()

    def facts(self, data: Prepared) -> dict[str, Any]:
        """The leaderboard's columns that do not need the test."""
        scores = [auc(data.fold(fold).correct, p) for (fold, _), p in self.validation.items()]
        by_fit = [score for score in scores if not math.isnan(score)]  # A small fold may have none.
        first_fold = mean_logit([p for (fold, _), p in self.validation.items() if fold == 0])
        repeated = len(by_fit) > 1
        defaults = (t.valid_auc for t in self.trials if t.number == 0 and self.model != ENSEMBLE)
        return {
            "model": self.model,
            "valid_auc": auc(data.fold(0).correct, first_fold),
            "default_valid_auc": next(defaults, math.nan),
            "cv_auc_mean": np.mean(by_fit) if repeated else math.nan,
            "cv_auc_sd": np.std(by_fit, ddof=1) if repeated else math.nan,
            "fits": len(self.fits),
            "trials": len(self.trials),
            "search_seconds": round(sum(trial.seconds for trial in self.trials), 1),
            "parameters": sum(w.numel() for f in self.fits for w in f.fitted.weights.values()),
            "options": ", ".join(name for name, value in self.config.items() if value is True),
            "config": json.dumps(dict(self.config)),
            "scored": data.scored_hash,
        }


def entry_of(
    model: str,
    fits: Sequence[ValidatedFit],
    trials: Sequence[Trial] = (),
    warnings: Sequence[str] = (),
) -> Entry:
    """Fits of one setting, which count equally."""
    return Entry(
        model=model,
        config={} if model == BASELINE else fits[0].fitted.recipe.config,
        fits=fits,
        shares=[1 / len(fits)] * len(fits),
        validation={(fit.fitted.fold, fit.fitted.seed): fit.predictions for fit in fits},
        trials=trials,
        warnings=warnings,
    )


def baseline_entry(data: Prepared, folds: int, seed: int) -> Entry:
    fits = []
    for fold in range(folds):
        fit = Fit(FitPlan(recipe=Recipe.of(BASELINE, {}), fold=fold, seed=seed), data.training)
        fits.append(ValidatedFit(fit.run(), fit.best_predictions))
    return entry_of(BASELINE, fits)


def ensemble_entry(candidates: Sequence[Entry], data: Prepared) -> Entry:
    repeats = sorted(set.intersection(*(set(entry.validation) for entry in candidates)))
    shares = choose_members(
        np.concatenate([data.fold(fold).correct for fold, _ in repeats]),
        {e.model: np.concatenate([e.validation[r] for r in repeats]) for e in candidates},
    )
    members = [entry for entry in candidates if entry.model in shares]
    own = [shares[entry.model] for entry in members]
    return Entry(
        model=ENSEMBLE,
        config={"members": shares},
        fits=[fit for entry in members for fit in entry.fits],
        shares=[shares[entry.model] * share for entry in members for share in entry.shares],
        validation={
            r: mean_logit([entry.validation[r] for entry in members], own) for r in repeats
        },
        trials=[trial for entry in candidates for trial in entry.trials],
    )
