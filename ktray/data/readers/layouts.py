"""The exports that ktray recognises by their header. To add one, add a `Layout` to `LOG_LAYOUTS`.

A layout says which column plays which role. The roles are:

| role | the column holds |
|---|---|
| `student`, `item`, `skill`, `correct`, `time`, `fold` | what `Interactions` has under that name |
| `skill_name` | a readable name for the skill's id |
| `bundle` | an id that is shared by answers that were handed in together |
| `answer` | an answer's id, which reveals copied rows, and gives an order if there are no times |
| `event` | an answer's id, by which a companion table is joined |
| `key` | the right option, where `correct` holds the option that the student chose |
| `attempt` | the attempt's number. Only attempt 1 is a response. |
| `tie`, `tie_group` | `tie` orders the rows of one time within each `tie_group` |
| `repeat`, `mask` | pyKT's marks for a copied answer, and for one that is not to be scored |
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Layout:
    """One kind of export: how to recognise it, what its columns mean, and its quirks.

    A list of column names is written as one string, such as "timestamp, date + time", in which
    `a + b` joins two columns. Names match whatever their case and punctuation.
    """

    name: str
    signature: str = ""  # the columns that a header must have to be of this layout
    roles: Mapping[str, str] = field(default_factory=dict)  # role → its columns, the best first
    skill_separator: str = ""  # a regular expression for what separates skills, besides `~~`
    no_skill_cells: tuple[str, ...] = ()  # what the export writes for a row without a skill
    # An outcome that marks a row as no answer → what such a row is, such as a lecture.
    not_answers: Mapping[str, str] = field(default_factory=dict)
    asked_at_column: str = ""  # a time column that stamps the asking, and not the answer
    choice_column: str = ""  # holds the chosen option, which is right if it equals the role `key`
    empty_choice_is_wrong: bool = False  # Otherwise a row without a choice is dropped.
    file_is_student: bool = False  # Each file holds one student, whose id is the file's name.
    is_companion: bool = False  # The table has no answers, but more columns for each `event`.
    missing_times_advice: str = ""  # advice on where to find the times, for a log that lacks them
    note: str = ""  # shown to the user whenever a file has this layout
    encoding: str | None = None  # applies unless --encoding is given; None is UTF-8
    quotes_are_text: bool = False  # Quotation marks are part of a cell, and do not enclose it.

    def names_for(self, role: str) -> list[str]:
        """List the names that a role's column may have in this layout, the best first."""
        if role not in self.roles:
            return []
        return self.roles[role].split(", ")


_DATASHOP = Layout(
    name="DataShop",
    signature="Anon Student Id, Problem Name, Step Name",
    roles={
        "student": "Anon Student Id",
        "item": "Problem Name + Step Name",
        "correct": "First Attempt, Correct First Attempt",
        "time": "First Transaction Time, Step Start Time",
    },
    no_skill_cells=(".",),
    not_answers={"study": "study trial"},
    asked_at_column="Step Start Time",
    quotes_are_text=True,
)
_EDUSTUDIO = Layout(
    name="EduStudio",
    signature="stu_id:token, exer_id:token, label:float",
    roles={
        "student": "stu_id:token",
        "item": "exer_id:token",
        "skill": "cpt_seq:token_seq",
        "correct": "label:float",
        "time": "start_timestamp:float",
        "tie": "order_id:float, order_id:token, order:token",
    },
    skill_separator=",",
)
PYKT = Layout(
    name="pyKT",
    signature="uid, responses",
    roles={
        "student": "uid",
        "item": "questions",
        "skill": "concepts",
        "correct": "responses",
        "time": "timestamps",
        "repeat": "is_repeat",
        "mask": "selectmasks",
    },
    skill_separator="_",
)

