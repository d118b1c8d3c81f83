"""Training a run's winning settings on new data, in this process, into a run folder of its own."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from ktray.data.options import ReadOptions
from ktray.data.split import TEST, VALID
from ktray.errors import InputError, KtrayError
from ktray.models.registry import BASELINE, describe_fault, find_model
from ktray.results.all_runs import refresh_overview
from ktray.results.publish import Publisher, fit_baseline
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import driving
from ktray.runs.leaderboard import choose_model
from ktray.runs.migrate import final_fit_for_refit
from ktray.runs.naming import check_unused, named_run, new_run, results_folder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.serving.rereading import describe_reading, read_for_refit
from ktray.training.curves import Epoch
from ktray.training.devices import own_device
from ktray.training.epochs import Diverged
from ktray.training.final_fit import WENT_WRONG, plan_final_fit, wants_final_fit
from ktray.training.fitted import Fitted
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig


def refit_run(
    run: str,
    data: str,
    reading: ReadOptions,
    *,
    model: str | None = None,
    all_students: bool = False,
    results: str | None = None,
    name: str | None = None,
    kernel: str = "auto",
    say: Callable[[str], None] = print,
) -> RunFolder:
    """The new run holds this one model, and the baseline too where there is a test."""
    SearchSettings.check({"kernel": kernel})
    source, root = RunFolder.open(run), results_folder(results)
    model = choose_model(source, model)["model"]
    saved = SavedModel.read(source.weights(model))  # Only its settings, so the code may be newer.
    members = [(fits[0].config, share) for fits, share in saved.members.values()]
    if name is not None and named_run(root, name).exists():
        raise InputError(f"The name {name!r} is taken by a run in {root}. Choose another --name.")
    source_record = source.read_record()
    dataset = read_for_refit(source_record, data, reading)
    references = tuple(dict.fromkeys(config.model for config, _ in members))
    changes = {"model": references, "data": data, "valid": None, "test": None, "kernel": kernel}
    changes |= {"test_after": None, "by": None}
    reading = dataset.interactions.options
    inherited = final_fit_for_refit(source_record.settings.final_fit, source_record.format_version)
    settings = source_record.settings.model_copy(
        update=changes | {"reading": reading, "final_fit": inherited}
    )
    record = RunRecord.of(settings, dataset, references)
    final_fit = wants_final_fit(settings.final_fit, settings.folds, dataset.interactions)
    settings = settings.model_copy(update={"final_fit": final_fit})
    sizes, split, *_ = record.data_summary.splitlines()
    if all_students:
        dataset = replace(dataset, folds=np.where(dataset.folds == TEST, 1, dataset.folds))
    encoded = EncodedDataset.of(dataset)
    notes = encoded.dataset.interactions.notes
    summary = [sizes, *notes] if all_students else [sizes, split, *notes]
    record = record.changed(data_summary="\n".join(summary), notes=notes)
    say(describe_reading(replace(dataset.interactions, notes=())))  # The summary has the notes.
    say("\n".join(filter(None, [record.data_summary, record.data_credit])))

    folder = new_run(root, name, record.data_name)
    with driving(folder):
        check_unused(folder)
        refit = _Refit(settings, encoded, say, warnings={})
        train_again = refit.on_everyone if all_students else refit.as_in_a_search
        has_items = bool(encoded.vocabulary.items)
        trained = [(train_again(config.for_data(has_items)), share) for config, share in members]
        models = {model: SavedModel.mixed(trained)}
        if not all_students and model != BASELINE:
            models[BASELINE] = fit_baseline(encoded, settings)
        record = record.changed(state="complete", refit_of=source.name, unscored=all_students)
        record = record.changed(refit_from=os.fspath(run))
        record = record.changed(warnings=(*record.warnings, *refit.warnings))
        try:
            Publisher(folder, record, encoded).publish(models)
            folder.write_trials([])
        finally:
            with suppress(KtrayError):  # Until it is in service, it must not hold the name or disk.
                if not (folder.exists() and folder.read_record().staged):
                    folder.staging.delete()
    for warning in refresh_overview(root):
        say(f"Warning: {warning}")
    return folder


@dataclass(frozen=True)
class _Refit:
    """Each model gets as many fits as the search gave it."""

    settings: SearchSettings
    data: EncodedDataset
    say: Callable[[str], None]
    warnings: dict[str, None]  # those of its fits, each once

    def as_in_a_search(self, config: ModelConfig) -> SavedModel:
        """Make fits that stop early on the new validation students, and then any final fits."""
        folds = [fold for fold in range(self.settings.folds) if len(self.data.students(fold))]
        seeds = self._seeds(self.settings.seeds)
        plans = [self._plan(config, fold, seed) for fold, seed in product(folds, seeds)]
        return self._train(plans, final_seeds=seeds if self.settings.final_fit else ())

    def on_everyone(self, config: ModelConfig) -> SavedModel:
        """Make final fits on a log without a test.

        The run's own number of epochs suited another amount of data, so one fit that does hold the
        validation students out finds the number for this log.
        """
        fits = self.settings.seeds
        if not self.settings.final_fit:
            fits *= self.settings.folds
        return self._train([self._plan(config, VALID, self.settings.seed)], self._seeds(fits))

    def _seeds(self, count: int) -> range:
        return range(self.settings.seed, self.settings.seed + count)

    def _plan(self, config: ModelConfig, fold: int, seed: int) -> FitPlan:
        return FitPlan(
            config=config,
            fold=fold,
            seed=seed,
            max_epochs=self.settings.max_epochs,
            kernel=self.settings.kernel,
            objective=self.settings.objective,
        )

    def _train(self, plans: Sequence[FitPlan], final_seeds: Sequence[int]) -> SavedModel:
        fits, curves = zip(*map(self._fit, plans), strict=True)
        model = SavedModel.of([(fits, 1)], self.data.vocabulary)
        best_epochs = [fit.epochs for fit in fits]
        final_plans = [
            plan_final_fit(plans[0], curves[0], best_epochs, seed) for seed in final_seeds
        ]
        try:
            return model.with_final_fits([self._fit(plan)[0] for plan in final_plans])
        except Diverged:
            self.warnings[f"{plans[0].config.name}: {WENT_WRONG}"] = None
            return model

    def _fit(self, plan: FitPlan) -> tuple[Fitted, list[Epoch]]:
        config = plan.config
        device = own_device() if find_model(config.model).uses_gpu else torch.device("cpu")
        try:
            learner = train(plan, self.data.training, device)
        except KtrayError:
            raise
        except Exception as error:  # Memory, the GPU, or a mistake in a user's model.
            raise KtrayError(
                f"{config.name} failed in training. {describe_fault(error)}"
            ) from error
        self.warnings.update(dict.fromkeys(learner.warnings))
        fit = learner.fitted()
        seconds = sum(epoch.seconds for epoch in learner.curve)
        if plan.is_final:
            outcome = f"final fit, seed {plan.seed}: {fit.epochs} epochs"
        else:
            score = f"{plan.objective.name} {plan.objective.best(learner.curve):.4f}"
            outcome = (
                f"fold {plan.fold}, seed {plan.seed}: validation {score} at epoch {fit.epochs}"
            )
        self.say(f"{config.name}, {outcome} ({seconds:.1f} s on {device.type}).")
        return fit, learner.curve
