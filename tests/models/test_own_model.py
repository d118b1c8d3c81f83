import json
import re
import sys
from pathlib import Path

import pytest
import torch
import yaml
from numpy.testing import assert_allclose

from ktray import Predictor, run_search
from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.models.registry import find_model
from ktray.results.all_runs import gather
from ktray.results.paper_table import paper_table
from ktray.runs.leaderboard import split_warnings
from ktray.runs.weights import SavedModel
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig, setting_fields
from tests.served_models import ktray, log_of, write_log
from tests.small_runs import make_run
from tests.untrained import as_served, inputs_of

OWN = "tests.models.own_models:"
PAGE = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text(encoding="utf-8")


@pytest.fixture
def run_of(tmp_path, prepared):
    """The folder and leaderboard of a short search."""

    def run_of(*models, **search):
        search = {"trials": 1, "max_epochs": 1} | search
        folder = make_run(tmp_path / "results" / "run", models=models, **search)
        table = folder.read_table("leaderboard").set_index("model")
        return folder, table.fillna({"warnings": "", "export": ""})

    return run_of


def unexpected_warnings(table, model="own"):
    """List the model's warnings, except the two that any search this small gives."""
    expected = "validation set is too small|before it had stopped improving"
    warnings = split_warnings(table.loc[model, "warnings"])
    return [warning for warning in warnings if not re.search(expected, warning)]


def assert_exported(folder, model, prepared):
    export = torch.jit.load(folder.export(model).path)
    students = prepared.fold_histories(TEST)
    stored = folder.read_predictions(model, "test")["probability"].to_numpy()
    longest = students.lengths.argmax(keepdims=True)
    student = inputs_of(students.take(longest))
    assert_allclose(export(*student)[0], stored[students.rows_of(longest)], atol=1e-5, rtol=0)
    assert_allclose(as_served(export, *student), export(*student)[0], atol=1e-5, rtol=0)


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def manuals_module(tmp_path, monkeypatch):
    """Put the page's `my_model.py` in the working folder."""
    (tmp_path / "my_model.py").write_text("\n\n".join(blocks("python")), encoding="utf-8")
    rows = [f"q{number:02},{number % 2},{number % 3 + 1}" for number in range(100)]
    (tmp_path / "item_vectors.csv").write_text("\n".join(["item,a,b", *rows]), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place])
    monkeypatch.setitem(sys.modules, "my_model", None)  # so that the test's end forgets it
    del sys.modules["my_model"]


@pytest.mark.parametrize("reference", re.findall(r"^ktray search --model (\S+)", PAGE, re.M))
@pytest.mark.slow
def test_the_manuals_model_trains_and_exports_from_the_working_folder(
    reference, run_of, prepared, manuals_module
):
    (space,) = blocks("yaml")
    config = {
        name: entry["default"] if isinstance(entry, dict) else entry
        for name, entry in yaml.safe_load(space)["settings"].items()
        if name in setting_fields(reference)
    }
    folder, table = run_of(reference, configs={reference: config}, max_epochs=8)
    name = find_model(reference).name
    assert unexpected_warnings(table, name) == []
    assert table.loc[name, "valid_auc"] > table.loc["mean", "valid_auc"]
    assert_exported(folder, name, prepared)


def test_the_manuals_fast_model_trains_packed_and_streams_in_a_session(
    run_of, manuals_module, monkeypatch
):
    model = find_model("my_model:FastLSTM")
    packed_logits = model.packed_logits
    modes = set()

    def note_the_mode(self, batch, ops):
        modes.add((self.training, ops.path))
        return packed_logits(self, batch, ops)

    monkeypatch.setattr(model, "packed_logits", note_the_mode)
    folder, _ = run_of("my_model:FastLSTM")
    assert {(True, "cpu"), (False, "cpu")} <= modes  # Training and validation use fused kernels.

    stored = folder.read_predictions("fast-lstm", "test")
    student = stored[stored["student"] == stored["student"].mode()[0]]
    predictor = Predictor.load(folder.root.path, "fast-lstm")

    session = predictor.session()
    saved_sizes = set()
    for response in student.itertuples():
        assert session.predict([response.skill]) == pytest.approx([response.probability], abs=1e-5)
        session.update(response.skill, response.correct)
        saved = session.save()
        saved_sizes.add(len(saved))
        session = predictor.restore(saved)
    assert len(saved_sizes) == 1  # The state does not grow with the history.


@pytest.mark.slow
def test_the_manuals_fast_model_streams_in_onnx(run_of, manuals_module):
    folder, _ = run_of("my_model:FastLSTM")
    ktray("export", folder.root, "--out", "onnx", "--model", "fast-lstm")
    start = json.loads(Path("onnx/model.json").read_text(encoding="utf-8"))["start"]
    assert [tensor["shape"] for tensor in start.values()] == [[1, 1, 64], [1, 1, 64]]


