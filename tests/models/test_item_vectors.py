"""An item that a model never trained on gets its own vector, wherever the model predicts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import logit

from ktray import Predictor
from ktray.data.dataset import load_dataset
from ktray.data.split import VALID
from ktray.errors import InputError
from ktray.explain.run import explain_run
from ktray.export.further_items import vocabulary_of
from ktray.export.module import Exported
from ktray.export.torchscript import ParitySample, build_export
from ktray.runs.weights import SavedModel
from ktray.sequences.encoded import EncodedDataset
from ktray.serving.horizon.predict import predict_ahead
from ktray.serving.loading import load_export
from ktray.training.fast_paths import check_fast_paths
from ktray.training.fitting import start_learner
from ktray.training.learner import FitPlan
from ktray.training.metrics import auc
from ktray.training.settings import ModelConfig
from tests.models import vector_models
from tests.models.vector_models import NEW_ITEMS, OLD_ITEMS, UNANSWERED, VECTORS, course_log
from tests.served_models import ktray, write_log
from tests.small_runs import make_run
from tests.untrained import as_served

OWN = "tests.models.vector_models:"
FAST = {"learning_rate": 0.1, "batch_size": 8}
LOG = course_log(OLD_ITEMS, 100)
LATER_LOG = course_log(NEW_ITEMS, 30, first_day=100)


def search(place, *models, log=LOG, **flags):
    references = [model if model.islower() else OWN + model for model in models]
    configs = dict.fromkeys(references, FAST)
    return make_run(place / "run", log, references, configs, trials=1, **flags)


def learner_for(model, data, **plan):
    return start_learner(FitPlan(config=ModelConfig.of(model, FAST), **plan), data.training)


def chances_of_unanswered(predictor):
    return predictor.predict([("k0", 1, "old0")], ["k0"] * 3, list(UNANSWERED))


def assert_rising(chances):
    assert np.diff(chances).min() > 0.2


@pytest.fixture(scope="module")
def data():
    return EncodedDataset.of(load_dataset(LOG))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run whose test students answer only items that no one else has."""
    return search(
        tmp_path_factory.mktemp("vectors"), "Described", "logistic", test=LATER_LOG, seeds=2
    )


def test_items_that_only_test_students_met_are_predicted_from_their_vectors(run):
    table = run.read_table("leaderboard").set_index("model")
    assert table.loc["described", "status"] == "ok"
    assert table.loc["logistic", "test_auc"] < 0.6
    assert table.loc["described", "test_auc"] > 0.7
    assert table.loc["described", "fold_test_auc_mean"] > 0.7


def test_a_test_item_without_a_vector_is_warned_of(run, tmp_path):
    assert "no vector" not in str(run.read_table("leaderboard")["warnings"].tolist())
    misspelt = LATER_LOG.replace({"item": {NEW_ITEMS[0]: "misspelt"}})
    table = search(tmp_path, "Described", test=misspelt, max_epochs=1).read_table("leaderboard")
    assert "no vector for 1 of" in table.set_index("model").loc["described", "warnings"]


def test_items_that_first_occur_after_the_date_are_predicted_from_their_vectors(tmp_path):
    run = search(tmp_path, "Described", log=pd.concat([LOG, LATER_LOG]), test_after="2025-04-10")
    stored = run.read_predictions("described", "test")
    new = stored[stored["item"].isin(NEW_ITEMS)]
    assert auc(new["correct"].to_numpy(), new["probability"].to_numpy()) > 0.7


@pytest.mark.parametrize("train_share", [1.0, 0.2])
def test_validation_gives_an_untrained_item_its_vector_and_no_untrained_embedding(train_share):
    test = course_log(OLD_ITEMS, 10, first_day=200)
    split = load_dataset(LOG, valid=LATER_LOG, test=test, train_share=train_share)
    data = EncodedDataset.of(split)
    fit = learner_for(OWN + "Streaming", data, max_epochs=2).run()

    rows = data.scored_windows(VALID).scored_rows()
    items = split.interactions.table["item"].iloc[rows]
    vectors = torch.tensor(np.array([VECTORS[item] for item in items])).float()
    expected = fit.build().ease(torch.zeros(len(rows), dtype=torch.long), vectors).sigmoid()
    assert set(items) <= set(NEW_ITEMS)
    assert_allclose(fit.predictions, expected, atol=1e-6)


def test_training_shows_some_items_as_new_with_their_vectors(data, monkeypatch):
    batches = []
    packed_logits = vector_models.Streaming.packed_logits

    def record(self, batch, ops):
        if self.training:
            batches.append(torch.stack([batch.items, batch.vector_rows]))
        return packed_logits(self, batch, ops)

    monkeypatch.setattr(vector_models.Streaming, "packed_logits", record)
    learner_for(OWN + "Streaming", data).run_epoch()
    items, vector_rows = torch.cat(batches, 1)
    assert 0.14 < ((items == 0) & (vector_rows > 0)).float().mean() < 0.22
    assert 0.01 < (vector_rows == 0).float().mean() < 0.04


