"""Train a run's winning hyperparameters on new data, into a run folder of its own.

There is no search, so this runs in the calling process and needs neither Ray nor Optuna.

The *source* is the run whose hyperparameters are taken. A *member* is one of the models that an
ensemble averages; any other model is its own only member. A *reference* names a model's class. A
*fit* is one training run: a *validated fit* holds out one cross-validation fold for early stopping,
and a *final fit* trains on that fold too, for as many epochs as the validated fits found best.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from ktray.data.dataset import Dataset
from ktray.data.options import ReadOptions
from ktray.data.split import TEST, VALID
from ktray.errors import InputError, KtrayError
from ktray.models.faults import describe_fault
from ktray.models.registry import BASELINE, IRT, find_model
from ktray.results.all_runs import refresh_overview
from ktray.results.publish import Publisher, fit_baseline
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import driving
from ktray.runs.leaderboard import find_model_row
from ktray.runs.migrate import final_fit_for_refit
from ktray.runs.naming import check_unused, named_run, new_run, results_folder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.serving.mastery_model import has_mastery_model
from ktray.serving.rereading import describe_reading, read_for_refit
from ktray.training.curves import Epoch
from ktray.training.devices import claim_gpu, classify_gpu_fault, release_gpu_memory
from ktray.training.divergence import Diverged
from ktray.training.final_fit import FINAL_FIT_FAILED_WARNING, plan_final_fit, wants_final_fit
from ktray.training.fitted import Fitted
from ktray.training.fitting import train
from ktray.training.learner import FitPlan, Learner
from ktray.training.openmp import prepare_openmp
from ktray.training.settings import ModelConfig
from ktray.tuning.fit_plans import plan_fit
from ktray.tuning.progress import Progress

_TRAINING_FOLD = 1  # takes the test students under --all-students. Any fold but VALID would do.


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
) -> RunFolder:
    """Train one model of `run` again on the log `data`, and return the new run.

    The new run holds that model and the baseline. With `all_students` no test is held out, so it
    has no baseline and no scores. Without `model`, it also holds the source's `irt`, trained again,
    so that it gives mastery too.
    """
    progress = Progress()
    SearchSettings.check({"kernel": kernel})  # This raises if there is no such choice of kernels.
    source = RunFolder.open(run)
    results_root = results_folder(results)
    model_name = find_model_row(source, model)["model"]
    keeps_irt = model is None and model_name != IRT and has_mastery_model(source)
    model_names = [model_name, IRT] if keeps_irt else [model_name]
    members_by_model = {row: _read_members(source, row) for row in model_names}
    configs = [config for members in members_by_model.values() for config, _ in members]
    references = tuple(dict.fromkeys(config.model for config in configs))
    prepare_openmp(references)
    if name is not None and named_run(results_root, name).exists():
        raise InputError(
            f"The name {name!r} is taken by a run in {results_root}. Choose another --name."
        )

    source_record = source.read_record()
    dataset = read_for_refit(source_record, data, reading)
    settings = _inherit_settings(source_record, references, data, dataset, kernel)
    record = _new_record(settings, dataset, references, all_students)
    record = record.changed(
        refit_of=source.name, refit_from=os.fspath(run), refit_keeps_irt=keeps_irt
    )
    # As in a search, the record keeps `final_fit` as it was asked for, which may be None.
    final_fit = wants_final_fit(settings.final_fit, settings.folds, dataset.interactions)
    settings = settings.model_copy(update={"final_fit": final_fit})
    if all_students:  # The test students join the training data.
        folds = np.where(dataset.folds == TEST, _TRAINING_FOLD, dataset.folds)
        dataset = replace(dataset, folds=folds)
    encoded = EncodedDataset.of(dataset)
    # The notes on reading are left out of the first message, as the summary has them.
    progress.say(describe_reading(replace(dataset.interactions, notes=())))
    progress.say(f"{record.data_summary}\n{record.data_credit}".rstrip("\n"))

    folder = new_run(results_root, name, record.data_name)
    with driving(folder):
        check_unused(folder)
        refitter = _Refitter(settings, encoded, progress, all_students)
        models = {row: refitter.train_members(members) for row, members in members_by_model.items()}
        if not all_students and model_name != BASELINE:
            models[BASELINE] = fit_baseline(encoded, settings)
        warnings = (*record.warnings, *dict.fromkeys(refitter.warnings))
        _publish(folder, record.changed(state="complete", warnings=warnings), encoded, models)
    for warning in refresh_overview(results_root):
        progress.warn(warning)
    return folder


def _read_members(source: RunFolder, model: str) -> list[tuple[ModelConfig, float]]:
    """Read each member's hyperparameters, and its share of the ensemble's prediction.

    No trained model is built, so the model's code may have changed since the run.
    """
    saved = SavedModel.read(source.weights(model))
    # A member's fits differ in fold and seed, and all have the same hyperparameters.
    return [(fits[0].config, share) for fits, share in saved.members.values()]


def _inherit_settings(
    source: RunRecord, references: tuple[str, ...], data: str, dataset: Dataset, kernel: str
) -> SearchSettings:
    """Return the source run's settings, with those about its data replaced or dropped."""
    return source.settings.model_copy(
        update={
            "model": references,
            "data": data,
            "reading": dataset.interactions.options,
            "kernel": kernel,
            "final_fit": final_fit_for_refit(source.settings.final_fit, source.format_version),
            "valid": None,
            "test": None,
            "test_after": None,
            "train_share": 1.0,
            "by": None,
        }
    )