def test_a_streaming_model_gets_its_features_in_an_export(run_of, prepared):
    folder, table = run_of(OWN + "Fast")
    assert unexpected_warnings(table) == []
    assert_exported(folder, "own", prepared)


def test_a_model_whose_trained_state_disagrees_with_forward_is_never_served(run_of):
    folder, table = run_of(OWN + "LearnsToForget")
    assert table.loc["own", "status"] == "failed"
    assert "update_state and forward disagree" in table.loc["own", "warnings"]
    with pytest.raises(InputError, match="own has no export"):
        Predictor.load(folder.root.path, "own")


@pytest.mark.parametrize(
    "model",
    [
        "WithLSTM",
        "WithTransformer",
        "KeepsATensor",
        "ActsOtherwiseInTraining",
        "ReadsItsSettings",
        "TiesWeights",
        "HasLikelyNames",
    ],
)
@pytest.mark.slow
def test_a_model_of_ordinary_layers_is_exported(run_of, prepared, model):
    folder, table = run_of(OWN + model)
    assert unexpected_warnings(table) == []
    assert_exported(folder, "own", prepared)


def test_a_model_can_line_vectors_up_with_the_ids_and_read_features_in_its_window(run_of, prepared):
    folder, table = run_of(OWN + "ReadsIdsAndFeatures")
    assert unexpected_warnings(table) == []
    assert_exported(folder, "own", prepared)
    (fit,) = SavedModel.read(folder.weights("own")).fits
    numbers = fit.build().numbers
    assert all(numbers[index] == int(item[1:]) for item, index in prepared.vocabulary.items.items())
    assert fit.shape.skill_ids == ("", *prepared.vocabulary.skills)


@pytest.mark.parametrize(
    "model", ["ViewsItsInputs", pytest.param("ViewsItsCandidates", marks=pytest.mark.slow)]
)
def test_a_model_gets_its_tensors_as_in_training_wherever_it_runs(run_of, prepared, model):
    folder, table = run_of(OWN + model)
    assert unexpected_warnings(table) == []
    assert_exported(folder, "own", prepared)

    # A caller's own tensors may have any layout, such as one column of a batch.
    export = torch.jit.load(folder.export("own").path)
    ids = torch.arange(1, 13).view(4, 3)
    answers = ids % 2
    expected = export(ids.T.contiguous(), answers.T.contiguous(), ids.T.contiguous())
    assert export(ids.T, answers.T, ids.T).equal(expected)
    assert_allclose(export.predict(export.start(), ids[0], ids[0]), expected[:, 0], atol=1e-6)
    strided = export.predict(export.start(), ids[:, 0], ids[:, 0])
    assert strided.equal(export.predict(export.start(), ids[:, 0].clone(), ids[:, 0].clone()))


def test_a_model_that_fails_only_on_held_out_students_gets_its_file_and_line(run_of):
    _, table = run_of(OWN + "FailsOnceTrained")
    assert re.search(r"own_models.py, line \d+: trained", table.loc["own", "warnings"])


def test_a_tensor_kept_for_the_loss_puts_no_students_into_the_export(run_of):
    folder, _ = run_of(OWN + "KeepsATensor")
    (member,) = torch.jit.load(folder.export("own").path).members.children()
    assert member.model.hidden.shape == (2, 2, 8)


def test_the_extra_loss_is_trained_on(prepared):
    def activity(model):
        config = ModelConfig.of(OWN + model, {"learning_rate": 0.05})
        module = (
            NeuralLearner(FitPlan(config=config, max_epochs=2), prepared.training).run().build()
        )
        return (module.skills.weight[:, None] + module.answers.weight).mean((0, 1)).square().sum()

    assert activity("KeepsATensor") < 0.8 * activity("Own")


@pytest.mark.parametrize(
    ("model", "warning"),
    [
        ("UsesNumPy", "no export, as TorchScript failed: .*numpy"),
        ("StreamsWithoutAnnotations", "no export, as TorchScript failed: .* Annotate"),
        ("UsesALambda", r"no export, as TorchScript failed: .*at `squash = lambda"),
        ("FailsOnceCompiled", r"no export, as TorchScript failed: .*invalid.*view\(7, -1, 5\)"),
        ("DiffersOnceCompiled", r"no export, .* off from the trained model by 0\.005"),
    ],
)
def test_a_model_that_cannot_be_scripted_keeps_its_row_and_weights(
    run_of, prepared, model, warning
):
    folder, table = run_of(OWN + model, "logistic")
    assert re.search(warning, table.loc["own", "warnings"])
    assert table.loc["own", "export"] == ""
    assert not folder.export("own").exists()
    assert 0 < table.loc["own", "test_auc"] < 1
    assert "ensemble" not in table.index
    saved = SavedModel.read(folder.weights("own"))
    rebuilt = score_histories(Exported(saved.fits, saved.shares), prepared.fold_histories(TEST))
    assert_allclose(rebuilt, folder.read_predictions("own", "test")["probability"], atol=1e-6)


