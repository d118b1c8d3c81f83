"""Each of pyKT's models gets the inputs, loss, predictions and updates that pyKT gives it.

pyKT's side of each comparison reads CSV files with its own loaders, and makes its own graphs.
"""

import ast
import importlib
import random
import re
import runpy
import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

from ktray.data.dataset import load_dataset
from ktray.models.pykt import calls
from ktray.models.pykt.catalog import ENTRIES
from ktray.models.pykt.library import pykt_module, source_file
from ktray.sequences.encoded import EncodedDataset
from ktray.training.fitting import start_learner
from ktray.training.learner import FitPlan
from ktray.training.step import backpropagate
from ktray.tuning.space.spaces import standard_defaults
from tests.pykt_models import EVERY_MODEL, SEQ_LEN, is_installed, needs, small_config

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available(), reason="pyKT's side would use the GPU; set CUDA_VISIBLE_DEVICES="
)

# What pyKT's example scripts pass that is not a hyperparameter of the variant that they train
NOT_HYPERPARAMETERS = {
    *("model_name", "dataset_name", "save_dir", "seed", "fold", "use_wandb", "add_uuid"),
    *("num_epochs", "weight_decay", "num_steps", "window"),
    *("num_layers", "nheads", "loss1", "loss2", "loss3", "start", "stride"),
    *("num_buckets", "max_distance", "init_c", "init_L", "bar_d"),
    *("use_CL", "cl_weight", "use_uncertainty_aug", "atten_type"),
}
QUESTION_LEVEL = ("qdkt", "qikt")
WITHOUT_ITEMS = [model for model in EVERY_MODEL if not ENTRIES[model.values[0]].needs_items]


def made_up_log():
    """Histories of 2 to 16 responses, a whole number of minutes apart, with one skill an item."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, SEQ_LEN + 1, 60)
    items = rng.integers(0, 9, lengths.sum())
    return pd.DataFrame(
        {
            "student": np.repeat(np.arange(60), lengths),
            "item": items,
            "skill": items % 4,
            "correct": (rng.random(len(items)) < 0.3 + items / 18).astype(int),
            "time": 1_700_000_000 + 60 * rng.integers(1, 90, len(items)).cumsum(),
        }
    )


@pytest.fixture(scope="module")
def data():
    return EncodedDataset.of(load_dataset(made_up_log())).training


@pytest.fixture(scope="module")
def data_without_items():
    return EncodedDataset.of(load_dataset(made_up_log().drop(columns="item"))).training


def write_as_pykt(histories, folder):
    """Write training histories as pyKT's files. Its test file holds no further students."""
    rows = []
    for student in range(histories.students):
        at = histories.rows_of(np.array([student]))
        lists = {
            "concepts": histories.sets[histories.skill_set[at], 0],
            "questions": histories.item[at],
            "responses": histories.correct[at],
            "timestamps": histories.columns[at, 0] * 1000,
            "selectmasks": np.ones(len(at)),
        }
        rows.append({key: values.astype(np.int64).tolist() for key, values in lists.items()})

    def write(name, length):
        padded = [
            {key: ",".join(map(str, ids + [-1] * (length - len(ids)))) for key, ids in row.items()}
            for row in rows
        ]
        table = pd.DataFrame(padded).assign(fold=0, uid=range(len(rows)))
        table.to_csv(folder / name, index=False)
        return table

    write("train_valid_sequences.csv", SEQ_LEN)
    write("train_valid.csv", 0).iloc[:0].to_csv(folder / "test.csv", index=False)


class Minutes(dict):
    """Gives each of LPKT's intervals the row of its minutes, however pyKT has numbered them."""

    def __missing__(self, text):
        return max(int(text), 0)


