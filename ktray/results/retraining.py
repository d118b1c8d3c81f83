"""The fits of a refit: a winner's settings again, in this process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import torch

from ktray.data.split import UNASSIGNED, VALID
from ktray.data.windows import whole_histories
from ktray.models.base import Model
from ktray.models.registry import ENSEMBLE, find_model
from ktray.results.ensemble import mean_logit
from ktray.results.entries import Entry, entry_of
from ktray.results.export import Evidence
from ktray.results.predictions import Prepared
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel, ValidatedFit
from ktray.training.curves import best_auc
from ktray.training.evaluation import predict
from ktray.training.fit import Fit, FitPlan
from ktray.training.settings import Recipe


@dataclass(frozen=True)
class Winner:
    """A leaderboard's model without its weights: one recipe, or an ensemble's with their shares."""

    name: str
    recipes: Sequence[Recipe]
    shares: Sequence[float]

    @classmethod
    def of(cls, name: str, saved: SavedModel) -> Self:
        recipes = {fit.recipe.model: fit.recipe for fit in saved.fits}
        shares = dict.fromkeys(recipes, 0.0)
        for fit, share in zip(saved.fits, saved.shares, strict=True):
            shares[fit.recipe.model] += share
        return cls(name, list(recipes.values()), [round(share, 12) for share in shares.values()])

    @property
    def config(self) -> dict[str, Any]:
        """As the leaderboard shows it."""
        if self.name != ENSEMBLE:
            return self.recipes[0].config
        return {"members": dict(zip(map(_name, self.recipes), self.shares, strict=True))}

    def spread(self, fits_each: int) -> list[float]:
        """The share of every fit, when each recipe has so many."""
        return [share / fits_each for share in self.shares for _ in range(fits_each)]


@dataclass(frozen=True)
class Retraining:
    """Each recipe gets as many fits as the search's folds and seeds gave it."""

    winner: Winner
    settings: SearchSettings
    say: Callable[[str], None]

    def validated(self, data: Prepared) -> Entry:
        """Fits that stop early on the new validation students."""
        folds = [fold for fold in range(self.settings.folds) if len(data.students(fold))]
        repeats = list(product(folds, self._seeds(self.settings.seeds)))
        members = []
        for recipe in self.winner.recipes:
            fits = (self._fit(self._plan(recipe, *repeat), data) for repeat in repeats)
            done = [ValidatedFit(fit.fitted(), fit.best_predictions) for fit in fits]
            members.append(entry_of(_name(recipe), done))
        if self.winner.name != ENSEMBLE:
            return members[0]
        return Entry(
            model=ENSEMBLE,
            config=self.winner.config,
            fits=[fit for member in members for fit in member.fits],
            shares=self.winner.spread(len(repeats)),
            validation={
                repeat: mean_logit([m.validation[repeat] for m in members], self.winner.shares)
                for repeat in repeats
            },
        )

    def on_everyone(self, data: Prepared) -> tuple[SavedModel, list[Evidence]]:
        """Fits that leave nobody out, each with its predictions for some of the students.

        They cannot stop early. The run's own number of epochs suited another amount of data, so a
        first fit that does hold the validation students out finds the number for this log.
        """
        seeds = self._seeds(self.settings.folds * self.settings.seeds)
        some = whole_histories(data.histories.offsets, data.students(VALID))
        fits, evidence = [], []
        for recipe in self.winner.recipes:
            plan = self._plan(recipe, VALID, self.settings.seed)
            epochs = self._fit(plan, data).best_epoch
            for seed in seeds:
                fit = self._fit(replace(plan, fold=UNASSIGNED, seed=seed, max_epochs=epochs), data)
                fits.append(fit.fitted())
                assert isinstance(fit.average.model, Model)
                predictions = predict(fit.average.model, fit.source, some, fit.ops, fit.team)
                evidence.append(Evidence(data.fold(VALID), predictions))
        return SavedModel(fits, self.winner.spread(len(seeds)), data.vocabulary), evidence

    def _seeds(self, count: int) -> range:
        return range(self.settings.seed, self.settings.seed + count)

    def _plan(self, recipe: Recipe, fold: int, seed: int) -> FitPlan:
        return FitPlan(recipe=recipe, fold=fold, seed=seed, max_epochs=self.settings.max_epochs)

    def _fit(self, plan: FitPlan, data: Prepared) -> Fit:
        fit = Fit(plan, data.training, "cuda" if torch.cuda.is_available() else "cpu")
        fit.run()
        seconds = sum(epoch.seconds for epoch in fit.curve)
        outcome = (
            f"all students, seed {plan.seed}: {fit.best_epoch} epochs"
            if plan.fold == UNASSIGNED
            else f"fold {plan.fold}, seed {plan.seed}: validation AUC {best_auc(fit.curve):.4f} "
            f"at epoch {fit.best_epoch}"
        )
        self.say(f"{_name(plan.recipe)}, {outcome} ({seconds:.1f} s on {fit.source.device.type}).")
        return fit


def _name(recipe: Recipe) -> str:
    return find_model(recipe.model).name
