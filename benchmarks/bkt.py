"""BKT beside pyBKT, on validation students: `python -m benchmarks.bkt PYTHON`.

PYTHON is the interpreter of an environment of pyBKT's own, since it needs an older scikit-learn.
The second line builds its C++ core, as its wheel has only a far slower one in Python.

    pip install 'scikit-learn<1.6' 'pandas<3' 'numpy<2' setuptools wheel
    pip install --no-cache-dir --no-build-isolation --no-binary pyBKT pyBKT==1.4.3
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from ktray.data.dataset import load_dataset
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.histories import Histories
from ktray.training.learner import FitPlan
from ktray.training.metrics import auc, log_loss
from ktray.training.neural_learner import Trainer
from ktray.training.settings import ModelConfig

_SPACE = Path(__file__).parents[1] / "search_spaces" / "bkt.yaml"
_PEER = """
import sys, time
import pandas as pd
from pyBKT.models import Model

train, valid = (pd.read_csv(name) for name in ("train.csv", "valid.csv"))
model, started = Model(seed=0, parallel=False), time.process_time()
model.fit(data=train, forgets=sys.argv[1] == "True")
print(time.process_time() - started)
model.predict(data=valid).sort_values("order_id").to_csv("predicted.csv")
"""


def ours(data: EncodedDataset, forgetting: bool) -> tuple[np.ndarray, float]:
    """Validation predictions at the search space's defaults, and the fit's CPU seconds."""
    space = yaml.safe_load(_SPACE.read_text())["settings"]
    config = {key: v["default"] if isinstance(v, dict) else v for key, v in space.items()}
    started = time.process_time()
    fit = Trainer(
        FitPlan(config=ModelConfig.of("bkt", config | {"forgetting": forgetting})), data.training
    )
    fit.run()
    return fit.best_predictions, time.process_time() - started


def theirs(data: EncodedDataset, forgetting: bool, python: Path) -> tuple[np.ndarray, float]:
    """The same from pyBKT at its defaults: the best of five starts of EM for each skill."""
    training = data.histories.take(np.flatnonzero(data.dataset.folds > 0))
    with tempfile.TemporaryDirectory() as folder:
        _rows(training).to_csv(f"{folder}/train.csv", index=False)
        _rows(data.fold(0)).to_csv(f"{folder}/valid.csv", index=False)
        command = [str(python.absolute()), "-W", "ignore", "-c", _PEER, str(forgetting)]
        seconds = float(subprocess.check_output(command, cwd=folder, text=True))
        predictions = pd.read_csv(f"{folder}/predicted.csv")["correct_predictions"]
    # pyBKT gives NaN where EM has degenerated. Such a response gets its guess for a new skill.
    if predictions.isna().any():
        print(f"pyBKT gave no prediction for {predictions.isna().sum():,} responses")
    return predictions.fillna(0.5).to_numpy(), seconds


def _rows(histories: Histories) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "order_id": np.arange(histories.responses),
            "user_id": np.repeat(np.arange(histories.students), histories.lengths),
            "skill_name": [f"s{row}" for row in histories.skill_set.tolist()],
            "correct": histories.correct,
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", type=Path, help="an interpreter that can import pyBKT")
    parser.add_argument("--data", default="assist2009")
    arguments = parser.parse_args()
    data = EncodedDataset.of(load_dataset(arguments.data))
    correct = data.fold(0).correct
    print("forgetting  program     AUC  log loss  CPU seconds")
    for forgetting in (False, True):
        results = ours(data, forgetting), theirs(data, forgetting, arguments.python)
        for program, (p, seconds) in zip(("ktray", "pyBKT"), results, strict=True):
            scores = f"{auc(correct, p):.4f}  {log_loss(correct, p):8.4f}  {seconds:11.1f}"
            print(f"{forgetting!s:10}  {program:7}  {scores}", flush=True)


if __name__ == "__main__":
    main()
