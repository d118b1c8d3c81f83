"""Compare irt's mastery, and other models' traces of a student, with the simulator's truth.

python -m benchmarks.mastery
"""

import argparse

import numpy as np
import pandas as pd

from ktray.data.dataset import Dataset
from ktray.data.simulator import Simulation, chance_of_right_answer, simulate
from ktray.data.split import TEST, split_students
from ktray.explain.capabilities import HasMemory
from ktray.explain.model_exhibits import SkillStructure
from ktray.explain.traces import Trace, trace_concepts, trace_skills
from ktray.export.member import Member
from ktray.mastery.estimates import Queries, mastery_in_histories
from ktray.models.registry import IRT
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.histories import student_of_rows
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.tuning.space.spaces import standard_space

MODELS = (IRT, "dkvmn", "sakt")


def score_mastery(member: Member, data: EncodedDataset, simulation: Simulation) -> dict[str, float]:
    """Compare irt's mastery with the truth, before each test response that has exactly one skill.

    The true chance is that of an item of no difficulty of its own, with its guesses and slips.
    """
    students = data.students(TEST)
    histories = data.histories.take(students)
    assert histories.columns is not None
    skills = histories.sets[histories.skill_set]  # [responses, most skills], padded with −1
    student = student_of_rows(histories)
    position = np.arange(histories.responses) - histories.offsets[student]
    queries = Queries(student, position, skills[:, 0], histories.columns[:, 0].copy())
    estimate = mastery_in_histories([member], histories, queries)

    has_one_skill = (skills >= 0).sum(axis=1) == 1
    chance = chance_of_right_answer(simulation.mastery[data.histories.rows_of(students)])
    is_covered = (estimate.low <= chance) & (chance <= estimate.high)
    scores = {
        "r": np.corrcoef(estimate.mastery[has_one_skill], chance[has_one_skill])[0, 1],
        "coverage": is_covered[has_one_skill].mean(),
        "interval's width": (estimate.high - estimate.low)[has_one_skill].mean(),
        "bias": (estimate.mastery - chance)[has_one_skill].mean(),
    }
    return {name: round(float(score), 3) for name, score in scores.items()}


def correlations(member: Member, data: EncodedDataset, simulation: Simulation) -> dict[str, float]:
    """Return Pearson's r between each estimate of mastery and the true mastery.

    Both are taken just before each of the test students' responses that has exactly one skill.
    """
    concepts = None
    if isinstance(member.model, HasMemory):
        concepts = SkillStructure.of(member, data.fold_histories(0)).concepts
    overall_rate = data.fold_histories(0).correct.mean()

    tables = []
    for student in data.students(TEST):
        selection = np.array([student])
        history = data.histories.take(selection)
        skills = history.sets[history.skill_set]  # [responses, most skills], padded with −1
        first_skills = skills[:, 0]

        table = pd.DataFrame({"truth": simulation.mastery[data.histories.rows_of(selection)]})
        skill_trace = trace_skills([member], history)
        table["success on the skill"] = _value_at_each_response(skill_trace, first_skills)
        if concepts is not None:
            concept_of_skill = pd.Series(concepts.numbers, index=concepts.skills)
            concept_trace = trace_concepts(member, history, concepts)
            table["mastery of the concept"] = _value_at_each_response(
                concept_trace, concept_of_skill[first_skills].to_numpy()
            )
        table["running mean"] = _running_mean(skills, history.correct, overall_rate)
        has_one_skill = (skills >= 0).sum(axis=1) == 1
        tables.append(table[has_one_skill])

    estimates = pd.concat(tables, ignore_index=True)
    truth = estimates.pop("truth")
    return estimates.corrwith(truth).round(3).to_dict()


def _value_at_each_response(trace: Trace, subjects: np.ndarray) -> np.ndarray:
    """Look up the trace just before each response, for the skill or concept in `subjects`."""
    trace_rows = pd.Index(trace.rows).get_indexer(subjects)
    return trace.values[trace_rows, np.arange(len(subjects))]


def _running_mean(skills: np.ndarray, correct: np.ndarray, overall_rate: float) -> np.ndarray:
    """Return, for each response, the share of right answers so far on its first skill.

    The overall rate counts as one earlier answer, so that a first response has a value too.
    """
    means = np.empty(len(skills))
    for position, skill in enumerate(skills[:, 0]):
        is_on_skill = (skills[:position] == skill).any(axis=1)
        earlier_answers = correct[:position][is_on_skill]
        means[position] = (earlier_answers.sum() + overall_rate) / (len(earlier_answers) + 1)
    return means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="of the simulator")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options = parser.parse_args()
    for seed in options.seeds:
        simulation = simulate(seed=seed)
        interactions = simulation.interactions
        data = EncodedDataset.of(Dataset("simulated", interactions, split_students(interactions)))
        for model in options.models:
            space = standard_space(model)
            learner = train(FitPlan(config=space.config(space.defaults)), data.training)
            member = Member(learner.fitted(), data.vocabulary)
            score = score_mastery if model == IRT else correlations
            print(f"seed {seed}, {model}: {score(member, data, simulation)}", flush=True)


if __name__ == "__main__":
    main()
