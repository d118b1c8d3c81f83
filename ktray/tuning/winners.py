"""Turn the finished part of a search into the models and the warnings of its leaderboard.

A model's *finalists* are its three best complete trials: the *winner* and two *runners-up*. A *fit*
is one training run. A finalist has its trial's own fit, and may have *confirmations* on other folds
and seeds, and *final fits* on the training and validation data together. The *export* is the saved
model, which averages the final fits, or else the others (the *validated* fits).

The warnings also reach the report, which people share. So they name a traceback's file by its place
within the run folder, and hold neither the traceback nor the folder's own path.
"""

from collections.abc import Sequence
from dataclasses import replace

from ktray.runs.folder import RunFolder
from ktray.runs.trials import Trial
from ktray.runs.weights import SavedModel, read_fit
from ktray.sequences.vocabulary import Vocabulary
from ktray.training.final_fit import FINAL_FIT_FAILED_WARNING
from ktray.training.fitted import Fitted
from ktray.training.fitting import was_cut_short
from ktray.tuning.fit_plans import FitId
from ktray.tuning.model_search import ModelSearch
from ktray.tuning.scheduler import SearchScheduler
from ktray.tuning.space.boundary_warning import edge_warnings


def read_winners(
    scheduler: SearchScheduler, vocabulary: Vocabulary
) -> tuple[dict[str, SavedModel], dict[str, list[str]]]:
    """Return two dicts by model name: each model's trained winner, and the warnings about it."""
    folder = scheduler.folder
    models = {}
    warnings = {}
    for name, search in scheduler.searches.items():
        winner = search.stored_winner()
        if winner is not None:
            models[name] = _read_finalist(folder, search, winner, vocabulary, name)
            warnings[name] = _warnings(folder, search, winner, models[name])
    return models, warnings


def read_runners_up(
    scheduler: SearchScheduler, vocabulary: Vocabulary
) -> dict[str, dict[str, SavedModel]]:
    """Return each model's runners-up, which the ensemble may take: {"dkt": {"dkt#7": trial 7}}."""
    folder = scheduler.folder
    runners_up: dict[str, dict[str, SavedModel]] = {}
    for model, search in scheduler.searches.items():
        runners_up[model] = {}
        for trial in search.stored_runners_up():
            name = f"{model}#{trial.number}"
            runners_up[model][name] = _read_finalist(folder, search, trial, vocabulary, name)
    return runners_up


def failed_model_warnings(scheduler: SearchScheduler) -> list[str]:
    """Return a warning for each model whose trials have all failed."""
    warnings = []
    for name, search in scheduler.searches.items():
        if search.finalists or not search.study.trials:  # It has a complete trial, or none at all.
            continue
        first = search.study.trials[0]
        pointer = _traceback_pointer(scheduler.folder, search, [search.trial_fit(first.number)])
        warnings.append(
            f"Every trial of {name} failed.{pointer} Trial {first.number}: {first.error}"
        )
    return warnings


def time_limit_warnings(scheduler: SearchScheduler) -> list[str]:
    """Return warnings if `--time-limit`, the whole command's deadline, has skewed the comparison.

    It may have given the models unequal numbers of trials, left some without any, or cut all short.
    """
    limit = scheduler.settings.time_limit
    if limit is None:
        return []
    flag = f"--time-limit {limit:g}s"
    searches = scheduler.searches.values()
    now = scheduler.clock()
    warnings = []

    ran_out = any(scheduler.budget.was_ended_by_time_limit(search, now) for search in searches)
    trial_counts = {len(search.study.trials) for search in searches}
    if ran_out and len(trial_counts) > 1:
        warnings.append(
            f"Budgets were unequal, as {flag} gave the time to the models that gained most from "
            "it. For a fair comparison, give --trials in its place."
        )

    untried = [search.name for search in searches if not search.study.trials]
    if untried:
        warnings.append(f"{flag} left no time for {', '.join(untried)}.")

    none_got_past_one_epoch = all(len(trial.curve) <= 1 for trial in scheduler.trials)
    # With --max-epochs 1, a trial of one epoch is whole, so warn only if there is no trial at all.
    wanted_more = scheduler.settings.max_epochs > 1 or not scheduler.trials
    if none_got_past_one_epoch and wanted_more:
        warnings.append(f"{flag} is too short for one whole fit and its export.")
    return warnings