def test_a_session_tells_apart_items_that_are_in_no_log(run):
    assert_rising(chances_of_unanswered(Predictor.load(run.root.path, "described")))
    assert len(set(chances_of_unanswered(Predictor.load(run.root.path, "logistic")))) == 1


def test_a_restored_session_and_the_commands_give_the_tests_predictions(run, tmp_path, capsys):
    stored = run.read_predictions("described", "test")
    predictor = Predictor.load(run.export("described").path)
    session = predictor.session()
    for response in stored[:20].itertuples():
        chance = session.predict([response.skill], [response.item])
        assert chance == pytest.approx([response.probability], abs=1e-5)
        session.update(response.skill, response.correct, response.item)
        session = predictor.restore(session.save())

    log = write_log(LATER_LOG, tmp_path / "later.csv")
    ktray("predict", run.export("described"), "--data", log, "--out", tmp_path / "out.csv")
    assert "unknown" not in "".join(capsys.readouterr()).lower()
    predicted = pd.read_csv(tmp_path / "out.csv")
    assert_allclose(predicted["probability"], stored["probability"], atol=1e-5)
    ktray("evaluate", run.export("described"), "--data", log, "--json")
    (scores,) = json.loads(capsys.readouterr().out)["models"]
    assert scores["test_auc"] > 0.7


def test_new_items_keep_their_vectors_several_steps_ahead(run):
    export = load_export(run.export("described").path)
    histories = export.vocabulary.encode(load_dataset(LATER_LOG).interactions).take(np.arange(1))
    is_sixth = np.arange(histories.responses) == 5
    (ahead,) = predict_ahead(export, histories, is_sixth, [3])[3].probability

    first_three = LATER_LOG[:3].drop(columns="time")
    asked = LATER_LOG.iloc[5]
    predictor = Predictor.load(run.export("described").path)
    live = predictor.predict(first_three, [asked["skill"]], [asked["item"]])
    assert live == pytest.approx([ahead], abs=1e-5)


def test_the_http_app_calls_only_an_item_without_a_vector_unknown(run):
    testclient = pytest.importorskip("fastapi.testclient")
    request = {"candidates": [{"skill": "k0", "item": item} for item in (*UNANSWERED, "absent")]}
    for model, unknown in (("described", ["absent"]), ("logistic", [*UNANSWERED, "absent"])):
        client = testclient.TestClient(Predictor.load(run.root.path, model).app())
        assert client.post("/predict", json=request).json()["unknown"] == unknown


def test_the_export_gives_new_items_their_vectors_with_pytorch_alone(run):
    extra = {"vocabulary.json": ""}
    export = torch.jit.load(run.export("described").path, _extra_files=extra)
    ids = json.loads(extra["vocabulary.json"])["items"]
    items = torch.tensor([ids[item] for item in UNANSWERED] + [0, 10_000, -1])
    chances = export.predict(export.start(), torch.ones_like(items), items).tolist()
    assert_rising(chances[:3])
    assert chances[3:] == pytest.approx([chances[3]] * 3)


def test_each_member_of_an_ensemble_predicts_as_it_does_alone(data):
    references = ("logistic", OWN + "WithFeatures", OWN + "Described", OWN + "Streaming")
    fits = [learner_for(reference, data, max_epochs=1).run() for reference in references]
    members = [SavedModel.of([([fit], 1)], data.vocabulary) for fit in fits]
    ensemble = SavedModel.mixed([(member, 0.25) for member in members])
    samples = [ParitySample.of(data, VALID, fit.predictions) for fit in fits]
    export = build_export(ensemble, samples, {})
    assert export.warnings == ()

    def student_for(model):
        ids = vocabulary_of(model).items
        asked = ["old1", "another", "easy", "new3", "absent", "easy", "hard", "another"] * 2
        items = torch.tensor([[ids.get(item, 0) for item in asked]])
        return torch.ones_like(items), torch.arange(len(asked)).unsqueeze(0) % 2, items

    alone = [Exported(one.fits, [1]).eval()(*student_for(one))[0] for one in members]
    expected = logit(np.stack(alone)).mean(0)
    assert_allclose(export.module(*student_for(ensemble))[0].logit(), expected, atol=1e-5)
    assert_allclose(as_served(export.module, *student_for(ensemble)).logit(), expected, atol=1e-5)


def test_a_model_without_an_export_keeps_its_vectors_without_their_source(tmp_path, monkeypatch):
    run = search(tmp_path, "Uncompilable", test=LATER_LOG)
    row = run.read_table("leaderboard").set_index("model").loc["described"]
    assert row["status"] == "no export"
    assert row["test_auc"] > 0.7
    monkeypatch.setattr(vector_models, "VECTORS", {})
    assert_rising(chances_of_unanswered(Predictor.load(run.root.path, "described")))


