"""Word the messages that open and close a search.

Two flags bound the time: `--time-budget` is for each model's trials, and `--time-limit` is for the
whole command. With neither `--trials` nor `--time-limit`, a search "ends by itself", once more
trials are unlikely to improve the score.
"""

from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.tuning.scheduler import SearchScheduler


def announce_search(record: RunRecord, scheduler: SearchScheduler) -> None:
    """Describe the data, and what is about to be searched."""
    progress = scheduler.progress
    settings = scheduler.settings
    progress.say(f"{record.data_summary} {record.data_credit}".strip())
    for warning in record.warnings:
        progress.warn(warning)
    progress.say(f"Results go to {scheduler.folder.root}")
    if settings.resume:
        progress.say(f"Resuming after {len(scheduler.trials)} finished trials.")
    if scheduler.searches:
        progress.say(f"Searching {', '.join(scheduler.searches)}: {_describe_budget(settings)}.")
    if settings.folds > 1:
        progress.say(f"The best trials are cross-validated on {settings.folds} folds.")
    for name, search in scheduler.searches.items():
        if search.study.is_grid:
            size = search.study.space.size
            progress.say(f"{name} is a grid of size {size}: each combination is tried once.")


def announce_spent_budgets(scheduler: SearchScheduler) -> None:
    """After training, say which limit kept a model from more trials, and how to raise it."""
    settings = scheduler.settings
    if settings.trials is not None:
        _announce_models_out_of_time(scheduler, settings.trials)
    elif settings.resume and not scheduler.training_seconds:  # The resume had nothing to train.
        flag = "--trials" if settings.ends_by_itself else "a larger --time-limit"
        scheduler.progress.say(
            f"The search had already ended. For more trials, resume with {flag}."
        )


def _announce_models_out_of_time(scheduler: SearchScheduler, trials_wanted: int) -> None:
    """Name each model that got fewer trials than `--trials`, and the time flag that stopped it."""
    budget = scheduler.budget
    now = scheduler.clock()
    for name, search in scheduler.searches.items():
        trials_done = len(search.study.trials)
        if trials_done >= trials_wanted or not search.study.combinations_left:
            continue
        when = f"after {trials_done} of {trials_wanted} trials"
        if budget.time_budget_left(search, now) <= 0:
            scheduler.progress.say(
                f"{name} has spent its time budget of {scheduler.settings.time_budget:g} s {when}. "
                "For more, resume with a larger --time-budget."
            )
        elif budget.was_ended_by_time_limit(search, now):
            scheduler.progress.say(
                f"The time limit has ended the search of {name} {when}. "
                "For more, resume with a larger --time-limit."
            )


def _describe_budget(settings: SearchSettings) -> str:
    """Return a phrase for how long the search goes on, such as "40 trials each" (of each model)."""
    if settings.ends_by_itself:
        return "default hyperparameters first, and then more trials while a gain is likely"
    trials = "1 trial each" if settings.trials == 1 else f"{settings.trials} trials each"
    if settings.time_limit is None:
        return trials
    time_limit = f"{settings.time_limit:g} s in all"
    if settings.trials is None:
        return time_limit
    return f"{time_limit}, and at most {trials}"
