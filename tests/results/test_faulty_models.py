"""A model that fails on the test, or that sees the answers, costs the others nothing."""

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from ktray.data.split import TEST
from ktray.errors import StorageError
from ktray.models.base import Model
from ktray.report import write_report
from ktray.results.all_runs import gather
from ktray.results.verdicts import with_verdicts
from ktray.storage import Location
from tests.models.own_models import Settings
from tests.small_runs import make_run, simulated_log

LOG = simulated_log(students=80)
LENGTHS = LOG.groupby("student")["correct"].transform("size")
LONG = int(LOG.groupby("student").size().quantile(0.8))
# Only the test has students with more than LONG responses.
LOG["fold"] = np.where(LENGTHS > LONG, TEST, LOG["student"].cat.codes % 5)


class HasFewPositions(Model):
    name = "own"
    Settings = Settings

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.positions = nn.Parameter(torch.zeros(LONG))

    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        return torch.sigmoid(0 * correct + self.positions[torch.arange(correct.size(1))])


class EndsInNaN(HasFewPositions):
    def forward(self, skills: Tensor, correct: Tensor, items: Tensor) -> Tensor:
        left = self.positions.size(0) - torch.arange(correct.size(1))
        return torch.sigmoid(0 * correct + self.positions[0] + left.log() * 0)


def run_of(place, *models):
    return make_run(place / "run", LOG, models, trials=1, max_epochs=1)


@pytest.mark.parametrize(
    ("model", "cause"), [("HasFewPositions", "out of bounds.*self.positions"), ("EndsInNaN", "NaN")]
)
@pytest.mark.slow
def test_a_model_that_fails_on_the_test_keeps_its_validation_and_weights(tmp_path, model, cause):
    folder = run_of(tmp_path, f"{__name__}:{model}", "logistic", "bkt")
    table = folder.read_table("leaderboard").set_index("model")
    assert table["warnings"].str.contains(f"no test score.*{cause}")["own"]
    assert table.loc["own", "valid_auc"] > 0
    assert table.filter(regex="test_|verdict|export").loc["own"].isna().all()
    assert table.drop("own")[["test_auc", "verdict", "export"]].notna().all(axis=None)
    assert "own" not in table.loc["ensemble", "config"]
    assert (folder.weights("own").exists(), folder.export("own").exists()) == (True, False)
    assert len(folder.read_predictions("own", "valid")) > 0
    gathered = gather(folder.root.parent)
    assert (*map(len, with_verdicts(gathered)), gathered.notes) == (5, 6, [])
    assert write_report(folder) == []


def test_a_storage_error_still_stops_the_run(tmp_path, monkeypatch):
    write = Location.write_bytes

    def full(location, content):
        if str(location).endswith("logistic.pt"):
            raise StorageError("The disk is full.")
        write(location, content)

    monkeypatch.setattr(Location, "write_bytes", full)
    with pytest.raises(StorageError):
        run_of(tmp_path, "logistic")


def test_void_scores_get_no_verdict_and_are_in_no_pair_slice_or_chart(tmp_path):
    folder = run_of(tmp_path, "tests.models.own_models:LearnsToSeeTheAnswer", "logistic")
    stored = folder.read_table("leaderboard"), folder.read_table("comparisons")
    for table, pairs in (stored, with_verdicts(gather(folder.root.parent))):
        assert table["model"][table["verdict"].isna()].tolist() == ["own"]
        assert len(pairs) == 1
    assert write_report(folder) == []
    charts = [file for file in folder.charts.children() if file.suffix == ".csv"]
    for file in (*charts, folder.table("slices")):
        assert b"own," not in file.read_bytes()
        assert "own" not in file.name
    assert b"logistic," in (folder.charts / "calibration.csv").read_bytes()
