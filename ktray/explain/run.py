"""Fill a run's `explain/` folder, for `ktray explain` and for the report.

The folder holds *exhibits*, each a table with its picture. Some show a model's *concepts*, which
are clusters of skills that it treats as related. The others *trace* one student: they show how the
model's beliefs change with each answer.

A stored model is loaded as a list of `Member`s, each one trained model. An ensemble has several,
and any other model has one. A run stores no log, only its predictions for held-out responses.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ktray.data.interactions import Interactions
from ktray.errors import InputError
from ktray.explain import held_out
from ktray.explain.capabilities import HasAttention, HasMemory
from ktray.explain.exhibits import Exhibit, Written, write_exhibits
from ktray.explain.model_exhibits import SkillStructure
from ktray.explain.student_exhibits import StudentExhibits
from ktray.export.member import Member, members_of
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import find_model_row, read_leaderboard
from ktray.runs.weights import load_model
from ktray.sequences.histories import Histories
from ktray.sequences.vocabulary import Vocabulary

_MAX_TRACED_RESPONSES = 5_000  # Tracing is slow, since a model reads them one at a time.


@dataclass(frozen=True)
class Explained:
    """What `explain_run` did, for the command line to report."""

    written: Written
    student: str | None  # the one who was traced
    concepts: dict[str, int]  # model → its number of concepts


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

    `student` is traced, or else a typical validation student. The history comes from `log` if that
    is given, and otherwise from the run's stored predictions. `concepts` fixes the number of
    concepts. Any mistake in these is refused before a file is written.
    """
    # All that can refuse an argument comes first, and the loop at the end writes the files.
    saved = {name: load_model(folder, name) for name in _models_to_explain(folder, model)}
    models = {name: members_of(saved[name], beside=saved.values()) for name in saved}
    with_concepts = [name for name, members in models.items() if _has_concepts(name, members)]
    if concepts and not with_concepts:
        raise InputError(f"{', '.join(models)} has no concepts, so leave out --concepts.")

    written = Written()
    first_model = next(iter(models))  # All the models' predictions hold the same students.
    if student is None:
        student = _typical_student(folder, first_model, written.warnings)
    history = None
    if student is not None:
        vocabulary = models[first_model][0].vocabulary  # A run's models all share one.
        if log is None:
            history = _stored_history(folder, first_model, vocabulary, student)
            _warn_of_missing_columns(models, written.warnings)
        else:
            history = _history_in_log(log, vocabulary, student)
        history = _truncate_long_history(history, student, written.warnings)
    structures = {  # A model with concepts is no ensemble, so it has only one member.
        name: _measure_structure(folder, name, models[name][0], concepts) for name in with_concepts
    }

    for name, members in models.items():
        structure = structures.get(name)
        if structure is not None:
            write_exhibits(structure.exhibits(), folder.explain, written)
        if student is not None and history is not None:
            builder = StudentExhibits(student, history, name)
            write_exhibits(_student_exhibits(builder, members, structure), folder.explain, written)
    concept_counts = {name: structure.concepts.count for name, structure in structures.items()}
    return Explained(written, student, concept_counts)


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


def _typical_student(folder: RunFolder, model: str, warnings: list[str]) -> str | None:
    """Choose a validation student to trace. If the run stores none, add a warning instead."""
    responses = held_out.validation_responses(folder, model)
    if len(responses):
        return held_out.typical_student(responses)
    warnings.append(
        f"The run stores no history to trace in {folder.predictions(model).name}. "
        "Give --student and --data."
    )
    return None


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
            "without them. To trace with them, give --student and --data."
        )


def _truncate_long_history(history: Histories, student: str, warnings: list[str]) -> Histories:
    """Keep only the start of a history that is too long to trace, and add a warning if so."""
    if history.responses <= _MAX_TRACED_RESPONSES:
        return history
    warnings.append(
        f"The student {student!r} has {history.responses:,} responses, of which the first "
        f"{_MAX_TRACED_RESPONSES:,} are traced. To trace later ones, give --data a file that has "
        "only those."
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
