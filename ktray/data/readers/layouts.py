"""The tables that ktray knows by their header. To add one, add a row."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Names match whatever their case and punctuation. `a + b` joins two columns."""

    name: str
    signature: str = ""  # the columns that identify it
    roles: Mapping[str, str] = field(default_factory=dict)  # role → its names, the best first
    skill_separator: str = ""  # a pattern, besides `~~`
    no_skill: tuple[str, ...] = ()  # cells that mean an empty one
    lecture: tuple[str, ...] = ()  # the outcomes of a row that is not an answer
    encoding: str = ""
    unquoted: bool = False  # quotation marks are part of the text


LAYOUTS = (
    Layout(
        name="ASSISTments 2012",
        signature="user_id, problem_id, skill_id, start_time, correct, problem_log_id",
        roles={"skill": "skill_id", "skill_name": "skill", "time": "start_time"},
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
        name="ASSISTments 2015",
        signature="user_id, log_id, sequence_id, correct",
        roles={"skill": "skill_id, sequence_id"},
    ),
    Layout(
        name="ASSISTments 2017",
        signature="studentId, problemId, skill, startTime, correct",
        roles={"time": "startTime"},
    ),
    Layout(
        name="DataShop",
        signature="Anon Student Id, Problem Name, Step Name",
        roles={
            "student": "Anon Student Id",
            "item": "Problem Name + Step Name",
            "correct": "First Attempt, Correct First Attempt",
            "time": "First Transaction Time, Step Start Time",
        },
        no_skill=(".",),
        unquoted=True,
    ),
    Layout(
        name="Riiid",
        signature="user_id, content_id, answered_correctly",
        roles={"item": "content_id", "bundle": "task_container_id"},
        lecture=("-1", "-1.0"),
    ),
    Layout(name="Junyi", signature="user_id, exercise, time_done", roles={"time": "time_done"}),
    Layout(name="Eedi", signature="UserId, QuestionId, AnswerId, IsCorrect"),
    Layout(name="Gervet et al.", signature="user_id, item_id, timestamp, correct, skill_id"),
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
        "knowledge_component, concept, concept_id, concepts, skill_name, topic, topic_id, tags",
        "correct": "correct, is_correct, answered_correctly, correctness, outcome, result, score",
        "item": "item_id, item, problem_id, question_id, exercise_id, problem, question, "
        "exercise, content_id, qid",
        "time": "timestamp, datetime, answered_at, submitted_at, date_answered, start_time, "
        "date + time, date, created_at, time",
        "answer": "order_id, log_id, problem_log_id, interaction_id, event_id",
        "skill_name": "skill_name",
        "fold": "fold",
    },
)

# The second table of --items.
ITEM_LAYOUTS = (
    Layout(name="Riiid", signature="question_id, bundle_id, tags", skill_separator=r"\s+"),
    Layout(name="Eedi", signature="QuestionId, SubjectId", roles={"skill": "SubjectId"}),
    Layout(name="Junyi", signature="name, topic", roles={"item": "name"}),
)
