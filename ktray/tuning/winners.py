"""From the finished part of a search to the entries of its leaderboard."""

from ktray.results.entries import Entry, entry_of
from ktray.runs.trials import Trial
from ktray.runs.weights import ValidatedFit
from ktray.training.curves import has_stalled
from ktray.training.fitted import Fitted
from ktray.tuning.agenda import Agenda
from ktray.tuning.contest import Contest
from ktray.tuning.edges import edge_warnings
from ktray.tuning.jobs import fit_key


def winning_entries(agenda: Agenda) -> list[Entry]:
    entries = []
    for model, contest in agenda.contests.items():
        if (winner := contest.winner()) is None:
            continue
        keys = [key for fit in winner[1] if (key := fit_key(model, *fit)) in contest.stored]
        if keys and keys[0] == fit_key(model, *winner[1][0]):
            fits = [ValidatedFit.read(agenda.folder.fit(key)) for key in keys]
            warnings = _warnings(contest, len(fits))
            if _was_cut_short(winner[0], fits[0].fitted):
                limits = "--max-epochs" + " or --time-budget" * bool(contest.settings.time_budget)
                warnings.append(
                    f"Its best trial ended before it had stopped improving. Raise {limits}; "
                    "with --resume raise --trials too, as finished trials train no further."
                )
            if len(contest.study.trials) > 1:
                warnings += edge_warnings(contest.study.space, winner[0].config)
            entries.append(entry_of(model, fits, contest.study.trials, warnings))
    return entries


def failures(agenda: Agenda) -> list[str]:
    """A sentence for each model whose trials have all failed."""
    return [
        f"Every trial of {model} failed. Trial {trials[0].number}: {trials[0].error}"
        for model, contest in agenda.contests.items()
        if (trials := contest.study.trials) and not contest.finalists
    ]


def _warnings(contest: Contest, fits: int) -> list[str]:
    trials, warnings = contest.study.trials, []
    if failed := sum(trial.state == "failed" for trial in trials):
        warnings.append(f"{failed} of its {len(trials)} trials failed; trials.csv says why.")
    if fits < len(contest.repeats):
        warnings.append(
            f"Its confirmation is incomplete, so the export holds {fits} of "
            f"{len(contest.repeats)} fits."
        )
    return warnings


def _was_cut_short(trial: Trial, fitted: Fitted) -> bool:
    """The curve tells, where the budget cannot: a resume may have raised that since."""
    if has_stalled(trial.curve, fitted.recipe.training.patience):
        return False
    if len(trial.curve) > 1:
        return True
    # A model with nothing to train is done after one epoch.
    return any(weights.requires_grad for weights in fitted.recipe.build(fitted.shape).parameters())
