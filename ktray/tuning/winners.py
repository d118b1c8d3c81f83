"""From the finished part of a search to the models of its leaderboard."""

from dataclasses import replace

from ktray.runs.folder import RunFolder
from ktray.runs.trials import Trial
from ktray.runs.weights import SavedModel, read_fit
from ktray.sequences.vocabulary import Vocabulary
from ktray.training.final_fit import WENT_WRONG
from ktray.training.fitted import Fitted
from ktray.training.fitting import was_cut_short
from ktray.tuning.model_search import ModelSearch
from ktray.tuning.scheduler import SearchScheduler
from ktray.tuning.space.boundary_warning import edge_warnings
from ktray.tuning.study import FitId


def winners(
    scheduler: SearchScheduler, vocabulary: Vocabulary
) -> tuple[dict[str, SavedModel], dict[str, list[str]]]:
    """Return, by name, each search's winner and the warnings about it."""
    models = {}
    warnings = {}
    for name, search in scheduler.searches.items():
        winner = search.winner()
        if winner is None or search.key(search.scored_fits(winner)[0]) not in search.stored:
            continue
        models[name] = _read_model(scheduler.folder, search, winner, vocabulary, name)
        warnings[name] = _warnings(search, winner, models[name])
    return models, warnings


def runners_up(
    scheduler: SearchScheduler, vocabulary: Vocabulary
) -> dict[str, dict[str, SavedModel]]:
    """Return each search's other finalists, which the ensemble may take, as MODEL#TRIAL."""
    by_model: dict[str, dict[str, SavedModel]] = {name: {} for name in scheduler.searches}
    for model, search in scheduler.searches.items():
        for trial in search.runners_up():
            name = f"{model}#{trial.number}"
            by_model[model][name] = _read_model(scheduler.folder, search, trial, vocabulary, name)
    return by_model


def failures(scheduler: SearchScheduler) -> list[str]:
    """A sentence for each model whose trials have all failed."""
    return [
        f"Every trial of {name} failed. Trial {trials[0].number}: {trials[0].error}"
        for name, search in scheduler.searches.items()
        if (trials := search.study.trials) and not search.finalists
    ]


def time_warnings(scheduler: SearchScheduler) -> tuple[str, ...]:
    """Say what a time limit has made of the comparison."""
    limit = scheduler.settings.time_limit
    if limit is None:
        return ()
    flag = f"--time-limit {limit:g}s"
    searches = scheduler.searches.values()
    now = scheduler.clock()
    warnings = []
    was_binding = any(scheduler.budget.was_ended_by_time_limit(s, now) for s in searches)
    if was_binding and len({len(search.study.trials) for search in searches}) > 1:
        warnings.append(
            f"Budgets were unequal, as {flag} gave the time to the models that gained most from "
            "it. For a fair comparison, give --trials in its place."
        )
    untried = [search.name for search in searches if not search.study.trials]
    if untried:
        warnings.append(f"{flag} left no time for {', '.join(untried)}.")
    had_one_epoch = all(len(trial.curve) <= 1 for trial in scheduler.trials)
    wanted_more = scheduler.settings.max_epochs > 1 or not scheduler.trials
    if had_one_epoch and wanted_more:
        warnings.append(f"{flag} is too short for one whole fit and its export.")
    return tuple(warnings)


def _read_model(
    folder: RunFolder, search: ModelSearch, trial: Trial, vocabulary: Vocabulary, name: str
) -> SavedModel:
    """Read a finalist's stored fits. Its final fits take their place if it has them all."""

    def read(fit_ids: list[FitId]) -> list[Fitted]:
        keys = [search.key(fit) for fit in fit_ids]
        fits = [read_fit(folder.fit(key)) for key in keys if key in search.stored]
        return [replace(fit, config=replace(fit.config, name=name)) for fit in fits]

    model = SavedModel.of([(read(search.scored_fits(trial)), 1)], vocabulary)
    final_fits = read(search.final_fits(trial))
    return model.with_final_fits(final_fits) if len(final_fits) == len(search.seeds) else model


def _warnings(search: ModelSearch, best: Trial, model: SavedModel) -> list[str]:
    trials = search.study.trials
    settings = search.settings
    fits = model.validated.fits
    warnings = []
    if failed := sum(trial.state == "failed" for trial in trials):
        warnings.append(f"{failed} of its {len(trials)} trials failed; trials.csv says why.")
    if len(fits) < len(search.repeats):
        warnings.append(
            f"Its confirmation is incomplete: it has {len(fits)} of {len(search.repeats)} fits."
        )
    if search.final_fit_went_wrong(best):
        warnings.append(WENT_WRONG)
    elif settings.final_fit and not model.has_final_fit:
        warnings.append("The search ended before its final fit, so the export is the trial's fit.")
    if was_cut_short(fits[0], best.curve, search.objective):
        limits = ["--max-epochs"]
        if settings.time_budget:
            limits.append("--time-budget")
        if settings.time_limit:
            limits.append("--time-limit")
        warnings.append(
            f"Its best trial ended before it had stopped improving. Raise {' or '.join(limits)}; "
            "with --resume raise --trials too, as finished trials train no further."
        )
    scored = [trial for trial in trials if trial.state != "failed"]
    scored.sort(key=lambda trial: -search.objective.best_merit(trial.curve))
    return warnings + edge_warnings(search.study.space, [trial.config for trial in scored])
