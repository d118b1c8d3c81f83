"""Training a run's winning settings on new data, in this process, into a run folder of its own."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from ktray.data.encoded import EncodedDataset
from ktray.data.options import ReadOptions
from ktray.data.split import TEST, UNASSIGNED, VALID
from ktray.errors import InputError, KtrayError
from ktray.models.registry import BASELINE, describe_fault, find_model
from ktray.results.gather import refresh_overview
from ktray.results.publish import Publisher, fit_baseline
from ktray.runs.folder import RunFolder
from ktray.runs.heartbeat import driving
from ktray.runs.leaderboard import choose_model
from ktray.runs.naming import check_unused, named_run, new_run, results_folder
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.runs.weights import SavedModel
from ktray.serving.rereading import describe_reading, read_for_refit
from ktray.training.devices import own_device
from ktray.training.fitted import Fitted
from ktray.training.learner import FitPlan, Learner
from ktray.training.learners import train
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
    dataset = read_for_refit(source.read_record(), data, reading)
    references = tuple(dict.fromkeys(config.model for config, _ in members))
    changes = {"model": references, "data": data, "valid": None, "test": None, "kernel": kernel}
    changes |= {"test_after": None, "by": None}
    reading = dataset.interactions.options
    settings = source.read_record().settings.model_copy(update=changes | {"reading": reading})
    record = RunRecord.of(settings, dataset, references)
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
        fits = refit.on_everyone if all_students else refit.validated
        has_items = bool(encoded.vocabulary.items)
        trained = [(fits(config.for_data(has_items)), share) for config, share in members]
        models = {model: SavedModel.of(trained, encoded.vocabulary)}
        if not all_students and model != BASELINE:
            models[BASELINE] = fit_baseline(encoded, settings.folds, settings.seed)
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
    """Each model gets as many fits as the search's folds and seeds gave it."""

    settings: SearchSettings
    data: EncodedDataset
    say: Callable[[str], None]
    warnings: dict[str, None]  # those of its learners, each once

    def validated(self, config: ModelConfig) -> list[Fitted]:
        """Fits that stop early on the new validation students."""
        folds = [fold for fold in range(self.settings.folds) if len(self.data.students(fold))]
        repeats = product(folds, self._seeds(self.settings.seeds))
        return [self._fit(config, fold, seed).fitted() for fold, seed in repeats]

    def on_everyone(self, config: ModelConfig) -> list[Fitted]:
        """Fits that leave nobody out. Their predictions serve only to check the export.

        They cannot stop early. The run's own number of epochs suited another amount of data, so a
        first fit that does hold the validation students out finds the number for this log.
        """
        epochs, fits = self._fit(config, VALID, self.settings.seed).fitted().epochs, []
        for seed in self._seeds(self.settings.folds * self.settings.seeds):
            learner = self._fit(config, UNASSIGNED, seed, epochs)
            some = learner.predict(self.data.training.split(VALID).scored)
            fits.append(replace(learner.fitted(), predictions=some))
        return fits

    def _seeds(self, count: int) -> range:
        return range(self.settings.seed, self.settings.seed + count)

    def _fit(self, config: ModelConfig, fold: int, seed: int, epochs: int = 0) -> Learner:
        objective = self.settings.objective
        plan = FitPlan(
            config=config,
            fold=fold,
            seed=seed,
            max_epochs=epochs or self.settings.max_epochs,
            kernel=self.settings.kernel,
            objective=objective,
        )
        device = own_device() if find_model(config.model)._uses_gpu else torch.device("cpu")
        try:
            learner = train(plan, self.data.training, device)
        except KtrayError:
            raise
        except Exception as error:  # Memory, the GPU, or a mistake in a user's model.
            raise KtrayError(
                f"{config.name} failed in training. {describe_fault(error)}"
            ) from error
        self.warnings.update(dict.fromkeys(learner.warnings))
        seconds, best = sum(epoch.seconds for epoch in learner.curve), learner.fitted().epochs
        outcome = (
            f"all students, seed {seed}: {best} epochs"
            if fold == UNASSIGNED
            else f"fold {fold}, seed {seed}: validation {objective.name} "
            f"{objective.best(learner.curve):.4f} at epoch {best}"
        )
        self.say(f"{config.name}, {outcome} ({seconds:.1f} s on {device.type}).")
        return learner
