"""Of the responses that were handed in together, only the first is trained and scored on."""

import pytest

from ktray.data.dataset import load_dataset, load_interactions, summary
from ktray.data.options import ReadOptions
from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.sequences.encoded import EncodedDataset
from ktray.training.learner import FitPlan
from ktray.training.metrics import auc
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig
from tests import leaky_logs
from tests.leaky_logs import CHANCE_AUC, EXPORTS, coin_flips, held_out_auc


@pytest.mark.parametrize(
    ("bundle", "stored"),
    [
        (leaky_logs.bundles, "with times"),
        (leaky_logs.bundles, "no items"),
        (leaky_logs.bundles_stamped_one_by_one, "with times"),
        (leaky_logs.bundles_to_the_minute, "with times"),
        (leaky_logs.named_bundles, "no times"),
        (leaky_logs.named_bundles, "dates, by outcome"),
    ],
)
def test_one_response_of_each_bundle_is_scored(bundle, stored, rng):
    log = EXPORTS[stored](bundle(coin_flips(rng, students=1200, items=2000), rng))
    dataset = load_dataset(log)
    assert dataset.interactions.scored.sum() == pytest.approx(len(log) / 5, rel=0.03)
    assert f"{dataset.interactions.scored.sum():,} of" in summary(dataset)
    assert held_out_auc(log) < CHANCE_AUC


def test_without_its_bundles_the_same_log_fools_a_model(rng):
    log = leaky_logs.named_bundles(coin_flips(rng), rng)
    assert held_out_auc(log, bundle_column="none") > 0.7


def test_a_network_learns_nothing_from_the_other_members_of_a_bundle(rng):
    log = leaky_logs.named_bundles(coin_flips(rng), rng)
    everything = EncodedDataset.of(load_dataset(log, reading=ReadOptions(bundle_column="none")))
    config = ModelConfig.of("dkt", {"batch_size": 16, "learning_rate": 0.02})

    def auc_on_all_members(data):
        fit = NeuralLearner(FitPlan(config=config, max_epochs=4, kernel="reference"), data.training)
        export = Exported([fit.run()], [1]).eval()
        predictions = score_histories(export, everything.fold_histories(TEST))
        is_scored = everything.scored_windows(TEST).scored_mask()
        return auc(everything.answers(TEST), predictions[is_scored])

    assert auc_on_all_members(EncodedDataset.of(load_dataset(log))) < 0.65
    assert auc_on_all_members(everything) > 0.7


def test_a_column_that_puts_whole_histories_into_one_bundle_must_be_named(rng):
    log = coin_flips(rng, students=10, length=300).assign(bundle_id=1)
    with pytest.raises(InputError, match="--bundle-column none"):
        load_interactions(log)
    assert load_interactions(log, ReadOptions(bundle_column="none")).scored.all()


def test_a_bundle_that_is_taken_again_is_scored_again(read):
    sitting = "a,p,1,7,{}\na,q,0,7,{}\n"
    rows = sitting.format(10, 10) + sitting.format(50, 50) + sitting.format(90, 95)
    log = read("student,item,correct,bundle_id,timestamp\n" + rows, merge_repeats=False)
    assert log.scored.tolist() == [True, False] * 3


@pytest.mark.parametrize(("column", "flag"), [("bundle_id", None), ("passage", "passage")])
def test_the_item_table_may_give_the_bundles(column, flag, read, write):
    items = write(f"item,skill,{column}\np,s,1\nq,s,1\nr,t,2\n", "items.csv")
    rows = "student,item,correct\na,p,1\na,q,0\na,r,1\n"
    assert read(rows, items=str(items), bundle_column=flag).scored.tolist() == [True, False, True]
    with pytest.raises(InputError, match="no column 'sheet'"):
        read(rows, items=str(items), bundle_column="sheet")


def test_validation_is_small_if_few_of_its_responses_are_scored(rng):
    log = leaky_logs.named_bundles(coin_flips(rng, students=400), rng)
    assert "too small" in load_dataset(log).warnings[0]
    assert not load_dataset(log, reading=ReadOptions(bundle_column="none")).warnings