def pykt_batch(name, folder, has_items):
    """Read the whole training file as one batch, with the loader that pyKT uses for the model."""
    file = str(folder / "train_valid_sequences.csv")
    inputs = ["concepts", "questions"] if has_items else ["concepts"]

    def loader(name):
        module = importlib.import_module(f"pykt.datasets.{name}")
        # The loaders on PyPI make CUDA tensors on any machine.
        module.LongTensor = torch.LongTensor
        module.FloatTensor = torch.FloatTensor
        return module

    if name in QUESTION_LEVEL:
        dataset = loader("que_data_loader").KTQueDataset(file, inputs, {0}, 0, 1)
    elif name == "dimkt":
        dataset = loader("dimkt_dataloader").DIMKTDataset(
            str(folder), file, inputs, {0}, diff_level=100
        )
    elif name == "lpkt":
        dataset = loader("lpkt_dataloader").LPKTDataset(file, {}, Minutes(), inputs, {0})
    else:
        dataset = loader("data_loader").KTDataset(file, inputs, {0})
    batch = next(iter(DataLoader(dataset, batch_size=len(dataset))))

    if name == "lpkt" and not is_installed("simplekt"):
        # The release on PyPI divides milliseconds by 60 alone, which the repository has mended.
        stamps = pd.read_csv(file)["timestamps"].map(ast.literal_eval).tolist()
        minutes = torch.tensor(np.diff(stamps) // 60_000) * batch["masks"]
        batch["shft_itseqs"] = minutes
        batch["itseqs"] = torch.nn.functional.pad(minutes[:, :-1], (1, 0)) * batch["masks"]
    return batch


def pykt_model(name, config, wrapper, folder):
    """Build the model with pyKT's `init_model` from pyKT's files, with the wrapper's weights."""
    arguments = wrapper._arguments(config.settings)
    emb_type = arguments.pop("emb_type")
    if name == "gkt":
        arguments["emb_size"] = arguments["hidden_dim"]
    sizes = {
        "num_c": wrapper.concept_count,
        "num_q": wrapper.question_count,
        "num_at": 0,
        "num_it": 43_201,
        "max_concepts": 1,
        "emb_path": "",
        "dpath": str(folder),
        "train_valid_original_file": "train_valid.csv",
        "test_original_file": "test.csv",
    }
    model = pykt_module("init_model").init_model(name, arguments, sizes, emb_type)
    trained = {key: value for key, value in wrapper.inner.named_parameters() if value.requires_grad}
    assert not model.load_state_dict(trained, strict=False).unexpected_keys
    if name == "sparsekt":  # pyKT's own training and evaluation fail on its further outputs.
        model.register_forward_hook(lambda _m, _i, out: out[:3] if len(out) == 4 else out[0])
    return model


@contextmanager
def seeded():
    torch.manual_seed(0)
    random.seed(0)
    yield


@pytest.fixture
def both_sides(tmp_path, monkeypatch):
    def build(name, data):
        # A batch that is run in parts draws other dropout masks.
        config = small_config(name, dropout=0.3 if ENTRIES[name].needs_whole_batch else 0.0)
        learner = start_learner(FitPlan(config=config), data)
        with torch.no_grad():  # Some weights start at 0, which would hide their inputs.
            for weight in learner.optimizer.parameters:
                weight.add_(0.1 * torch.randn_like(weight))
            if hasattr(learner.model.inner, "difficult_param"):
                learner.model.inner.difficult_param.weight[0] = 0  # No training response moves it.
        windows = data.split(0).train
        write_as_pykt(data.histories.cut(windows.starts, windows.lengths), tmp_path)
        monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
        (batch,) = learner.source.batches([windows.end_to_end()])
        model = pykt_model(name, config, learner.model, tmp_path)
        if ENTRIES[name].call is calls.like_akt:  # Its usual penalty is too small to notice.
            model.l2 = learner.model.inner.l2 = 0.01
        return SimpleNamespace(
            learner=learner,
            batch=batch,
            model=model,
            their_batch=pykt_batch(name, tmp_path, data.histories.item_count > 1),
        )

    return build


def check_loss_and_predictions(name, sides, monkeypatch):
    wrapper = sides.learner.model
    with seeded():
        logits, loss = wrapper.logits_and_loss(sides.batch)
    with seeded():
        their_loss = pykt_module("train_model").model_forward(sides.model, sides.their_batch)
    assert loss.item() == pytest.approx(their_loss.item(), rel=1e-5)

    evaluation = pykt_module("evaluate_model")
    theirs = {}
    monkeypatch.setattr(evaluation.metrics, "roc_auc_score", theirs.update)
    with seeded():
        evaluation.evaluate(sides.model, [sides.their_batch], name)
    with torch.no_grad():
        ours = wrapper.eval().packed_logits(sides.batch, sides.learner.ops).sigmoid()
    after_first = sides.batch.packing.position > 0
    assert theirs["y_true"].tolist() == sides.batch.correct[after_first].tolist()
    np.testing.assert_allclose(ours[after_first], theirs["y_score"], atol=1e-5)
    assert theirs["y_score"].std() > 1e-3
    if not ENTRIES[name].needs_whole_batch:  # Without dropout, training predicts the same.
        # Its tensors have other lengths, and AKT's kin take the square root of a rounding error.
        np.testing.assert_allclose(logits.sigmoid(), ours, atol=1e-4)


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_the_loss_and_predictions_are_pykts(name, both_sides, data, monkeypatch):
    check_loss_and_predictions(name, both_sides(name, data), monkeypatch)


@pytest.mark.parametrize("name", WITHOUT_ITEMS)
def test_they_are_pykts_without_items_too(name, both_sides, data_without_items, monkeypatch):
    check_loss_and_predictions(name, both_sides(name, data_without_items), monkeypatch)


@pytest.mark.parametrize(
    ("name", "weight_decay"),
    [
        pytest.param("dkt+", 0, marks=needs("dkt+")),
        pytest.param("akt", 0, marks=needs("akt")),  # It is run in parts, and has a penalty.
        pytest.param("lpkt", 0, marks=needs("lpkt")),  # Its rate is halved after 10 epochs.
        pytest.param("dimkt", 1e-4, marks=needs("dimkt")),
        pytest.param("dtransformer", 1e-5, marks=needs("dtransformer")),  # It clips.
    ],
)
def test_twelve_epochs_end_at_the_weights_of_pykts_loop(
    name, weight_decay, both_sides, data, monkeypatch
):
    sides = both_sides(name, data)
    learner = sides.learner
    if name == "akt":  # It takes the square root of a rounding error, which Adam then magnifies.
        sides.model.double()
        learner.model.inner.double()
        learner.optimizer = learner._make_optimizer()
    training = pykt_module("train_model")
    scores = iter(np.linspace(0.6, 0.9, 12))
    monkeypatch.setattr(training, "evaluate", lambda *_: (next(scores), 0.5))
    adam = torch.optim.Adam(sides.model.parameters(), 0.01, weight_decay=weight_decay)
    with seeded():
        training.train_model(sides.model, [sides.their_batch], None, 12, adam, None)

    with seeded():
        for epoch in range(12):
            learner.optimizer.epochs_done = epoch
            backpropagate(learner.model, sides.batch, learner.ops, sides.batch.packing.responses)
            learner.optimizer.step()
    theirs = dict(sides.model.named_parameters())
    for key, weight in learner.model.inner.named_parameters():
        torch.testing.assert_close(
            weight, theirs[key], atol=1e-4, rtol=0, msg=f"{key}: {{}}".format
        )


@needs("simplekt")
@pytest.mark.parametrize("name", ENTRIES)
def test_the_defaults_are_those_of_pykts_examples(name, monkeypatch):
    examples = source_file(name).parents[2] / "examples"
    if not examples.exists():
        pytest.skip("pyKT's examples are only in a clone of its repository")
    given = {}
    main = ModuleType("wandb_train")
    main.main = given.update
    monkeypatch.setitem(sys.modules, "wandb_train", main)
    monkeypatch.setattr(sys, "argv", ["train"])
    runpy.run_path(str(examples / f"wandb_{ENTRIES[name].module}_train.py"), run_name="__main__")
    given |= given.pop("other_config", {})

    ours = standard_defaults(f"pykt:{name}")
    derived = {"emb_size"} if name == "gkt" else set()  # It equals `hidden_dim`.
    assert given.keys() - ours.keys() <= NOT_HYPERPARAMETERS | derived
    not_arguments = {"seq_len", "batch_size", "l2_decay", "clip_norm", "halving_epochs"}
    assert {key: given[key] for key in ours.keys() - not_arguments} == {
        key: ours[key] for key in ours.keys() - not_arguments
    }
    assert ours["batch_size"] == given.get("batch_size", batch_size_in_script(examples, name))


def batch_size_in_script(examples, name):
    script = (examples / "wandb_train.py").read_text(encoding="utf-8")
    rules = re.findall(
        r'if model_name in (\[[^]]*\]):\s+train_config\["batch_size"\] = (\d+)', script
    )
    return next((int(size) for names, size in rules if name in ast.literal_eval(names)), 256)
