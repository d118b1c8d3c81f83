import json
import shutil
from pathlib import Path

import onnx
import pytest
import torch

from ktray.errors import InputError, KtrayError
from ktray.export import onnx_check
from ktray.export.module import Exported
from ktray.export.onnx_graphs import convert
from ktray.models.registry import MODELS
from ktray.sequences.vocabulary import Vocabulary
from ktray.serving import onnx_export
from tests.models.test_suite import N, small
from tests.served_models import ktray
from tests.small_runs import make_run
from tests.untrained import COLUMNS, SHAPE, untrained

pytestmark = pytest.mark.slow

VOCABULARY = Vocabulary(
    skills={str(n): n for n in range(1, SHAPE.skills)},
    items={str(n): n for n in range(1, SHAPE.items)},
    columns=COLUMNS,
)


@pytest.mark.parametrize("model", MODELS)
def test_each_model_with_all_its_options_gives_in_onnx_what_it_gives_in_pytorch(model):
    export = Exported([untrained(model, small(model, True))], [1.0]).eval()
    history = onnx_check.made_up_history(VOCABULARY, 5 * N)
    graphs = convert(export, history)
    assert onnx_check.largest_gap(graphs, export, history) < 1e-5
    for graph in (graphs.predict, graphs.update):
        onnx.checker.check_model(graph)
        assert Path(torch.__file__).parents[1].as_posix().encode() not in graph
        assert b"ktray/models" not in graph


def test_the_features_are_the_same_to_the_bit_so_that_no_tree_takes_another_branch(monkeypatch):
    export = Exported([untrained("trees", small("trees", False))], [1.0]).eval()
    weights = torch.randint(-1, 2, [len(SHAPE.features)]) / 8  # Every sum is exact.
    model = export.members[0].model
    monkeypatch.setattr(model, "predict_next", lambda _, new: (new.features @ weights).sigmoid())
    monkeypatch.setattr(model, "_forward", lambda batch: (batch.features @ weights).sigmoid())
    monkeypatch.setattr(onnx_check, "_CHECKED_STEPS", 10_000)
    history = onnx_check.made_up_history(VOCABULARY, 10_000)
    assert onnx_check.largest_gap(convert(export, history), export, history) < 1e-6


def test_a_run_of_format_1_is_exported_once(tmp_path, monkeypatch):
    archive = next((Path(__file__).parents[1] / "runs/released").glob("format-1.*"))
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    ktray("export", "results/run", "--out", "out", "--model", "sakt")
    assert {file.name for file in Path("out").iterdir()} == set(onnx_export.FILES)
    described = json.loads(
        Path("out/model.json").read_text(encoding="utf-8"), parse_constant=pytest.fail
    )
    taken = {one.name for one in onnx.load("out/update.onnx").graph.input}
    assert taken == {*described["inputs"], *described["start"]}
    with pytest.raises(InputError, match="already holds an export"):
        ktray("export", "results/run", "--out", "out", "--model", "dkt")


def test_a_graph_that_differs_from_the_trained_model_is_not_written(tmp_path, monkeypatch):
    run = make_run(tmp_path / "run", models=["bkt"], trials=1, max_epochs=1)

    def spoiled(module, history):
        module.members[0].model.common.data += 0.001
        return convert(module, history)

    monkeypatch.setattr(onnx_export, "convert", spoiled)
    with pytest.raises(KtrayError, match="off from the trained model"):
        ktray("export", run.root, "--out", tmp_path / "out", "--model", "bkt")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("model", ["Own", "Fast", "BranchesOnAValue"])
def test_a_users_model_converts_or_gets_the_reason(model, tmp_path):
    run = make_run(tmp_path / "run", models=[f"tests.models.own_models:{model}"], trials=1)
    command = "export", run.root, "--out", tmp_path / "out", "--model", "own"
    if model != "BranchesOnAValue":
        ktray(*command)
    else:
        with pytest.raises(KtrayError, match=r"does not convert.*at `if bool\(correct") as raised:
            ktray(*command)
        root_cause = raised.value
        while root_cause.__cause__ is not None:
            root_cause = root_cause.__cause__
        assert " ".join(str(root_cause).split()).rstrip(".") in str(raised.value)
        assert "own_models.py, line" in str(raised.value)
    assert (tmp_path / "out").exists() == (model != "BranchesOnAValue")
