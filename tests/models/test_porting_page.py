import re
import sys
from pathlib import Path
from types import SimpleNamespace

from torch import nn

from ktray import Predictor

PAGE = (Path(__file__).parents[2] / "docs" / "porting.md").read_text("utf-8")


class AfterEachStep(nn.Module):
    """It takes and returns what pyKT's DKT does."""

    def __init__(self, skills, dim, dropout):
        super().__init__()
        self.table = nn.Embedding(2 * skills, skills)

    def forward(self, skills, correct):
        return self.table(2 * skills + correct).cumsum(1).div(9).sigmoid()


def test_the_pages_wrapper_trains_in_this_process_and_predicts(tmp_path, monkeypatch, no_report):
    wrapper, program = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "wrapped.py").write_text(wrapper, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "pykt_dkt", SimpleNamespace(DKT=AfterEachStep))
    exec(program, {})
    (run,) = (place for place in Path("results").iterdir() if place.is_dir())
    predictor = Predictor.load(run, "their-dkt")
    del sys.modules["wrapped"]
    assert predictor.predict([("k01", 1)]) != predictor.predict([("k01", 0)])