def _new_record(
    settings: SearchSettings, dataset: Dataset, references: tuple[str, ...], all_students: bool
) -> RunRecord:
    """Build the refit's run.json.

    Its summary of the data has the sizes, the split and the notes on reading. With `all_students`
    no test set is held out, so the line on the split is left out.
    """
    record = RunRecord.of(settings, dataset, references)
    sizes_line, split_line, *_ = record.data_summary.splitlines()
    lines = [sizes_line] if all_students else [sizes_line, split_line]
    lines += dataset.interactions.notes
    return record.changed(data_summary="\n".join(lines), unscored=all_students)


def _publish(
    folder: RunFolder, record: RunRecord, data: EncodedDataset, models: dict[str, SavedModel]
) -> None:
    """Export and score the models, and write the new run.

    The files are written to the folder staging/, and then copied to their places. Afterwards
    staging/ is deleted, even after an error, since a leftover would block a new run of this name.
    It is kept only if the copy was cut short: it then holds the only whole set of results, and
    run.json has `staged` set to send readers there.
    """
    try:
        Publisher(folder, record, data).publish(models)
        folder.write_trials([])  # A refit has no trials, so these tables are empty.
    finally:
        with suppress(KtrayError):
            copy_was_cut_short = folder.exists() and folder.read_record().staged
            if not copy_was_cut_short:
                folder.staging.delete()


