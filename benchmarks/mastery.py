"""Traced mastery against the simulator's true mastery: `python -m benchmarks.mastery`."""

import argparse

import numpy as np
import pandas as pd

from ktray.data.dataset import Dataset
from ktray.data.simulator import Simulation, simulate
from ktray.data.split import TEST, split_students
from ktray.explain.capabilities import HasMemory
from ktray.explain.model_exhibits import Structure
from ktray.explain.traces import Trace, trace_concepts, trace_skills
from ktray.export.member import Member
from ktray.sequences.encoded import EncodedDataset
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import Trainer


def correlations(member: Member, data: EncodedDataset, simulation: Simulation) -> dict[str, float]:
    """Pearson's r with true mastery, just before each of the test students' one-skill responses."""
    students, columns = data.students(TEST), []
    concepts = None
    if isinstance(member.model, HasMemory):
        concepts = Structure.of(member, data.fold(0)).concepts
    for student in students:
        history = data.histories.take(np.array([student]))
        sets = history.sets[history.skill_set]
        own = {"success on the skill": _before(trace_skills([member], history), sets[:, 0])}
        if concepts is not None:
            numbers = pd.Series(concepts.numbers, concepts.skills)[sets[:, 0]].to_numpy()
            own["mastery of the concept"] = _before(
                trace_concepts(member, history, concepts), numbers
            )
        own["running mean"] = _running_mean(sets, history.correct, data.fold(0).correct.mean())
        columns.append(pd.DataFrame(own).assign(single=(sets >= 0).sum(1) == 1))
    table = pd.concat(columns, ignore_index=True)
    truth = pd.Series(simulation.mastery[data.histories.rows_of(students)])
    single = table.pop("single")
    return table[single].corrwith(truth[single]).round(3).to_dict()


def _before(trace: Trace, rows: np.ndarray) -> np.ndarray:
    """For each response, the traced value of its row at its position."""
    return trace.values[pd.Index(trace.rows).get_indexer(rows), np.arange(len(rows))]


def _running_mean(sets: np.ndarray, correct: np.ndarray, prior: float) -> np.ndarray:
    """Of the earlier answers on the skill. It starts at the overall rate, which counts as one."""
    on_skill = (sets[None] == sets[:, 0, None, None]).any(2) & np.tri(len(sets), k=-1, dtype=bool)
    return (on_skill @ correct.astype(float) + prior) / (on_skill.sum(1) + 1)


def main() -> None:
    from ktray.tuning.space.spaces import standard_space

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    for seed in parser.parse_args().seeds:
        simulation = simulate(seed=seed)
        interactions = simulation.interactions
        data = EncodedDataset.of(Dataset("simulated", interactions, split_students(interactions)))
        for space in map(standard_space, ("dkvmn", "sakt")):
            fitted = Trainer(FitPlan(config=space.config(space.defaults)), data.training).run()
            found = correlations(Member(fitted, data.vocabulary), data, simulation)
            print(f"seed {seed}, {space.name}: {found}", flush=True)


if __name__ == "__main__":
    main()
