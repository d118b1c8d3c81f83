"""From the finished part of a search to the entries of its leaderboard."""

from ktray.results.entries import Entry, entry_of
from ktray.runs.weights import ValidatedFit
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
    best = contest.finalists[0]
    cut_short = len(best.curve) == contest.settings.max_epochs
    if cut_short and best.curve[-1].valid_auc == best.valid_auc:
        warnings.append("Its best trial was still improving at the end. Raise --max-epochs.")
    return warnings