# The layouts of logs. The first whose signature is in the header wins, so specific ones go first.
LOG_LAYOUTS = (
    Layout(
        name="ASSISTments 2012",
        signature="user_id, problem_id, skill_id, start_time, correct, problem_log_id",
        roles={"skill": "skill_id", "skill_name": "skill", "time": "start_time"},
        asked_at_column="start_time",
        no_skill_cells=("NA",),
    ),
    Layout(
        name="ASSISTments 2009",
        signature="order_id, user_id, problem_id, skill_id, correct, original",
        skill_separator="_",
        no_skill_cells=("NA",),
        encoding="latin-1",
    ),
    Layout(
        name="ASSISTments 2009, some columns",
        signature="order_id, user_id, problem_id, skill_id, correct",
        skill_separator=r"(?<=\d)_(?=\d)",
        no_skill_cells=("NA",),
    ),
    Layout(
        name="FORGET-SE",
        signature="user_id, qid, sequence_id, log_id, correct",
        roles={"skill": "sequence_id", "time": "log_id"},
    ),
    Layout(
        name="ASSISTments 2015",
        signature="user_id, log_id, sequence_id, correct",
        roles={"skill": "skill_id, sequence_id"},
    ),
    Layout(
        name="ASSISTments 2017",
        signature="studentId, problemId, skill, startTime, correct",
        roles={"time": "startTime"},
        asked_at_column="startTime",
    ),
    replace(
        _DATASHOP,
        name="DataShop transactions",
        signature="Anon Student Id, Attempt At Step, Outcome",
        roles={**_DATASHOP.roles, "correct": "Outcome", "attempt": "Attempt At Step"},
    ),
    replace(
        _DATASHOP,
        name="DataShop transactions, some columns",
        signature="Anon Student Id, Problem Name, Step Name, Outcome",
        note="Without the column 'Attempt At Step', each retry and hint counts as a response. "
        "For first attempts alone, export that column too, or use the student-step export.",
    ),
    _DATASHOP,
    Layout(
        name="Riiid",
        signature="user_id, content_id, answered_correctly",
        roles={"item": "content_id", "bundle": "task_container_id"},
        not_answers={"-1": "lecture", "-1.0": "lecture"},
    ),
    Layout(name="Junyi", signature="user_id, exercise, time_done", roles={"time": "time_done"}),
    Layout(
        name="Junyi 2020",
        signature="uuid, ucid, upid, problem_number, is_correct",
        roles={
            "student": "uuid",
            "skill": "ucid",
            "item": "upid",
            "time": "timestamp_TW",
            "tie_group": "ucid",
            "tie": "problem_number",
        },
    ),
    Layout(
        name="Eedi",
        signature="UserId, QuestionId, AnswerId, IsCorrect",
        roles={"event": "AnswerId"},
        missing_times_advice="Eedi keeps their dates in the column 'DateAnswered' "
        "of its answer metadata. "
        "Put that file and this one into a folder of their own, and name the folder.",
    ),
    Layout(
        name="EdNet KT1",
        signature="timestamp, solving_id, question_id, user_answer",
        roles={
            "correct": "correct, is_correct, user_answer",
            "key": "correct_answer",
            "bundle": "solving_id",
        },
        skill_separator=";",
        no_skill_cells=("-1",),
        asked_at_column="timestamp",
        choice_column="user_answer",
        file_is_student=True,
    ),
    Layout(
        name="Slepemapy",
        signature="user, place_asked, place_answered",
        roles={
            "item": "place_asked",
            "correct": "place_answered",
            "key": "place_asked",
            "time": "inserted",
        },
        choice_column="place_answered",
        empty_choice_is_wrong=True,
    ),
    _EDUSTUDIO,
    Layout(
        name="pyedmine",
        signature="user_id, seq_len, question_seq",
        roles={
            "item": "question_seq",
            "skill": "concept_seq",
            "correct": "correctness_seq, correct_seq",
            "time": "time_seq",
        },
    ),
    Layout(name="Gervet et al.", signature="user_id, item_id, timestamp, correct, skill_id"),
    PYKT,
)

# Tables that stand in a folder beside the answers, and add columns to them.
COMPANION_LAYOUTS = (
    Layout(
        name="Eedi's answer metadata",
        signature="AnswerId, DateAnswered",
        roles={"event": "AnswerId", "time": "DateAnswered"},
        is_companion=True,
    ),
)

# The layout of any other table. Its names also fill the roles that a known layout leaves open.
GENERIC_TABLE = Layout(
    name="table",
    roles={
        "student": "student_id, student, user_id, user, learner_id, learner, pupil_id, pupil, "
        "uid, anon_student_id, username, student_name",
        "skill": "skill, skill_id, skills, skill_ids, kc, kc_id, kcs, kc_default, "
        "knowledge_component, concept, concept_id, concepts, skill_name, topic, topic_id, tags, "
        "objective_id, objective, learning_objective",
        "correct": "correct, is_correct, answered_correctly, correctness, outcome, result, score",
        "item": "item_id, item, problem_id, question_id, exercise_id, problem, question, "
        "exercise, content_id, qid",
        "time": "timestamp, datetime, answered_at, submitted_at, date_answered, start_time, "
        "date + time, date, created_at, time, event_time, event_timestamp",
        "answer": "order_id, log_id, problem_log_id, interaction_id, event_id",
        "skill_name": "skill_name",
        "fold": "fold",
        "bundle": "bundle_id, bundle, task_container_id, solving_id, testlet_id, testlet, "
        "submission_id",
    },
)

# The states of a graded question in Moodle's database, as scores. The infinite ones are right and
# wrong under any --pass-mark.
MOODLE_SCORES = {
    "gradedright": float("inf"),
    "mangrright": float("inf"),
    "gradedpartial": 0.5,
    "mangrpartial": 0.5,
    "gradedwrong": float("-inf"),
    "mangrwrong": float("-inf"),
}
# The states of a question that has no grade in Moodle.
MOODLE_UNGRADED = (
    "notstarted",
    "todo",
    "invalid",
    "complete",
    "needsgrading",
    "finished",
    "gaveup",
    "mangrfinished",
    "mangrgaveup",
)

# The layouts of the table that --items names, which gives each item's skills.
ITEM_LAYOUTS = (
    Layout(
        name="EdNet",
        signature="question_id, bundle_id, explanation_id, correct_answer, tags",
        roles={"key": "correct_answer"},
        skill_separator=";",
        no_skill_cells=("-1",),
    ),
    replace(_EDUSTUDIO, signature="exer_id:token"),
    Layout(name="Riiid", signature="question_id, bundle_id, tags", skill_separator=r"\s+"),
    Layout(name="Eedi", signature="QuestionId, SubjectId", roles={"skill": "SubjectId"}),
    Layout(name="Junyi", signature="name, topic", roles={"item": "name"}),
)
