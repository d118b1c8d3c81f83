"""Filling a run's explain/ folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ktray.data.histories import Histories
from ktray.data.interactions import Interactions
from ktray.errors import InputError
from ktray.explain import held_out
from ktray.explain.exhibits import Exhibit, Written, write_exhibits
from ktray.explain.of_model import Structure
from ktray.explain.of_student import Student
from ktray.explain.subject import HasAttention, HasMemory, Subject, subjects_of
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.runs.folder import RunFolder
from ktray.runs.weights import SavedModel


@dataclass(frozen=True)
class Explained:
    written: Written
    student: str | None
    concepts: dict[str, int]  # model → how many it has


@torch.no_grad()
def explain_run(
    folder: RunFolder,
    *,
    model: str | None = None,
    student: str | None = None,
    concepts: int | None = None,
    log: Interactions | None = None,
) -> Explained:
    """All that `model` can show, or else each searched model. `log` has the student's history.

    Without `student`, a typical one of the validation students is traced.
    """
    models = {name: _load(folder, name) for name in _choose_models(folder, model)}
    if concepts and not any(_has_concepts(*pair) for pair in models.items()):
        raise InputError(f"{', '.join(models)} has no concepts, so leave out --concepts.")
    first, written = next(iter(models)), Written()
    if student is None and len(stored := held_out.validation_responses(folder, first)):
        student = held_out.typical_student(stored)
    if student is None:
        history = None
        written.warnings.append("The run stores no history to trace. Give --student and --data.")
    else:
        history = _history(folder, first, models[first][0], student, log)
    structures = {
        name: _structure(folder, name, members[0], concepts)
        for name, members in models.items()
        if _has_concepts(name, members)
    }
    for name, members in models.items():
        if name in structures:
            write_exhibits(structures[name].exhibits(), folder.explain, written)
        if student is not None and history is not None:
            exhibits = _of_student(Student(student, history, name), members, structures.get(name))
            write_exhibits(exhibits, folder.explain, written)
    return Explained(written, student, {n: found.concepts.count for n, found in structures.items()})


@torch.no_grad()
def write_concepts(folder: RunFolder, model: str) -> list[str]:
    """The exhibits that show no student, if the model has any. Returns warnings."""
    members, written = _load(folder, model), Written()
    if _has_concepts(model, members):
        write_exhibits(_structure(folder, model, members[0]).exhibits(), folder.explain, written)
    return written.warnings


def searched_models(folder: RunFolder) -> list[str]:
    return [name for name in _saved_models(folder) if name not in (BASELINE, ENSEMBLE)]


def _saved_models(folder: RunFolder) -> list[str]:
    ranked = (
        folder.read_table("leaderboard")["model"] if folder.table("leaderboard").exists() else []
    )
    return [name for name in ranked if folder.weights(name).exists()]


def _choose_models(folder: RunFolder, model: str | None) -> list[str]:
    if not (saved := _saved_models(folder)):
        raise InputError(
            f"The run {folder.name} has no trained model in models/, and its state is "
            f"{folder.read_record().state}. Let it finish, or carry it on with "
            "ktray search --resume."
        )
    if model is None:
        return searched_models(folder) or saved
    if model.lower() not in saved:
        raise InputError(
            f"The run {folder.name} has no model {model!r}. It has {', '.join(saved)}."
        )
    return [model.lower()]


def _load(folder: RunFolder, model: str) -> list[Subject]:
    return subjects_of(SavedModel.read(folder.weights(model)))


def _has_concepts(model: str, members: Sequence[Subject]) -> bool:
    return model != ENSEMBLE and isinstance(members[0].model, HasMemory | HasAttention)


def _structure(
    folder: RunFolder, model: str, subject: Subject, count: int | None = None
) -> Structure:
    stored = held_out.validation_responses(folder, model)
    histories = held_out.as_histories(stored, subject.vocabulary) if len(stored) else None
    return Structure.of(subject, histories, count)


def _history(
    folder: RunFolder, model: str, subject: Subject, student: str, log: Interactions | None
) -> Histories:
    if log is not None:
        if student not in log.students:
            raise InputError(
                f"The data has no student {student!r}. Its ids look like {log.students[0]!r}."
            )
        return subject.vocabulary.encode(log).take(np.array([log.students.get_loc(student)]))
    if len(responses := held_out.responses_of(folder, model, student)):
        return held_out.as_histories(responses, subject.vocabulary)
    example = held_out.first_rows(folder, model, ["student"], 1, split="test")["student"]
    held = f"only held-out students, such as {example[0]!r}" if len(example) else "no student"
    raise InputError(
        f"The run {folder.name} has no history of the student {student!r}: it stores {held}. "
        "Check the id, or give the log that has this student with --data FILE."
    )


def _of_student(
    student: Student, members: Sequence[Subject], structure: Structure | None
) -> Iterator[Exhibit]:
    yield student.skills(members)
    if structure and isinstance(structure.subject.model, HasMemory):
        yield student.mastery(structure.subject, structure.concepts)
        yield student.slots(structure.subject)
    if structure and isinstance(structure.subject.model, HasAttention):
        yield student.attention(structure.subject)