def _read_finalist(
    folder: RunFolder, search: ModelSearch, trial: Trial, vocabulary: Vocabulary, name: str
) -> SavedModel:
    """Read a finalist's stored fits into a model called `name`.

    The model averages the final fits if there is one for every seed, and else the validated fits.
    """

    def read_stored(fit_ids: list[FitId]) -> list[Fitted]:
        keys = [search.key(fit) for fit in fit_ids]
        fits = [read_fit(folder.fit(key)) for key in keys if key in search.stored_keys]
        return [replace(fit, config=replace(fit.config, name=name)) for fit in fits]

    validated_fits = read_stored(search.scored_fits(trial))
    model = SavedModel.of([(validated_fits, 1)], vocabulary)  # a single model, so its share is 1
    final_fits = read_stored(search.final_fits(trial))
    if len(final_fits) == len(search.seeds):
        return model.with_final_fits(final_fits)
    return model


def _warnings(
    folder: RunFolder, search: ModelSearch, winner: Trial, model: SavedModel
) -> list[str]:
    """List the warnings for a winner's row of the leaderboard."""
    scored_trials = [trial for trial in search.study.trials if trial.state != "failed"]
    best_first = sorted(scored_trials, key=search.merit, reverse=True)
    return [
        *_failed_trial_warnings(folder, search),
        *_confirmation_warnings(folder, search, winner, model),
        *_final_fit_warnings(folder, search, winner, model),
        *_unconverged_warnings(search, winner, model),
        *edge_warnings(search.study.space, [trial.config for trial in best_first]),
    ]


def _failed_trial_warnings(folder: RunFolder, search: ModelSearch) -> list[str]:
    """Return a warning if some of a model's trials failed, and otherwise an empty list."""
    trials = search.study.trials
    failed = [search.trial_fit(trial.number) for trial in trials if trial.state == "failed"]
    if not failed:
        return []
    pointer = _traceback_pointer(folder, search, failed)
    return [f"{len(failed)} of its {len(trials)} trials failed; trials.csv says why.{pointer}"]


def _confirmation_warnings(
    folder: RunFolder, search: ModelSearch, winner: Trial, model: SavedModel
) -> list[str]:
    """Warn if the winner was not trained on every combination of fold and seed."""
    made = len(model.validated.fits)
    planned = len(search.folds_and_seeds)
    if made >= planned:
        return []
    failed = [fit for fit in search.confirmation_fits(winner.number) if search.has_failed(fit)]
    pointer = _traceback_pointer(folder, search, failed)
    return [
        f"Its confirmation is incomplete: it has {made} of its {planned} fits on the folds and "
        f"seeds.{pointer}"
    ]


def _final_fit_warnings(
    folder: RunFolder, search: ModelSearch, winner: Trial, model: SavedModel
) -> list[str]:
    """Warn if the winner was to have final fits, but they failed or were not made."""
    failed = [fit for fit in search.final_fits(winner) if search.has_failed(fit)]
    if failed:
        return [FINAL_FIT_FAILED_WARNING + _traceback_pointer(folder, search, failed)]
    if search.settings.final_fit and not model.has_final_fit:
        return ["The search ended before its final fit, so the export is the trial's fit."]
    return []


def _unconverged_warnings(search: ModelSearch, winner: Trial, model: SavedModel) -> list[str]:
    """Warn if a limit on epochs or time, and not early stopping, ended the winning trial."""
    trials_own_fit = model.validated.fits[0]
    if not was_cut_short(trials_own_fit, winner.curve, search.objective):
        return []
    limits = ["--max-epochs"]
    if search.settings.time_budget:  # the time for each model's trials
        limits.append("--time-budget")
    if search.settings.time_limit:  # the time for the whole command
        limits.append("--time-limit")
    return [
        f"Its best trial ended before it had stopped improving. Raise {' or '.join(limits)}; "
        "with --resume raise --trials too, as finished trials train no further."
    ]


def _traceback_pointer(folder: RunFolder, search: ModelSearch, failed: Sequence[FitId]) -> str:
    """Return a sentence, with a space before it, that says where the fits' tracebacks are.

    It is empty if there is no such file, as in a run from an older release.
    """
    if not failed:
        return ""
    file = folder.failure(search.key(failed[-1]))
    if not file.exists():
        return ""
    if len(failed) == 1:
        return f" The traceback is in the run folder, in {file.parent.name}/{file.name}."
    return f" The tracebacks are in the run folder, in {file.parent.name}/."
