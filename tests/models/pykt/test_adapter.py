"""pyKT's models keep ktray's rules, and those that cannot are refused with the reason."""

import importlib.util
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from ktray.errors import InputError
from ktray.models.pykt import catalog, library
from ktray.models.pykt.classes import PyktTraining
from ktray.models.registry import find_model, row_name
from ktray.models.runner import ModelRunner
from ktray.runs.settings import SearchSettings
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.responses import responses_at
from ktray.training.curves import Epoch
from ktray.training.fitting import start_learner
from ktray.training.learner import FitPlan
from ktray.training.lookahead import looks_ahead
from ktray.training.memory import measure_footprint
from ktray.training.metrics import AUC
from ktray.training.pykt_learner import has_stalled_as_in_pykt
from ktray.training.step import backpropagate
from ktray.tuning.space.selection import choose_spaces
from ktray.tuning.space.spaces import standard_space
from tests.pykt_models import EVERY_MODEL, SEQ_LEN, needs, small_config
from tests.small_runs import dataset_of, small_simulation


@pytest.fixture(scope="module")
def data():
    """A log with times, in which some responses have two skills, and histories exceed a window."""
    interactions = small_simulation(students=50, responses=14).interactions
    return EncodedDataset.of(dataset_of(interactions)).training


def learner_of(name, data, **changes):
    return start_learner(FitPlan(config=small_config(name, **changes), max_epochs=2), data)


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_a_trained_model_is_causal_and_predicts_the_same_from_its_weights(name, data, capsys):
    learner = learner_of(name, data)
    fitted = learner.run()
    assert capsys.readouterr().out == ""
    model = fitted.build()
    assert looks_ahead(model, data.histories) is None

    runner = ModelRunner(model, fitted.known_skills, fitted.known_items, len(data.histories.schema))
    windows = learner.valid_windows
    assert windows.lengths.max() > SEQ_LEN
    alone = [
        runner(responses_at(data.histories, np.arange(start, start + length)[None]))[0]
        for start, length in zip(windows.starts, windows.lengths, strict=True)
    ]
    np.testing.assert_allclose(torch.cat(alone), fitted.predictions, atol=1e-4)


@pytest.mark.parametrize("name", catalog.ENTRIES)
def test_every_space_is_valid_without_pykt_and_starts_at_the_defaults(name):
    space = standard_space(f"pykt:{name}")
    assert space.name == row_name(f"pykt:{name}") == find_model(f"pykt:{name}").name
    assert space.size > 10
    values = space.config(space.defaults).values
    for key, written in catalog.ENTRIES[name].space.items():
        assert values[key] == (written["default"] if isinstance(written, dict) else written)


@needs("dkt")
def test_a_combination_of_skills_is_a_concept_of_its_own(data):
    model = learner_of("dkt", data).model
    trained_sets = data.histories.sets[data.histories.skill_set[data.split(0).train.rows()]]
    first, second = next(row for row in trained_sets.tolist() if min(row) >= 0)
    skills = torch.tensor([[first, second], [second, first], [first, -1], [second, -1]])
    concepts = model._concepts_of(skills).tolist()
    assert concepts[0] == concepts[1] >= data.histories.skill_count
    assert concepts[2:] == [first, second]

    model.is_trained[[concepts[0], first, second]] = torch.tensor([False, False, True])
    assert model._concepts_of(skills).tolist() == [second, second, first, second]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=needs(n)) for n in ("gkt", "lpkt", "dimkt")]
)
def test_graphs_and_difficulties_come_from_the_training_students_alone(name, data):
    histories = data.histories
    held_out = data.split(0).scored.rows()
    changed = {}
    for field in ("skill_set", "item", "correct"):
        changed[field] = getattr(histories, field).copy()
        changed[field][held_out] = 1
    other_data = replace(data, histories=replace(histories, **changed))

    learner = learner_of(name, data)
    torch.testing.assert_close(
        learner_of(name, other_data).model.state_dict(), learner.model.state_dict()
    )
    made = {"gkt": "inner.graph", "lpkt": "inner.q_matrix", "dimkt": "concept_levels"}[name]
    before_fitting = learner.plan.config.build(learner.shape).state_dict()[made]
    assert not learner.model.state_dict()[made].equal(before_fitting)


