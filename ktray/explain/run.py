"""Filling a run's explain/ folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ktray.data.interactions import Interactions
from ktray.errors import InputError
from ktray.explain import held_out
from ktray.explain.capabilities import HasAttention, HasMemory
from ktray.explain.exhibits import Exhibit, Written, write_exhibits
from ktray.explain.model_exhibits import Structure
from ktray.explain.student_exhibits import Student
from ktray.export.member import Member, members_of
from ktray.models.registry import BASELINE, ENSEMBLE
from ktray.runs.folder import RunFolder
from ktray.runs.leaderboard import choose_model, read_leaderboard
from ktray.runs.weights import load_model
from ktray.sequences.histories import Histories

_MOST_TRACED = 5_000  # responses, which every model takes in one at a time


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
        written.warnings.append(
            f"The run stores no history to trace in {folder.predictions(first).name}. "
            "Give --student and --data."
        )
    else:
        history = _history(folder, first, models[first][0], student, log)
        if log is None:
            written.warnings += _lacking_columns(models)
        if history.responses > _MOST_TRACED:
            written.warnings.append(
                f"The student {student!r} has {history.responses:,} responses, of which the first "
                f"{_MOST_TRACED:,} are traced. For a later stretch, give it alone with --data."
            )
            history = history.cut(np.array([0]), np.array([_MOST_TRACED]))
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
    return [name for name in read_leaderboard(folder)["model"] if name not in (BASELINE, ENSEMBLE)]


def _choose_models(folder: RunFolder, model: str | None) -> list[str]:
    chosen = [choose_model(folder, model)["model"]]
    return chosen if model else searched_models(folder) or [*read_leaderboard(folder)["model"]]


def _load(folder: RunFolder, model: str) -> list[Member]:
    return members_of(load_model(folder, model))


def _has_concepts(model: str, members: Sequence[Member]) -> bool:
    return model != ENSEMBLE and isinstance(members[0].model, HasMemory | HasAttention)


def _structure(
    folder: RunFolder, model: str, member: Member, count: int | None = None
) -> Structure:
    stored = held_out.validation_responses(folder, model)
    histories = held_out.as_histories(stored, member.vocabulary) if len(stored) else None
    return Structure.of(member, histories, count)


def _history(
    folder: RunFolder, model: str, member: Member, student: str, log: Interactions | None
) -> Histories:
    if log is not None:
        if student not in log.students:
            raise InputError(
                f"The data has no student {student!r}. Its ids look like {log.students[0]!r}."
            )
        return member.vocabulary.encode(log).take(np.array([log.students.get_loc(student)]))
    if len(responses := held_out.responses_of(folder, model, student)):
        return held_out.as_histories(responses, member.vocabulary)
    example = held_out.first_rows(folder, model, ["student"], 1, split="test")["student"]
    held = f"held-out students, such as {example[0]!r}" if len(example) else "no student"
    raise InputError(
        f"The run {folder.name} has no whole history of the student {student!r}: it stores "
        f"the scored responses of {held}. "
        "Check the id, or give the log that has this student with --data FILE."
    )


def _lacking_columns(models: dict[str, list[Member]]) -> list[str]:
    """Warn of the models that read more of a history than a run stores."""
    readers = [name for name in models if any(member.columns for member in models[name])]
    if not readers:
        return []
    return [
        f"The run stores no times or other columns, so the trace of {', '.join(readers)} is "
        "without them. To trace with them, give --student and --data."
    ]


def _of_student(
    student: Student, members: Sequence[Member], structure: Structure | None
) -> Iterator[Exhibit]:
    yield student.skills(members)
    if structure and isinstance(structure.member.model, HasMemory):
        yield student.mastery(structure.member, structure.concepts)
        yield student.slots(structure.member)
    if structure and isinstance(structure.member.model, HasAttention):
        yield student.attention(structure.member)