@pytest.mark.filterwarnings("error:Most of these skills")
def test_a_log_without_skills_takes_a_new_item_in_place_of_a_skill(tmp_path):
    run = search(tmp_path, "Described", log=LOG.drop(columns="skill"))
    predictor = Predictor.load(run.root.path, "described")
    assert_rising(predictor.predict([], items=list(UNANSWERED)))
    assert_rising(predictor.predict([], skills=list(UNANSWERED)))


@pytest.mark.slow
def test_a_refit_takes_in_the_items_that_were_added_since(run, tmp_path, monkeypatch):
    monkeypatch.setitem(VECTORS, "added", [3.0, 0.0])
    log = write_log(LOG, tmp_path / "log.csv")
    flags = "--model", "described", "--all-students", "--results", tmp_path, "--name", "again"
    ktray("refit", run.root, "--data", log, *flags)
    assert_rising(Predictor.load(tmp_path / "again").predict([], ["k0"] * 2, ["absent", "added"]))


@pytest.mark.slow
def test_explain_traces_a_student_alike_beside_a_model_with_other_vectors(tmp_path):
    run = search(tmp_path, "Described", "WithFeatures", test=LATER_LOG)

    def traces():
        return {file.name: file.read_bytes() for file in Path(run.explain.path).rglob("*.csv")}

    explain_run(run, student="s100")
    together = traces()
    for model in ("described", "with-features"):
        explain_run(run, model=model, student="s100")
    assert len(together) == 2
    assert traces() == together


@pytest.mark.slow
def test_onnx_gives_new_items_their_vectors(run, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    ktray("export", run.root, "--model", "described", "--out", tmp_path)
    ids = json.loads((tmp_path / "vocabulary.json").read_bytes())
    start = json.loads((tmp_path / "model.json").read_bytes())["start"]
    inputs = {name: np.zeros(part["shape"], part["type"]) for name, part in start.items()}
    inputs["skills"] = np.full((3, 1), ids["skills"]["k0"])
    inputs["items"] = np.array([ids["items"][item] for item in UNANSWERED])
    inputs["columns"] = np.full((3, 1), np.nan)
    (chances,) = onnxruntime.InferenceSession(tmp_path / "predict.onnx").run(None, inputs)
    predictor = Predictor.load(run.root.path, "described")
    assert_allclose(chances, predictor.predict([], ["k0"] * 3, list(UNANSWERED)), atol=1e-5)


@pytest.mark.parametrize("model", ["PackedLooksUpByItem", "StreamLooksUpByItem"])
def test_a_fast_method_that_loses_the_vectors_of_new_items_is_refused(data, model):
    untrained = learner_for(OWN + model, data).model.eval()
    with pytest.raises(InputError, match="disagree"):
        check_fast_paths(untrained, data.training.histories)


def test_a_checkpoint_with_other_vectors_is_not_resumed(data, monkeypatch):
    learner = learner_for(OWN + "Described", data)
    learner.run_epoch()
    checkpoint = learner.checkpoint()
    epochs = []
    for vectors in (VECTORS, VECTORS | {"added": [1.0, 1.0]}):
        monkeypatch.setattr(vector_models, "VECTORS", vectors)
        resumed = learner_for(OWN + "Described", data)
        resumed.restore(checkpoint)
        epochs.append(len(resumed.curve))
    assert epochs == [1, 0]


def test_ids_are_spelled_as_in_a_log_and_items_without_a_vector_are_counted(monkeypatch):
    data = EncodedDataset.of(load_dataset(LOG.assign(item=LOG["item"].str[3:].astype(int) % 5)))
    vectors = {0: [1], 1.0: torch.ones(1, requires_grad=True), " 2": np.ones(1), 7: [1]}
    monkeypatch.setattr(vector_models, "VECTORS", vectors)
    learner = learner_for(OWN + "Described", data)
    assert learner.shape.further_item_ids == ("7",)
    (warning,) = learner.warnings
    assert "2 of the 5 items, such as '3'" in warning


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (np.ones((3, 2)), "must return a dict"),
        ({"OLD1": [1.0]}, "none of the log's items.*'OLD1'.*'old0'"),
        ({"old1": [1.0], "old2": [1.0, 2.0]}, "'old2' 2 numbers"),
        ({"old1": [np.nan]}, "'old1' one row of finite numbers"),
        ({"old1": "What is 2 + 2?"}, "'old1' one row of finite numbers"),
        ({7: [1.0], "7.0": [2.0]}, "'7.0'"),
    ],
)
def test_a_mistake_in_the_vectors_is_named(data, monkeypatch, vectors, message):
    monkeypatch.setattr(vector_models, "VECTORS", vectors)
    with pytest.raises(InputError, match=message):
        learner_for(OWN + "Described", data)


def test_a_search_is_refused_without_items_or_vectors(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="--item-column"):
        search(tmp_path, "Described", log=LOG.drop(columns="item"))
    with pytest.raises(InputError, match="needs a class method `load_item_vectors"):
        search(tmp_path, "HasNoSource")
    monkeypatch.delattr(vector_models, "VECTORS")
    with pytest.raises(InputError, match=r"failed: \S*vector_models.py, line \d+: NameError"):
        search(tmp_path, "Described")