class _Refitter:
    """Trains given hyperparameters, with as many fits as the search gave its winner."""

    def __init__(
        self, settings: SearchSettings, data: EncodedDataset, progress: Progress, all_students: bool
    ) -> None:
        self.settings = settings
        self.data = data
        self.progress = progress
        self.all_students = all_students
        self.warnings: list[str] = []  # of all its fits
        self._has_gpu = torch.cuda.device_count() > 0  # until it has failed
        self._trained: list[tuple[ModelConfig, SavedModel]] = []

    def train_members(self, members: Sequence[tuple[ModelConfig, float]]) -> SavedModel:
        """Train each (hyperparameters, share) of `members`, and average them by their shares."""
        has_items = bool(self.data.vocabulary.items)
        return SavedModel.mixed(
            [(self._train_once(config.for_data(has_items)), share) for config, share in members]
        )

    def _train_once(self, config: ModelConfig) -> SavedModel:
        """Train these hyperparameters, unless an ensemble's member has had them already."""
        for trained_config, model in self._trained:
            if trained_config == config:
                return model
        train_member = self._train_on_everyone if self.all_students else self._train_as_in_search
        model = train_member(config)
        self._trained.append((config, model))
        return model

    def _train_as_in_search(self, config: ModelConfig) -> SavedModel:
        """Fit each fold and seed with early stopping, and then make any final fits."""
        folds = [fold for fold in range(self.settings.folds) if len(self.data.students(fold))]
        seeds = self._seeds(self.settings.seeds)
        plans = [
            plan_fit(self.settings, config, fold=fold, seed=seed)
            for fold, seed in product(folds, seeds)
        ]
        return self._train(plans, final_seeds=seeds if self.settings.final_fit else ())

    def _train_on_everyone(self, config: ModelConfig) -> SavedModel:
        """Train on all students: as many final fits as the source's exported model averages.

        The source's number of epochs suited another amount of data, so one fit that does hold the
        validation students out finds the number for this log.
        """
        fit_count = self.settings.seeds
        if not self.settings.final_fit:  # The export then averages a fit for each fold and seed.
            fit_count *= self.settings.folds
        epoch_finder = plan_fit(self.settings, config, fold=VALID, seed=self.settings.seed)
        return self._train([epoch_finder], final_seeds=self._seeds(fit_count))

    def _seeds(self, count: int) -> range:
        return range(self.settings.seed, self.settings.seed + count)

    def _train(self, plans: Sequence[FitPlan], final_seeds: Sequence[int]) -> SavedModel:
        """Make the validated fits of `plans`, and then a final fit for each of `final_seeds`.

        The model returned averages the final fits, or else the validated ones, if there are no
        final fits or one has diverged. All `plans` have the same hyperparameters.
        """
        fits = []
        curves = []
        for plan in plans:
            fit, curve = self._fit(plan)
            fits.append(fit)
            curves.append(curve)
        model = SavedModel.of([(fits, 1)], self.data.vocabulary)  # one member, with all the weight

        best_epochs = [fit.epochs for fit in fits]
        final_fits = []
        try:
            for seed in final_seeds:
                final_fit, _ = self._fit(plan_final_fit(plans[0], curves[0], best_epochs, seed))
                final_fits.append(final_fit)
        except Diverged:
            self.warnings.append(f"{plans[0].config.name}: {FINAL_FIT_FAILED_WARNING}")
            return model
        return model.with_final_fits(final_fits)

    def _fit(self, plan: FitPlan) -> tuple[Fitted, list[Epoch]]:
        """Train one fit, report it, and return it with its learning curve."""
        config = plan.config
        try:
            learner = self._train_on_gpu(plan) or train(plan, self.data.training)
        except KtrayError:
            raise
        except Exception as error:  # Memory, or a mistake in a user's model.
            message = f"{config.name} failed in training. {describe_fault(error)}"
            raise KtrayError(message) from error
        self.warnings += learner.warnings
        fit = learner.fitted()

        if plan.is_final:
            outcome = f"final fit, seed {plan.seed}: {fit.epochs} epochs"
        else:
            score = f"{plan.objective.name} {plan.objective.best(learner.curve):.4f}"
            outcome = (
                f"fold {plan.fold}, seed {plan.seed}: validation {score} at epoch {fit.epochs}"
            )
        seconds = sum(epoch.seconds for epoch in learner.curve)
        self.progress.say(f"{config.name}, {outcome} ({seconds:.1f} s on {learner.device.type}).")
        return fit, learner.curve

    def _train_on_gpu(self, plan: FitPlan) -> Learner | None:
        """Train a fit on the GPU. Return None if none works, or the model has no use for one.

        No one has asked for the GPU, so no fault of it may end the refit.
        """
        if not self._has_gpu or not find_model(plan.config.model).uses_gpu:
            return None
        try:
            release_gpu_memory()  # that of the last fit
            return train(plan, self.data.training, claim_gpu())
        except Exception as error:
            if classify_gpu_fault(error) is None:
                raise
            self._has_gpu = False
            first_line = str(error).strip().partition("\n")[0]
            self.progress.say(f"Training on the CPUs. {first_line}")
            return None