def test_dropout_that_stays_on_is_named_and_not_taken_for_a_leak(run_of):
    warnings = run_of(OWN + "AlwaysDropsOut")[1].loc["own", "warnings"]
    assert "dropout that stays on" in warnings
    assert "void" not in warnings


def test_a_model_that_sees_the_answer_ranks_last_and_stays_out_of_ensemble_and_paper(run_of):
    folder, table = run_of(OWN + "LearnsToSeeTheAnswer", "logistic")
    assert table.loc["own", "valid_auc"] > 0.99
    assert table.loc["own", "status"] == "leaks"
    assert "its scores are void" in table.loc["own", "warnings"]
    assert table.index.tolist() == ["logistic", "mean", "own"]
    assert table.loc["logistic", "verdict"] == "best"
    paper = paper_table(gather(folder.root.parent)).rows
    assert "logistic" in paper
    assert "own" not in paper
    assert not folder.export("own").exists()
    with pytest.raises(InputError, match=r"own has no export.*void"):
        Predictor.load(folder.root.path, "own")


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("SeesTheAnswer", {}, "own looks ahead: .* the answer being predicted"),
        ("MayLookBothWays", {"causal": [True, False]}, "own with causal=False looks ahead"),
        ("PackedSeesTheAnswer", {}, r"own looks ahead: .* \(in packed_logits\)"),
        ("PackedReturnsProbabilities", {}, "packed_logits and forward disagree"),
        ("PackedReturnsAnAxisTooMany", {}, r"must return \[responses\]"),
        ("StateForgets", {}, "update_state and forward disagree"),
        ("HasAParameterCalledInitialState", {}, "`self.initial_state`.* Rename"),
    ],
)
def test_a_model_that_breaks_the_contract_is_refused_before_its_first_trial(
    small_log, tmp_path, model, settings, message
):
    space = tmp_path / "space.yaml"
    space.write_text(yaml.safe_dump({"model": "own", "settings": settings}))
    with pytest.raises(InputError, match=message):
        run_search(small_log, model=OWN + model, space=space, results=tmp_path, launcher="local")
    assert list(tmp_path.iterdir()) == [space]


def test_a_model_without_an_export_predicts_and_is_evaluated_from_its_weights(
    run_of, prepared, tmp_path, capsys
):
    folder, table = run_of(OWN + "UsesALambda")
    stored = folder.read_predictions("own", "test")
    log = log_of(prepared.dataset.interactions)
    data = write_log(log[log["student"].isin(stored["student"])], tmp_path / "test.csv")
    ktray("evaluate", folder.weights("own"), "--data", data, "--json")
    (scores,) = json.loads(capsys.readouterr().out)["models"]
    assert scores["test_auc"] == pytest.approx(table.loc["own", "test_auc"])
    *_, last = stored[:5].itertuples()
    live = Predictor.load(folder.root.path, "own").predict(stored[:4], [last.skill], [last.item])
    assert live == pytest.approx([last.probability], abs=1e-6)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("dkvnm", "no model called 'dkvnm'. Choose from dkvmn"),
        ("no_such_module:Model", "Cannot import the model .* No module named"),
        (OWN + "Missing", "Cannot import the model .* no attribute 'Missing'"),
        (OWN + "Settings", "must be a subclass of ktray.Model"),
        (OWN + "HasNoSettings", "needs a dataclass"),
        (OWN + "HasNoForward", "needs a method `forward"),
        (OWN + "TakesABuiltInName", "needs a `name` of its own"),
        (OWN + "HasAPathAsName", "needs a `name` of its own"),
        (OWN + "HasALearningRate", "include learning_rate, which .* has already"),
        (OWN + "HasAParameterCalledInitialState", "`self.initial_state`.* Rename"),
        (OWN + "HasABufferCalledInitialState", "`self.initial_state`.* Rename"),
        (OWN + "HasALayerCalledUpdateState", "`self.update_state`.* Rename"),
        (OWN + "HasAHelperCalledInitialState", r"`initial_state\(self\)`.* rename"),
        (OWN + "HasAHelperCalledUpdateState", "`update_state` but not `initial_state`.* rename"),
        (OWN + "ForgetsToFitTheFeatures", r"must call super\(\).fit_statistics"),
        (OWN + "ReturnsLogits", "must return probabilities"),
        (OWN + "ReturnsAnAxisTooMany", r"must return \[batch, time\]"),
    ],
)
def test_a_mistake_in_a_model_is_named(prepared, reference, message):
    with pytest.raises(InputError, match=message):
        NeuralLearner(FitPlan(config=ModelConfig.of(reference, {})), prepared.training).run_epoch()
