"""A stored model gets its features by name, whatever has been added to ktray since."""

import dataclasses
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ktray
from ktray.errors import InputError
from ktray.export.torchscript import ParitySample, build_export
from ktray.features.catalog import KEYS, format_2_names
from ktray.features.featurizer import Featurizer
from ktray.features.shape import DataShape, features_of
from ktray.runs.weights import SavedModel
from ktray.sequences.feature_columns import FeatureColumn
from ktray.sequences.responses import responses_at
from ktray.sequences.vocabulary import Vocabulary
from ktray.training.fitted import from_safetensors, pack_fits, to_safetensors, unpack_fits
from tests.untrained import SHAPE, as_served, as_validated, inputs_of, random_histories, untrained

ROOT = Path(__file__).parents[2]
STUDENT = random_histories([30])
HISTORY_FORM = {"history": True, "dim": 4}


def stored_with(feature_names):
    return DataShape.from_dict(dataclasses.asdict(SHAPE) | {"feature_names": feature_names})


def features_for(shape):
    featurizer = Featurizer(shape)
    featurizer.observe(STUDENT)
    return featurizer(responses_at(STUDENT, np.arange(STUDENT.responses)[None]))[0]


def test_stored_names_select_the_features_and_their_order():
    names = ["session.time", "skill.quick", "column.kind", "student.quick"]
    positions = [SHAPE.features.index(name) for name in names]
    assert features_for(stored_with(names)).equal(features_for(SHAPE)[:, positions])
    assert stored_with(names).categories == {"column.kind": 4}


def test_a_stored_name_that_this_version_lacks_is_refused():
    with pytest.raises(InputError, match=r"trained with the feature 'skill\.streak'"):
        Featurizer(stored_with([*SHAPE.features, "skill.streak"]))


def test_two_features_with_one_name_keep_their_own_columns():
    columns = tuple(
        FeatureColumn(name=name, kind="number", known="before") for name in ("a", "a.known")
    )
    features = features_of(dataclasses.replace(SHAPE, columns=columns))
    assert [feature.column for feature in features if feature.name == "column.a.known"] == [1, 0]


def test_the_manuals_features_change_one_file_and_break_no_stored_model(tmp_path):
    fits = [
        untrained("dkt", HISTORY_FORM),
        untrained("trees", {"leaf_responses": 5}),
        untrained("dkt", HISTORY_FORM, seed=1, shape=stored_with(format_2_names(SHAPE.columns))),
    ]
    tensors, descriptions = pack_fits(fits)
    descriptions[-1]["shape"].pop("feature_names")  # as in formats 1 and 2
    notes = {"fits": descriptions, "features": [fit.shape.features for fit in fits]}
    (tmp_path / "fits").write_bytes(to_safetensors(tensors, notes))

    shutil.copytree(Path(ktray.__file__).parent, tmp_path / "ktray")
    apply_the_manuals_changes(tmp_path / "ktray" / "features" / "definitions.py")
    program = "from tests.features.test_catalog import run_with_added_features as run; run()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)

    before = export_and_run(fits)
    after = torch.load(tmp_path / "results")
    torch.testing.assert_close(after, before, atol=0, rtol=0, equal_nan=True)


def apply_the_manuals_changes(file):
    page = (ROOT / "docs" / "adding-a-feature.md").read_text("utf-8")
    code = file.read_text("utf-8")
    for diff in re.findall(r"```diff\n(.*?)```", page, re.DOTALL):
        for context, added in itertools.pairwise(diff.splitlines(keepends=True)):
            assert code.count(context[1:]) == 1
            code = code.replace(context[1:], context[1:] + added[1:])
    file.write_text(code, "utf-8")


def export_and_run(fits):
    """Return an export's predictions, and all that a saved session depends on."""
    saved = SavedModel(fits, [1 / len(fits)] * len(fits), Vocabulary(skills={}))
    samples = [ParitySample(STUDENT, as_validated(fit, STUDENT, "reference")) for fit in fits]
    export = build_export(saved, samples, {})
    assert export.warnings == ()
    module = export.module
    inputs = inputs_of(STUDENT)
    with torch.jit.optimized_execution(False):
        return {
            "batch": module(*inputs)[0],
            "live": as_served(module, *inputs),
            "state": module.update(module.start(), *(tensor[0, 0] for tensor in inputs)),
            "weights": dict(module.state_dict()),
        }


def run_with_added_features():
    """Run in a process whose copy of ktray has the manual's features."""
    added = [f"{key}.{tally}" for key in KEYS for tally in ("very_slow", "wrong_streak")]
    added.append("item.ease_change")
    features = pd.DataFrame(features_for(SHAPE), columns=SHAPE.features)
    assert features[added].std().min() > 0
    streaks = [0]
    for is_right in STUDENT.correct[:-1]:
        streaks.append(0 if is_right else streaks[-1] + 1)
    assert max(streaks) > 1
    np.testing.assert_allclose(features["student.wrong_streak"], np.log1p(streaks), atol=1e-3)

    new_model = export_and_run([untrained("dkt", HISTORY_FORM)])
    torch.testing.assert_close(new_model["live"], new_model["batch"], atol=1e-5, rtol=0)

    tensors, notes = from_safetensors(Path("fits").read_bytes())
    old_fits = unpack_fits(tensors, notes["fits"])
    assert [fit.shape.features for fit in old_fits] == notes["features"]
    assert sorted(SHAPE.features) == sorted([*old_fits[0].shape.features, *added])
    original = list(format_2_names(SHAPE.columns))
    assert SHAPE.features[: len(original)] == original  # Added features come after these.
    torch.save(export_and_run(old_fits), "results")
