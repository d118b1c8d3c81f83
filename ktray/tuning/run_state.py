"""Decide what becomes of a run whose search ends early, after a signal or an error.

`decide_ending` is a pure function. The driver gathers the facts for it, and carries out the answer.
A search that reaches its end needs no decision: it publishes its results as "complete".

The driver is the process that runs the search. To publish is to export and test each model's best
trial, and to replace the run's results with those. A resumed run may have published results before.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

FinalState = Literal["complete", "interrupted", "failed"]


class Cause(Enum):
    """Why the search has ended early."""

    SIGNAL = auto()  # Ctrl-C, SIGTERM or `ray job stop`
    BAD_INPUT = auto()  # a mistake in a flag or a file
    ALL_TRIALS_FAILED = auto()
    OTHER_ERROR = auto()  # such as a full disk, or a cluster without room


class Action(Enum):
    """What the driver does with the run folder, once the state is in run.json."""

    NOTHING = auto()
    DELETE_RUN = auto()
    WRITE_SEARCH_TABLES = auto()  # trials.csv and its kin. Published results stay as they are.
    PUBLISH = auto()  # export and test the winners of the trials that have finished


@dataclass(frozen=True, kw_only=True)
class EndingFacts:
    """What the driver knows when its search ends early."""

    cause: Cause
    is_resume: bool = False
    has_finished_trials: bool = False
    is_taken_over: bool = False  # Another driver holds the run.
    is_run_missing: bool = False  # There is no run.json.
    is_storage_failing: bool = False  # The run folder cannot be read.
    is_stored_as_complete: bool = False  # run.json says so already.
    resumed_complete_run_unchanged: bool = False  # The resume changed none of the settings.
    has_published_models: bool = False
    would_lose_published_model: bool = False  # A published model has no finished replacement.


@dataclass(frozen=True, kw_only=True)
class Ending:
    """What the driver does about an early end."""

    state: FinalState | None  # for run.json. None leaves the file as it is.
    action: Action
    records_error: bool = False  # whether run.json gets the error's message
    suggests_resume: bool = False  # whether the user is shown the command that resumes


def decide_ending(facts: EndingFacts) -> Ending:
    """Return the final state of a run that has ended early, and what to do with its folder."""
    if facts.is_taken_over:
        return Ending(state=None, action=Action.NOTHING)
    if facts.is_run_missing:  # Tables without a run.json would only block the run's name.
        return Ending(state=None, action=Action.NOTHING)
    if facts.is_storage_failing:  # Overwriting a run.json that cannot be read may lose its results.
        return Ending(state=None, action=Action.NOTHING, suggests_resume=_can_resume_help(facts))

    state = _final_state(facts)
    return Ending(
        state=state,
        action=_action(facts),
        records_error=state != "complete" and facts.cause != Cause.SIGNAL,
        suggests_resume=_can_resume_help(facts),
    )


def _final_state(facts: EndingFacts) -> FinalState:
    """Choose the state that run.json is to hold."""
    if facts.is_stored_as_complete:  # The results were published before the error came.
        return "complete"
    if facts.resumed_complete_run_unchanged:  # Its results still match its settings.
        return "complete"
    if facts.cause == Cause.SIGNAL:
        return "interrupted"
    if facts.has_published_models:  # A run that has usable results has not failed.
        return "interrupted"
    return "failed"


def _action(facts: EndingFacts) -> Action:
    """Choose what to do with the run folder. Only a search stopped by a signal still publishes."""
    if _was_refused_before_any_trial(facts) and not facts.is_resume:
        return Action.DELETE_RUN  # Nothing has run, so the name stays free.
    if facts.cause != Cause.SIGNAL:
        return Action.WRITE_SEARCH_TABLES
    if facts.would_lose_published_model:  # Publishing would replace full results by partial ones.
        return Action.WRITE_SEARCH_TABLES
    return Action.PUBLISH


def _can_resume_help(facts: EndingFacts) -> bool:
    if facts.cause == Cause.ALL_TRIALS_FAILED:  # A resume does not run failed trials again.
        return False
    return not _was_refused_before_any_trial(facts)


def _was_refused_before_any_trial(facts: EndingFacts) -> bool:
    return facts.cause == Cause.BAD_INPUT and not facts.has_finished_trials
