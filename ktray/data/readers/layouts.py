"""The tables that ktray knows by their header. To add one, add a row."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Names match whatever their case and punctuation. `a + b` joins two columns."""

    name: str
    signature: str = ""  # the columns that identify it
    roles: Mapping[str, str] = field(default_factory=dict)  # role → its names, the best first
    skill_separator: str = ""  # a pattern, besides `~~`
    no_skill: tuple[str, ...] = ()  # cells that mean an empty one
    not_answers: Mapping[str, str] = field(default_factory=dict)  # outcome → what such a row is
    asked: str = ""  # the column of times that stamp the asking, and not the answer
    choice: str = ""  # the column of outcomes that are right where they equal the role `key`
    empty_choice_is_wrong: bool = False
    file_is_student: bool = False
    is_companion: bool = False  # it holds no answers, but more columns for each `event`
    without_times: str = ""  # where they are to be found
    note: str = ""
    encoding: str = ""
    unquoted: bool = False  # quotation marks are part of the text


# Besides the roles of `Interactions`: `answer` is an id that tells copies and gives an order, `tie`
# orders the rows of one time within a `tie_group`, and only `attempt` 1 is a response.
_DATASHOP = Layout(
    name="DataShop",
    signature="Anon Student Id, Problem Name, Step Name",
    roles={
        "student": "Anon Student Id",
        "item": "Problem Name + Step Name",
        "correct": "First Attempt, Correct First Attempt",
        "time": "First Transaction Time, Step Start Time",
    },
    no_skill=(".",),
    not_answers={"study": "study trial"},
    asked="Step Start Time",
    unquoted=True,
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

LAYOUTS = (
    Layout(
        name="ASSISTments 2012",
        signature="user_id, problem_id, skill_id, start_time, correct, problem_log_id",
        roles={"skill": "skill_id", "skill_name": "skill", "time": "start_time"},
        asked="start_time",
        no_skill=("NA",),
    ),
    Layout(
        name="ASSISTments 2009",
        signature="order_id, user_id, problem_id, skill_id, correct, original",
        skill_separator="_",
        no_skill=("NA",),
        encoding="latin-1",
    ),
    Layout(
        name="ASSISTments 2009, some columns",
        signature="order_id, user_id, problem_id, skill_id, correct",
        skill_separator=r"(?<=\d)_(?=\d)",
        no_skill=("NA",),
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
        asked="startTime",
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
        without_times="Eedi keeps their dates in the column 'DateAnswered' of its answer metadata. "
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
        no_skill=("-1",),
        asked="timestamp",
        choice="user_answer",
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
        choice="place_answered",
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
)

# A table beside the answers, in their folder.
COMPANIONS = (
    Layout(
        name="Eedi's answer metadata",
        signature="AnswerId, DateAnswered",
        roles={"event": "AnswerId", "time": "DateAnswered"},
        is_companion=True,
    ),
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

# Any other table. These names also fill the roles that a known layout leaves open.
TABLE = Layout(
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

# How Moodle's database grades a question, and its states of one that has no grade.
MOODLE_SCORES = {
    "gradedright": float("inf"),
    "mangrright": float("inf"),
    "gradedpartial": 0.5,
    "mangrpartial": 0.5,
    "gradedwrong": float("-inf"),
    "mangrwrong": float("-inf"),
}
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

# The second table of --items.
ITEM_LAYOUTS = (
    Layout(
        name="EdNet",
        signature="question_id, bundle_id, explanation_id, correct_answer, tags",
        roles={"key": "correct_answer"},
        skill_separator=";",
        no_skill=("-1",),
    ),
    replace(_EDUSTUDIO, signature="exer_id:token"),
    Layout(name="Riiid", signature="question_id, bundle_id, tags", skill_separator=r"\s+"),
    Layout(name="Eedi", signature="QuestionId, SubjectId", roles={"skill": "SubjectId"}),
    Layout(name="Junyi", signature="name, topic", roles={"item": "name"}),
)
