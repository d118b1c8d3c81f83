"""On simulated students, mastery follows the truth and its interval holds it."""

from benchmarks.mastery import score_mastery
from ktray.data.simulator import simulate
from ktray.export.member import Member
from ktray.sequences.encoded import EncodedDataset
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.tuning.space.spaces import standard_space
from tests.small_runs import dataset_of


def test_mastery_correlates_with_the_truth_and_its_interval_covers_nine_in_ten():
    simulation = simulate()
    data = EncodedDataset.of(dataset_of(simulation.interactions))
    space = standard_space("irt")
    fitted = train(FitPlan(config=space.config(space.defaults)), data.training).fitted()
    scores = score_mastery(Member(fitted, data.vocabulary), data, simulation)
    assert scores["r"] >= 0.78
    assert 0.85 <= scores["coverage"] <= 0.95