@needs("dkt")
def test_unscored_responses_stay_out_of_the_loss(data):
    learner = learner_of("dkt", data, dropout=0.0)
    windows = data.split(0).train.end_to_end()
    (batch,) = learner.source.batches([windows[windows.lengths <= SEQ_LEN]])
    is_scored = torch.arange(batch.packing.responses) % 3 > 0
    logits, loss = learner.model.logits_and_loss(replace(batch, weights=is_scored.float()))
    counted = is_scored & (batch.packing.position > 0)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(
        logits[counted], batch.correct[counted].float()
    )
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("name", [pytest.param(n, marks=needs(n)) for n in ("dkt", "dtransformer")])
def test_a_restored_fit_goes_on_as_an_unbroken_one(name, data):
    unbroken = learner_of(name, data)
    unbroken.run_epoch()
    checkpoint = unbroken.checkpoint()
    unbroken.run_epoch()
    restored = learner_of(name, data)
    restored.restore(checkpoint)
    assert restored.run_epoch().train_loss == unbroken.curve[-1].train_loss


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_a_model_runs_on_the_cpu_where_pykt_would_choose_a_gpu(name, data, monkeypatch):
    modules = [module for module in library._import_pykt() if "device" in vars(module)]
    for module in modules:
        monkeypatch.setattr(module, "device", "cuda:7")
    learner = learner_of(name, data)
    for layer in learner.model.modules():  # On a GPU, a plain attribute would be left behind.
        assert not any(isinstance(value, torch.Tensor) for value in vars(layer).values())
    assert learner.run_epoch().train_loss < 2
    assert {module.device for module in modules} == {"cuda:7"}


@needs("dkt+")
def test_the_estimate_of_memory_counts_the_padding(data):
    def tensor_bytes(seq_len):
        plan = FitPlan(config=small_config("dkt+", seq_len=seq_len))
        return measure_footprint(plan, data).tensor_bytes

    assert data.histories.lengths.max() < 100
    assert tensor_bytes(200) / tensor_bytes(100) == pytest.approx(2, abs=0.1)


@needs("akt")
def test_a_layer_as_wide_as_the_table_of_items_is_not_zeroed(data):
    learner = learner_of("akt", data)
    concepts = learner.model.concept_count
    for items in (6, 7, 8, concepts - 2, concepts - 1, concepts, 2 * concepts):
        inner = learner.plan.config.build(replace(learner.shape, items=items)).inner
        assert inner.model.blocks_1[0].linear1.weight.any()
        assert all(table.weight.any() for table in (inner.q_embed, inner.q_embed_diff))
        assert inner.qa_embed_diff.weight.any()


def test_training_stops_ten_epochs_after_the_last_gain_of_a_thousandth():
    aucs = [0.7, 0.7009, *[0.69] * 8, 0.7011, *[0.7015] * 10]
    curve = [
        Epoch(epoch=number, train_loss=0, train_auc=0, valid_loss=0, valid_auc=auc, seconds=0)
        for number, auc in enumerate(aucs, start=1)
    ]
    stalls = [has_stalled_as_in_pykt(curve[:end], AUC, PyktTraining()) for end in range(22)]
    assert stalls == [False] * 21 + [True]


@needs("sparsekt")
def test_sparsekt_is_caught_once_its_attention_is_sharp_enough_to_look_ahead(data):
    model = learner_of("sparsekt", data).model.eval()
    assert looks_ahead(model, data.histories) is None
    with torch.no_grad():
        model.inner.model.blocks_2[0].masked_attn_head.k_linear.weight.mul_(20)
    assert "the answer being predicted" in looks_ahead(model, data.histories)


