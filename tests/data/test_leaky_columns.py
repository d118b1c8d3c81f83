import numpy as np

from ktray.data.audit import obstacles
from ktray.data.dataset import load_interactions
from ktray.data.options import ReadOptions
from ktray.data.overview import canonical_table
from ktray.data.simulator import simulate


def test_only_columns_that_leak_their_own_answer_are_refused_as_known_before():
    simulation = simulate(students=150)
    simulated = canonical_table(simulation.interactions).join(simulation.user_column_table)
    log = simulated.assign(
        streak=simulated.groupby("student")["correct"].shift(),
        noise=np.random.default_rng(0).integers(2000, size=len(simulated)).astype(str) + "x",
        blank_if_wrong=simulated["level"].where(simulated["correct"] == 1),
    )
    names = "duration,hints,blank_if_wrong,level,kind,streak,noise"
    faults = obstacles(load_interactions(log, ReadOptions(known_before=names)))
    quoted_names = [text.split("'")[1] for text in faults]
    assert quoted_names == ["duration", "hints", "blank_if_wrong"]
    assert all("--known-after" in text for text in faults)
    assert not obstacles(load_interactions(log, ReadOptions(known_after=names)))
