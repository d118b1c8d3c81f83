import math
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

from ktray.errors import InputError
from ktray.models.base import DataShape, Model
from ktray.models.registry import NAMED_SPACES
from ktray.runs.settings import SearchSettings
from ktray.sequences.encoded import TrainingData
from ktray.storage import Location
from ktray.training.fitting import start_learner
from ktray.training.learner import FitPlan
from ktray.tuning.journal import Journal
from ktray.tuning.space.boundary_warning import edge_warnings
from ktray.tuning.space.selection import check_largest_model_size, choose_spaces
from ktray.tuning.space.spaces import parse_space, standard_space
from ktray.tuning.study import Study
from tests.small_runs import SEARCHED


def spaces(**settings):
    return choose_spaces(SearchSettings.check(settings))


def space_file(folder, settings, model="dkt"):
    path = folder / "space.yaml"
    path.write_text(f"model: {model}\nsettings:\n  {settings}\n")
    return path


@pytest.mark.parametrize("model", [*SEARCHED, *NAMED_SPACES])
def test_sampled_configurations_build_and_take_a_step(model, prepared, tmp_path):
    study = Study(
        Journal(Location.parse(tmp_path / "study")), standard_space(model), SearchSettings()
    )
    few = TrainingData(prepared.histories.take(np.arange(4)), np.array([0, 1, 1, 1]))
    for _ in range(6):
        fit = start_learner(FitPlan(config=study.space.config(study.ask()[1])), few)
        assert math.isfinite(fit.run_epoch().train_loss)
        if model == "trees":
            assert len(fit.model.forest.roots) > 0
        else:
            assert fit.optimizer.steps > 0


@pytest.mark.parametrize(
    ("model", "specific"),
    [
        ("dkvmn", {"memory_slots", "key_dim", "value_dim"}),
        ("sakt", {"dim", "heads", "blocks", "distance_bias"}),
    ],
)
def test_the_papers_hyperparameters_are_searched(model, specific):
    shared = {"seq_len", "dropout", "learning_rate", "weight_decay", "batch_size"}
    assert specific | shared <= set(standard_space(model).ranges)


@pytest.mark.parametrize("model", [*SEARCHED, *NAMED_SPACES])
def test_a_stored_space_reads_back_the_same(model):
    space = standard_space(model).pinned({"patience": 7})
    read_back = parse_space(space.reference, space.as_written(), "run.json")
    assert replace(read_back, name=model) == space


def test_item_settings_are_searched_only_with_items():
    space = standard_space("dkvmn")
    assert space.for_data(True).config(space.for_data(True).defaults).settings.item_difficulty
    assert not space.config(space.for_data(False).defaults).settings.item_difficulty


def test_a_pin_reaches_the_models_that_have_the_setting_and_a_named_one_wins():
    chosen = spaces(set=["sakt.dropout=0", " Memory-Slots = 5", "dropout=3e-1"])
    assert chosen["dkvmn"].fixed == {"memory_slots": 5, "dropout": 0.3}
    assert chosen["sakt"].fixed == {"dropout": 0.0}
    assert "dropout" not in chosen["sakt"].ranges


@pytest.mark.parametrize(
    ("models", "pin", "pinned"),
    [
        ("dkt,trees", "learning_rate=0.001", {"dkt"}),
        ("dkt,trees", "trees.learning_rate=0.001", {"trees"}),
        ("trees", "Learning-Rate=0.001", {"trees"}),
    ],
)
def test_the_networks_learning_rate_is_not_the_trees_shrinkage(models, pin, pinned):
    chosen = spaces(model=models, set=[pin])
    assert {name for name, space in chosen.items() if "learning_rate" in space.fixed} == pinned


def test_a_pin_keeps_the_letter_case_of_a_user_s_setting():
    @dataclass
    class Sizes:
        N: int = 1
        n: int = 1

    class Cased(Model):
        name = "cased"
        Settings = Sizes

        def forward(self, skills, correct, items):
            return correct * 0.5

    assert spaces(model=Cased, set=["N=5", "n=7"])["cased"].fixed == {"N": 5, "n": 7}


def test_all_means_every_model_that_has_something_to_search():
    assert tuple(spaces(model="ALL, dkt")) == (*SEARCHED, *NAMED_SPACES)


@pytest.mark.parametrize(
    ("pin", "words"),
    [
        ("droput=0.1", "Did you mean dropout"),
        ("dropout=1.5", "less than 1"),
        ("learning_rate=nan", "finite"),
        ("batch_size=2.5", "integer"),
        ("distance_bias=maybe", "boolean"),
        ("dropout", "KEY=VALUE"),
        ("dkt.dim=8", "'dkt' is not searched"),
        ("dkvmn.heads=2", "not a hyperparameter of dkvmn"),
        ("heads=7", "not a multiple of heads=7"),
    ],
)
def test_a_bad_pin_is_named(pin, words):
    with pytest.raises(InputError, match=words):
        spaces(set=[pin])


