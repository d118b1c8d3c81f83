"""Fill a run's `explain/` folder, for `ktray explain` and for the report.

The folder holds *exhibits*, each a table with its picture. Some show a model's *concepts*, which
are clusters of skills that it treats as related. The others *trace* one student: they show how the
model's beliefs change with each answer. An `irt` also shows the mastery of a whole class.

A stored model is loaded as a list of `Member`s, each one trained model. An ensemble has several,
and any other model has one. A run stores no log, only its predictions for held-out responses.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ktray.data.interactions import Interactions
from ktray.errors import InputError
from ktray.explain import held_out
from ktray.explain.capabilities import HasAttention, HasMemory
from ktray.explain.class_mastery import class_mastery_exhibits
from ktray.explain.exhibits import Exhibit, Written, write_exhibits
from ktray.explain.mastery_times import last_time
from ktray.explain.model_exhibits import SkillStructure
from ktray.explain.parameters.bkt_skills import write_bkt_skills
from ktray.explain.student_exhibits import StudentExhibits
from ktray.explain.student_mastery import student_mastery_exhibits
from ktray.export.member import Member, members_of
from ktray.models.registry import BASELINE, ENSEMBLE, IRT
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import find_model_row, read_leaderboard
from ktray.runs.weights import SavedModel, load_model
from ktray.sequences.histories import Histories
from ktray.sequences.vocabulary import Vocabulary
from ktray.storage import Location

_MAX_TRACED_RESPONSES = 5_000  # Tracing is slow, since a model reads them one at a time.


@dataclass(frozen=True)
class Explained:
    """What `explain_run` did, for the command line to report."""

    written: Written
    student: str | None  # the one who was traced
    concepts: dict[str, int]  # model → its number of concepts
    class_pictures: list[Location]  # of mastery, one for each irt
    student_pictures: list[Location]


@torch.no_grad()
def explain_run(
    folder: RunFolder,
    *,
    model: str | None = None,
    student: str | None = None,
    concepts: int | None = None,
    log: Interactions | None = None,
) -> Explained:
    """Write all the exhibits of `model`, or of every searched model, to the run's folder.

    The class is the students of `log`, or else the validation students in the run's stored
    predictions. `student` is traced, or else a typical one of the class. `concepts` fixes the
    number of concepts. Any mistake in these is refused before a file is written.
    """
    # All that can refuse an argument comes first, and the loops at the end write the files.
    saved = {name: load_model(folder, name) for name in _models_to_explain(folder, model)}
    models = {name: members_of(saved[name], beside=saved.values()) for name in saved}
    with_concepts = [name for name, members in models.items() if _has_concepts(name, members)]
    if concepts and not with_concepts:
        raise InputError(f"{', '.join(models)} has no concepts, so leave out --concepts.")

    written = Written()
    first_model = next(iter(models))  # All the models' predictions hold the same students.
    class_log = held_out.validation_log(folder, first_model) if log is None else log
    if student is None:
        student = _typical_student(class_log, folder.predictions(first_model), written.warnings)
    vocabulary = models[first_model][0].vocabulary  # A run's models all share one.
    history = None
    traced_part = None
    if student is not None:
        if log is None:
            history = _stored_history(folder, first_model, vocabulary, student)
            _warn_of_missing_columns(models, written.warnings)
        else:
            history = _history_in_log(log, vocabulary, student)
        traced_part = _truncate_long_history(history, student, written.warnings)
    structures = {  # A model with concepts is no ensemble, so it has only one member.
        name: _measure_structure(folder, name, models[name][0], concepts) for name in with_concepts
    }

    for name, members in models.items():
        written.files += write_bkt_skills(folder, name, saved[name])  # An older run lacks it.
        structure = structures.get(name)
        if structure is not None:
            write_exhibits(structure.exhibits(), folder.explain, written)
        if student is not None and traced_part is not None:
            builder = StudentExhibits(student, traced_part, name)
            write_exhibits(_student_exhibits(builder, members, structure), folder.explain, written)

    class_exhibits: list[Exhibit] = []
    student_exhibits: list[Exhibit] = []
    end_time = math.nan if log is None else last_time(vocabulary, log)
    for name, fits in _mastery_models(saved, vocabulary).items():
        if class_log is not None:
            class_name = "the run's validation students" if log is None else "the class"
            class_exhibits += class_mastery_exhibits(name, fits, class_log, class_name)
            _warn_of_untrained_skills(name, fits, class_log, written.warnings)
        if student is not None and history is not None:
            student_exhibits += student_mastery_exhibits(name, fits, student, history, end_time)
    write_exhibits([*class_exhibits, *student_exhibits], folder.explain, written)

    return Explained(
        written=written,
        student=student,
        concepts={name: structure.concepts.count for name, structure in structures.items()},
        class_pictures=written.pictures_of(class_exhibits),
        student_pictures=written.pictures_of(student_exhibits),
    )


@torch.no_grad()
def write_concepts(folder: RunFolder, model: str) -> list[str]:
    """Write a model's exhibits that show no student, if it has any. Return the warnings."""
    members = members_of(load_model(folder, model))
    written = Written()
    if _has_concepts(model, members):
        structure = _measure_structure(folder, model, members[0])
        write_exhibits(structure.exhibits(), folder.explain, written)
    return written.warnings


def searched_models(folder: RunFolder) -> list[str]:
    """List the models on a run's leaderboard, apart from the baseline and the ensemble."""
    return [name for name in read_leaderboard(folder)["model"] if name not in (BASELINE, ENSEMBLE)]