@needs("atktfix")
def test_atkt_does_look_ahead_as_its_refusal_says(data, monkeypatch):
    monkeypatch.setitem(catalog.ENTRIES, "atkt", catalog.ENTRIES["atktfix"])
    config = small_config("atktfix")
    atkt = type("ATKT", (find_model("pykt:atktfix"),), {"pykt_name": "atkt"})
    model = atkt(config.settings, start_learner(FitPlan(config=config), data).shape)
    assert looks_ahead(model.eval(), data.histories) is not None


@pytest.mark.parametrize(
    ("reference", "named"),
    [
        ("pykt:atkt", "looks ahead.*pykt:atktfix"),
        ("pykt:SKVMN", "looks ahead"),
        ("pykt:hawkes", "exact time"),
        ("pykt:dktplus", r"pykt:dkt\+"),
    ],
)
def test_another_name_is_refused_with_the_reason(reference, named):
    with pytest.raises(InputError, match=named):
        find_model(reference)


@needs("dkt")
def test_every_model_of_the_installed_pykt_is_listed_or_refused():
    source = (library.source_file("dkt").parent / "init_model.py").read_text(encoding="utf-8")
    names = set(re.findall(r'model_name == "(.+)"', source))
    assert len(names) >= 17
    assert names <= {*catalog.ENTRIES, *catalog.REFUSED}


@needs("lpkt")
def test_a_model_that_needs_items_refuses_data_without(data):
    learner = learner_of("lpkt", data)
    with pytest.raises(InputError, match="needs item ids"):
        learner.plan.config.build(replace(learner.shape, items=1))


@pytest.mark.parametrize(
    ("name", "has_release", "command"),
    [
        ("dkt", False, r'pip install "ktray\[pykt\]"$'),
        ("qikt", False, r"ktray\[pykt\].*--force-reinstall.*pykt-toolkit@f766468"),
        ("qikt", True, r"only in its repository.*--force-reinstall.*pykt-toolkit@f766468"),
    ],
)
def test_a_model_that_is_not_installed_gives_the_command(
    name, has_release, command, monkeypatch, tmp_path
):
    empty_package = importlib.util.spec_from_file_location("pykt", tmp_path / "__init__.py")
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda _: empty_package if has_release else None
    )
    with pytest.raises(InputError, match=command):
        choose_spaces(SearchSettings.check({"model": f"sakt,pykt:{name}"}))


@needs("dkt+")
def test_a_model_is_named_in_any_case_and_by_its_row(tmp_path):
    space = tmp_path / "space.yaml"
    space.write_text("model: pykt-dkt-plus\nsettings: {emb_size: [8, 16]}", encoding="utf-8")
    flags = {"model": "PyKT:DKT+,dkt", "space": space, "set": ["pykt:dkt+.dropout=0.4"]}
    spaces = choose_spaces(SearchSettings.check(flags))
    assert list(spaces) == ["pykt-dkt-plus", "dkt"]
    plus = spaces["pykt-dkt-plus"]
    assert (plus.reference, list(plus.ranges)) == ("pykt:dkt+", ["emb_size"])
    assert (plus.fixed["dropout"], plus.fixed["batch_size"]) == (0.4, 256)


@pytest.mark.slow
@needs("dkt")
def test_pykt_imports_without_tk_and_leaves_nothing_changed():
    code = (
        "import sys; sys.modules['tkinter'] = None; "
        "from ktray.models.pykt.library import check_installed; check_installed('dkt'); "
        "assert 'turtle' not in sys.modules; "
        "import torch; assert '...' in str(torch.zeros(2000))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_histories_of_one_response_leave_the_gradients_finite(name, data):
    learner = learner_of(name, data)
    windows = data.split(0).train.end_to_end()[:3]
    (batch,) = learner.source.batches([replace(windows, lengths=np.ones(3, np.int64))])
    logits = backpropagate(learner.model, batch, learner.ops, total_responses=3)
    gradients = [weight.grad for weight in learner.optimizer.parameters if weight.grad is not None]
    assert gradients
    assert all(tensor.isfinite().all() for tensor in (logits, *gradients))
