import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose

import ktray
from ktray.data.split import TEST
from ktray.errors import InputError
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.export.torchscript import ParitySample, build_export
from ktray.results.scores import mean_logit
from ktray.runs.weights import SavedModel, read_fit, write_fit
from ktray.sequences.vocabulary import Vocabulary
from ktray.storage import Location
from ktray.training.fitted import from_safetensors, to_safetensors
from tests.untrained import as_served, as_validated, random_histories, tensors_of, untrained

HISTORIES = random_histories([1, 5, 30, 12])
VOCABULARY = Vocabulary(skills={"a": 1}, items={"q": 1}, skill_names={"a": "Brüche"})
SAKT = {"dim": 4, "heads": 2, "seq_len": 8, "distance_bias": True, "item_difficulty": True}


def export_of(fits, trained_as=None, shares=None):
    evidence = [ParitySample(HISTORIES, as_validated(fit, HISTORIES)) for fit in trained_as or fits]
    shares = shares or [1 / len(fits)] * len(fits)
    return build_export(SavedModel(fits, shares, VOCABULARY), evidence, {"model": "m"})


@pytest.fixture(scope="module")
def sakt():
    return untrained("sakt", SAKT)


@pytest.fixture(scope="module")
def export(sakt):
    return export_of([sakt])


def with_weight(fitted, name, change):
    return replace(fitted, weights={**fitted.weights, name: fitted.weights[name] + change})


FAULTS = {
    "weight": lambda fit: with_weight(fit, "output.bias", 0.01),
    "not a number": lambda fit: with_weight(fit, "output.bias", float("nan")),
    "window": lambda fit: replace(fit, config=untrained("sakt", SAKT | {"seq_len": 9}).config),
    "skill": lambda fit: replace(fit, known_skills=torch.arange(7) != 3),
    "item": lambda fit: replace(fit, known_items=torch.arange(9) != 3),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_export_with_one_wrong_member_is_caught_and_not_written(sakt, fault):
    mean = untrained("mean", {})
    export = export_of([mean, FAULTS[fault](sakt)], trained_as=[mean, sakt])
    assert export.content is None
    (warning,) = export.warnings
    assert "off from the trained model" in warning


def test_a_sound_export_holds_its_vocabulary_and_notes_and_no_gradients(export):
    extra = {"vocabulary.json": "", "ktray.json": ""}
    loaded = torch.jit.load(io.BytesIO(export.content), _extra_files=extra)
    assert export.warnings == ()
    assert Vocabulary.from_json(extra["vocabulary.json"]) == VOCABULARY
    assert json.loads(extra["ktray.json"]) == {"format_version": 3, "model": "m"}
    assert not loaded(*tensors_of(random_histories([3]))).requires_grad


def test_an_export_names_no_source_file(export):
    with zipfile.ZipFile(io.BytesIO(export.content)) as archive:
        records = b"".join(map(archive.read, archive.namelist()))
    for package in (ktray, torch):
        assert bytes(Path(package.__file__).parent) not in records


def test_members_are_averaged_as_logits_by_their_shares_in_a_batch_and_live(sakt):
    fits = [sakt, untrained("dkt", {"dim": 4}), untrained("bkt", {})]
    shares = [0.5, 0.3, 0.2]
    module = export_of(fits, shares=shares).module
    student = random_histories([20])
    expected = mean_logit([as_validated(fit, student) for fit in fits], shares)
    assert_allclose(module(*tensors_of(student))[0], expected, atol=1e-5)
    assert_allclose(as_served(module, *tensors_of(student)), expected, atol=1e-5)


def test_skills_need_no_third_axis_and_items_may_be_left_out(export):
    skills = torch.tensor([[1, 2, 3], [4, 5, 6]])
    correct = torch.tensor([[1, 0, 1], [0, 0, 1]])
    full = export.module(skills[..., None], correct, torch.zeros_like(skills))
    assert torch.equal(export.module(skills, correct), full)
    state = export.module.update(export.module.start(), skills[0, 0], correct[0, 0])
    assert_allclose(export.module.predict(state, skills[0])[1], full[0, 1], atol=1e-6)


def test_nothing_to_predict_gives_nothing(export):
    nothing = torch.zeros(2, 0, dtype=torch.long)
    assert export.module(nothing, nothing).shape == (2, 0)
    assert export.module.predict(export.module.start(), nothing[0]).shape == (0,)


def test_more_students_than_attention_takes_at_once_keep_their_order():
    module = Exported([untrained("sakt", SAKT | {"seq_len": 500})], [1.0])
    batch = [part.view(5, 510, *part.shape[2:]) for part in tensors_of(random_histories([2550]))]
    alone = [module(*(part[[student]] for part in batch)) for student in range(5)]
    assert_allclose(module(*batch), torch.cat(alone), atol=1e-6)


def test_inputs_that_do_not_line_up_are_refused(export):
    module = export.module
    three = torch.ones(1, 3).long()
    one = torch.ones(1, 1).long()
    calls = {
        "correct must be": lambda: module(three, one),
        "items must be .batch": lambda: module(three, three, one),
        "items must be .candidates": lambda: module.predict(module.start(), three[0], one[0]),
        "one response at a time": lambda: module.update(module.start(), three, three),
    }
    for message, call in calls.items():
        with pytest.raises(torch.jit.Error, match=message):
            call()


def test_a_sample_of_the_evidence_is_small_and_keeps_each_prediction_with_its_response():
    histories = random_histories([*range(1, 200), 5000])
    sample = ParitySample(histories, histories.item.astype(float)).sample()
    assert sample.histories.lengths[[0, -1]].tolist() == [1, 1200]
    assert sample.histories.students == 24
    assert np.array_equal(sample.predictions, sample.histories.item)


@pytest.mark.parametrize("model", ["dkvmn", "mean", "ensemble"])
def test_the_saved_weights_rebuild_the_exported_model(finished_run, prepared, model):
    saved = SavedModel.read(finished_run.weights(model))
    assert saved.vocabulary == prepared.vocabulary
    rebuilt = score_histories(Exported(saved.fits, saved.shares), prepared.fold_histories(TEST))
    assert_allclose(rebuilt, finished_run.read_predictions(model, "test")["probability"], atol=1e-6)


def test_a_validated_fit_is_read_back_as_it_was_written(tmp_path, sakt):
    location = Location.parse(tmp_path / "fit")
    predictions = as_validated(sakt, HISTORIES)
    write_fit(replace(sakt, predictions=predictions), location)
    read = read_fit(location)
    assert read.config == sakt.config
    assert np.array_equal(read.predictions, predictions)
    assert np.array_equal(as_validated(read, HISTORIES), predictions)


def test_weights_that_are_cut_short_foreign_or_from_a_newer_version_are_refused(tmp_path, sakt):
    location = Location.parse(tmp_path / "sakt.safetensors")
    SavedModel([sakt], [1.0], VOCABULARY).write(location)
    tensors, notes = from_safetensors(content := location.read_bytes())
    for damaged, message in [
        (content[:-9], "is damaged"),
        (b"", "is damaged"),
        (safetensors.torch.save(tensors), "is not ktray's"),
        (to_safetensors(tensors, notes | {"format_version": 99}), "Upgrade ktray"),
    ]:
        location.write_bytes(damaged)
        with pytest.raises(InputError, match=f"sakt.safetensors .*{message}"):
            SavedModel.read(location)