def test_a_space_file_is_read_in_the_settings_own_types(tmp_path):
    written = "{learning_rate: {low: 1e-4, high: 1e-1, log: true}, dim: [8, '16'], dropout: 0}"
    space = spaces(model="dkt", space=space_file(tmp_path, written, "DKT"))["dkt"]
    assert space.ranges["learning_rate"].extremes == [1e-4, 0.1]
    assert space.ranges["dim"].choices == [8, 16]
    assert space.defaults == {"learning_rate": 0.025, "dim": 8}
    assert space.fixed["dropout"] == 0.0


@pytest.mark.parametrize("has_items", [False, True])
@pytest.mark.parametrize("model", [*SEARCHED, *NAMED_SPACES])
def test_what_a_space_file_leaves_out_has_the_standard_default(model, has_items, tmp_path):
    file = space_file(tmp_path, "patience: [2, 4]", model)
    from_file = spaces(model=model, space=file)[model].for_data(has_items)
    standard = standard_space(model).for_data(has_items)
    assert list(from_file.ranges) == ["patience"]
    actual = from_file.config(from_file.defaults)
    expected = standard.config(standard.defaults)
    assert (actual.settings, actual.training) == (expected.settings, expected.training)


def test_without_items_the_item_option_is_off_however_it_was_turned_on(tmp_path):
    file = space_file(tmp_path, "item_difficulty: [true, false]")
    for flags in ({"set": "item_difficulty=true"}, {"space": file}):
        space = spaces(model="dkt", **flags)["dkt"]
        for has_items in (False, True):
            suited = space.for_data(has_items)
            assert suited.config(suited.defaults).values["item_difficulty"] is has_items


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("dimm: 3", "Did you mean dim"),
        ("dim: {low: 9, high: 3}", "below high"),
        ("dim: {low: 3}", "either choices, or low and high"),
        ("dim: {choices: []}", "at least 1"),
        ("dim: {choises: [3]}", "choises"),
        ("dim: {default: 5, choices: [3, 4]}", "outside the range"),
        ("dropout: {low: 0, high: 0.5, log: true}", "above 0"),
        ("dropout: {low: 0, high: 2}", "less than 1"),
        ("seed: [1, 2]", "no hyperparameter 'seed'"),
        ("3", "`model` and `settings`"),
    ],
)
def test_a_bad_space_file_is_named(written, words, tmp_path):
    with pytest.raises(InputError, match=words):
        spaces(model="dkt", space=space_file(tmp_path, written))


def test_a_range_of_whole_numbers_that_breaks_a_rule_inside_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a multiple"):
        spaces(model="sakt", space=space_file(tmp_path, "dim: {low: 16, high: 64}", "sakt"))


def test_a_space_for_a_model_that_is_not_searched_is_refused(tmp_path):
    with pytest.raises(InputError, match="--model does not include"):
        spaces(model="sakt", space=space_file(tmp_path, "dim: 8"))


def test_a_model_past_the_size_limit_is_refused_and_the_standard_ones_never_are():
    shape = DataShape(skills=250_001, items=1_000_000, responses=1)
    for model in SEARCHED:
        check_largest_model_size(standard_space(model), shape)
    with pytest.raises(InputError, match="limit is 250,000,000"):
        check_largest_model_size(standard_space("dkt").pinned({"dim": 2048}), shape)


def test_an_edge_is_pointed_out_when_the_best_trials_agree_and_the_setting_goes_further():
    written = {"dim": [16, 32, 64], "blocks": [1, 2], "dropout": {"low": 0.0, "high": 0.5}}
    space = parse_space("sakt", written, "test")
    inside = [{"dim": 32, "blocks": 1, "dropout": 0.2}] * 5
    at_the_bound = [{"dim": 32, "blocks": 1, "dropout": 0.001}] * 5
    outside = [{"dim": 16, "blocks": 2, "dropout": 0.49}] * 5
    (warning,) = edge_warnings(space, outside + inside)
    assert ": dim=16 (lowest), dropout=0.49 (highest)." in warning
    for ranked in (at_the_bound + inside, outside[:4] + 2 * inside, outside + inside[:4]):
        assert edge_warnings(space, ranked) == []


@pytest.mark.slow
def test_counting_the_default_models_parameters_imports_no_compiler():
    script = """
import sys
from ktray.models.base import DataShape
from ktray.models.registry import DEFAULT_MODELS
from ktray.tuning.space.selection import check_largest_model_size, standard_space
shape = DataShape(skills=5, items=5, responses=9)
for m in {*DEFAULT_MODELS, "bkt"} - {"trees"}:
    assert check_largest_model_size(standard_space(m), shape)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
