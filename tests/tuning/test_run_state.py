"""What becomes of a run whose search ends early, as a table."""

import pytest

from ktray.tuning.run_state import Action, Cause, Ending, EndingFacts, decide_ending

SIGNAL = Cause.SIGNAL
BAD_INPUT = Cause.BAD_INPUT
ALL_FAILED = Cause.ALL_TRIALS_FAILED
ERROR = Cause.OTHER_ERROR

NOTHING = Action.NOTHING
DELETE = Action.DELETE_RUN
TABLES = Action.WRITE_SEARCH_TABLES
PUBLISH = Action.PUBLISH

# Situations, as the facts that are true in them:
BEFORE_ANY_TRIAL = set()
AFTER_TRIALS = {"has_finished_trials"}
RESUME_BEFORE_ANY_TRIAL = {"is_resume"}
JUST_PUBLISHED = AFTER_TRIALS | {"is_stored_as_complete", "has_published_models"}
RESUME_OF_PUBLISHED = AFTER_TRIALS | {"is_resume", "has_published_models"}
UNCHANGED_RESUME = RESUME_OF_PUBLISHED | {"resumed_complete_run_unchanged"}
HALF_REPLACED = RESUME_OF_PUBLISHED | {"would_lose_published_model"}
TAKEN_OVER = {"is_taken_over"}
RUN_MISSING = {"is_run_missing"}
STORAGE_FAILING = {"is_storage_failing"}

ENDINGS = [
    # cause      situation                state          action   records error, suggests resume
    (SIGNAL,     BEFORE_ANY_TRIAL,        "interrupted", PUBLISH, False, True),
    (SIGNAL,     AFTER_TRIALS,            "interrupted", PUBLISH, False, True),
    (SIGNAL,     RESUME_OF_PUBLISHED,     "interrupted", PUBLISH, False, True),
    (SIGNAL,     HALF_REPLACED,           "interrupted", TABLES,  False, True),
    (SIGNAL,     UNCHANGED_RESUME,        "complete",    PUBLISH, False, True),
    (SIGNAL,     TAKEN_OVER,              None,          NOTHING, False, False),
    (ERROR,      BEFORE_ANY_TRIAL,        "failed",      TABLES,  True,  True),
    (ERROR,      AFTER_TRIALS,            "failed",      TABLES,  True,  True),
    (ERROR,      RESUME_OF_PUBLISHED,     "interrupted", TABLES,  True,  True),
    (ERROR,      UNCHANGED_RESUME,        "complete",    TABLES,  False, True),
    (ERROR,      JUST_PUBLISHED,          "complete",    TABLES,  False, True),
    (ERROR,      RUN_MISSING,             None,          NOTHING, False, False),
    (ERROR,      STORAGE_FAILING,         None,          NOTHING, False, True),
    (BAD_INPUT,  BEFORE_ANY_TRIAL,        "failed",      DELETE,  True,  False),
    (BAD_INPUT,  RESUME_BEFORE_ANY_TRIAL, "failed",      TABLES,  True,  False),
    (BAD_INPUT,  AFTER_TRIALS,            "failed",      TABLES,  True,  True),
    (BAD_INPUT,  TAKEN_OVER,              None,          NOTHING, False, False),
    (BAD_INPUT,  STORAGE_FAILING,         None,          NOTHING, False, False),
    (ALL_FAILED, AFTER_TRIALS,            "failed",      TABLES,  True,  False),
]  # fmt: skip


@pytest.mark.parametrize(
    ("cause", "situation", "state", "action", "records_error", "suggests_resume"), ENDINGS
)
def test_the_ending_follows_from_the_facts(
    cause, situation, state, action, records_error, suggests_resume
):
    facts = EndingFacts(cause=cause, **dict.fromkeys(situation, True))
    assert decide_ending(facts) == Ending(
        state=state, action=action, records_error=records_error, suggests_resume=suggests_resume
    )
