"""Finding and loading an export, and the errors for one that is missing, damaged or too new."""

import io
import json
import zipfile

import pytest

from ktray.errors import InputError
from ktray.serving.loading import load_export
from tests.served_models import copy_run


@pytest.fixture
def run(finished_run, tmp_path):
    return copy_run(finished_run, tmp_path / "run")


def test_a_run_stands_for_its_default_model(run):
    table = run.read_table("leaderboard")
    first, second = table["model"][:2]
    assert load_export(run.root.path).notes.model == table["model"][table["default"]].item()
    table.loc[0, ["export", "warnings"]] = None, "TorchScript failed."
    table["default"] = table["model"] == second
    run.write_table("leaderboard", table)
    assert load_export(run.root.path).notes.model == second
    with pytest.raises(InputError, match=r"no export.*TorchScript failed"):
        load_export(run.root.path, first)
    run.write_table("leaderboard", table.assign(export=None, default=False))
    with pytest.raises(InputError, match=r"no export.*TorchScript failed"):
        load_export(run.root.path)


def test_a_model_that_is_not_there_is_explained(run):
    with pytest.raises(InputError, match=r"no model 'saint'.*dkvmn"):
        load_export(run.root.path, "saint")
    with pytest.raises(InputError, match="export of bkt, not of sakt"):
        load_export(run.export("bkt").path, "sakt")
    run.export("bkt").delete()
    with pytest.raises(InputError, match=r"bkt\.pt is missing"):
        load_export(run.root.path, "bkt")


def test_a_place_without_a_finished_run_is_explained(run):
    with pytest.raises(InputError, match="no run folder or export"):
        load_export((run.root / "nothing").path)
    with pytest.raises(InputError, match="not a run folder"):
        load_export(run.root.parent.path)
    run.table("leaderboard").write_bytes(b"")
    with pytest.raises(InputError, match=r"leaderboard\.csv is damaged"):
        load_export(run.root.path)
    run.table("leaderboard").delete()
    (run.root / "models").delete()
    run.write_record(run.read_record().changed(state="interrupted"))
    with pytest.raises(InputError, match=r"interrupted.*--resume"):
        load_export(run.root.path)


def changed_weight(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    tensors = [name for name in archive.namelist() if name.startswith("archive/data/")]
    weights = max(map(archive.read, tensors), key=len)
    return content.replace(weights, bytes([weights[0] ^ 1]) + weights[1:])


@pytest.mark.parametrize(
    "damage", [lambda c: b"", lambda c: c[: len(c) // 2], lambda c: b"a,b\n1,2\n", changed_weight]
)
def test_a_damaged_export_is_refused(run, damage):
    export = run.export("dkvmn")
    export.write_bytes(damage(export.read_bytes()))
    with pytest.raises(InputError, match=r"dkvmn\.pt is damaged"):
        load_export(export.path)


def test_weights_outside_their_run_are_not_called_damaged(run, tmp_path):
    copy = tmp_path / "elsewhere" / "dkvmn.safetensors"
    copy.parent.mkdir()
    copy.write_bytes(run.weights("dkvmn").read_bytes())
    with pytest.raises(InputError, match="only from their run folder"):
        load_export(copy)


def test_a_newer_run_and_a_newer_export_ask_for_an_upgrade(run):
    (run.root / "run.json").write_bytes(b'{"format_version": 99}')
    with zipfile.ZipFile(run.export("dkvmn").path, "w") as archive:
        archive.writestr("archive/extra/ktray.json", json.dumps({"format_version": 99}))
    for place in (run.root, run.export("dkvmn")):
        with pytest.raises(InputError, match=r"version 99.*Upgrade"):
            load_export(place.path)


def test_an_export_names_no_student(finished_run, simulation):
    archive = zipfile.ZipFile(finished_run.export("sakt").path)
    text = "".join(archive.read(n).decode() for n in archive.namelist() if n.endswith(".json"))
    assert "k01" in text
    assert [student for student in simulation.interactions.students if student in text] == []