def _models_to_explain(folder: RunFolder, model: str | None) -> list[str]:
    """Return `model` if it is given, and else all the models but the baseline and the ensemble.

    A run that has no others, such as a retrained ensemble, gives those two instead.
    """
    # This raises an error for a run without results, so it is called even if no model is named.
    leaderboard_row = find_model_row(folder, model)
    if model:
        return [leaderboard_row["model"]]
    return searched_models(folder) or list(read_leaderboard(folder)["model"])


def _has_concepts(model: str, members: Sequence[Member]) -> bool:
    """Tell whether concepts are found for a model: a single one, with a memory or attention."""
    return model != ENSEMBLE and isinstance(members[0].model, HasMemory | HasAttention)


def _measure_structure(
    folder: RunFolder, model: str, member: Member, concept_count: int | None = None
) -> SkillStructure:
    """Measure how a model's skills influence one another, and cluster them into concepts.

    The model reads the stored validation histories, or random ones if the run stores none.
    """
    responses = held_out.validation_responses(folder, model)
    histories = held_out.as_histories(responses, member.vocabulary) if len(responses) else None
    return SkillStructure.of(member, histories, concept_count)


def _mastery_models(
    saved: Mapping[str, SavedModel], vocabulary: Vocabulary
) -> dict[str, list[Member]]:
    """Load each `irt` among the models with a member for every fit, as its export has them."""
    return {
        name: [Member(fit, vocabulary) for fit in model.fits]
        for name, model in saved.items()
        if all(fit.config.model == IRT for fit in model.fits)
    }


def _warn_of_untrained_skills(
    model: str, members: Sequence[Member], log: Interactions, warnings: list[str]
) -> None:
    """Add a warning if a log has skills that no member has trained on, and so gives no mastery."""
    skill_ids = members[0].vocabulary.skill_ids
    trained = {skill for member in members for skill in skill_ids[member.trained_skills]}
    untrained = [skill for skill in log.skills if skill not in trained]
    if untrained:
        warnings.append(
            f"{model} has not trained on {len(untrained):,} of the students' {len(log.skills):,} "
            f"skills, such as {untrained[0]!r}. Those have no mastery, and are left out."
        )


def _typical_student(
    log: Interactions | None, predictions: Location, warnings: list[str]
) -> str | None:
    """Choose the student at the upper quartile of history length: long enough to show change.

    `log` is None if the run's `predictions` hold no validation history. Then add a warning instead.
    """
    if log is None:
        warnings.append(
            f"The run stores no history to trace in {predictions.name}. Give a log with --data."
        )
        return None
    shortest_first = np.argsort(np.diff(log.offsets), kind="stable")
    return str(log.students[shortest_first[3 * len(shortest_first) // 4]])


def _history_in_log(log: Interactions, vocabulary: Vocabulary, student: str) -> Histories:
    """Encode one student's history from the log that was given with --data."""
    if student not in log.students:
        raise InputError(
            f"The data has no student {student!r}. Its ids look like {log.students[0]!r}."
        )
    return vocabulary.encode(log).take(np.array([log.students.get_loc(student)]))


def _stored_history(
    folder: RunFolder, model: str, vocabulary: Vocabulary, student: str
) -> Histories:
    """Rebuild one student's history from a model's stored predictions."""
    responses = held_out.student_responses(folder, model, student)
    if len(responses):
        return held_out.as_histories(responses, vocabulary)
    # The error shows the id of one stored student, so that the user can see what ids look like.
    first_row = held_out.read_first_predictions(folder, model, ["student"], 1, split="test")
    examples = first_row["student"]
    whom = f"held-out students, such as {examples[0]!r}" if len(examples) else "no student"
    raise InputError(
        f"The run {folder.name} has no whole history of the student {student!r}: it stores "
        f"the scored responses of {whom}. "
        "Check the id, or give the log that has this student with --data FILE."
    )


def _warn_of_missing_columns(models: Mapping[str, Sequence[Member]], warnings: list[str]) -> None:
    """Add a warning if any model reads times or other columns, which a stored history lacks."""
    affected = [
        name for name, members in models.items() if any(member.columns for member in members)
    ]
    if affected:
        warnings.append(
            f"The run stores no times or other columns, so the trace of {', '.join(affected)} is "
            "without them. To trace with them, give the log with --data."
        )


def _truncate_long_history(history: Histories, student: str, warnings: list[str]) -> Histories:
    """Keep only the start of a history that is too long to trace, and add a warning if so."""
    if history.responses <= _MAX_TRACED_RESPONSES:
        return history
    warnings.append(
        f"The student {student!r} has {history.responses:,} responses, of which the first "
        f"{_MAX_TRACED_RESPONSES:,} are traced, though {IRT}'s mastery takes in all. To trace "
        "later ones, give --data a file that has only those."
    )
    return history.cut(starts=np.array([0]), lengths=np.array([_MAX_TRACED_RESPONSES]))


def _student_exhibits(
    builder: StudentExhibits, members: Sequence[Member], structure: SkillStructure | None
) -> Iterator[Exhibit]:
    """Yield every exhibit about a student that this kind of model can show.

    `structure` has the model's concepts. It is None for an ensemble, and for a model with neither
    a memory nor attention, which can show only their predictions.
    """
    yield builder.skills(members)
    if structure is None:
        return
    member = structure.member
    if isinstance(member.model, HasMemory):
        yield builder.mastery(member, structure.concepts)
        yield builder.slots(member)
    if isinstance(member.model, HasAttention):
        yield builder.attention(member)
