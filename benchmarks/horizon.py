"""Measure how long each built-in model takes to predict several steps ahead, on one core.

python -m benchmarks.horizon
"""

import argparse
import tempfile
import time

import numpy as np
import torch

from benchmarks.markdown import print_header, print_row
from benchmarks.serving import train_and_export
from ktray.data.dataset import load_dataset
from ktray.data.split import TEST
from ktray.export.scoring import score_histories
from ktray.models.registry import MODELS, NAMED_SPACES
from ktray.runs.folder import RunFolder
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.histories import Histories
from ktray.serving.horizon.predict import predict_ahead
from ktray.serving.loading import LoadedExport, load_export
from ktray.storage import Location

HORIZONS = [2, 5, 10]
RESPONSES = 100_000
TRAINING_SHARE = 0.1  # The time of a prediction does not depend on how well a model is trained.


def time_model(export: LoadedExport, test: Histories) -> list[float]:
    """Return the CPU seconds of the ordinary predictions, and of those at `HORIZONS`."""
    started = time.process_time()
    score_histories(export.module, test)
    halfway = time.process_time()
    predict_ahead(export, test, test.scored_among(np.arange(test.responses)), HORIZONS)
    return [halfway - started, time.process_time() - halfway]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="assist2015-pykt")
    parser.add_argument("--models", nargs="+", default=[*MODELS, *NAMED_SPACES])
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    data = EncodedDataset.of(load_dataset(arguments.data, train_share=TRAINING_SHARE))
    test = data.fold_histories(TEST)
    print_header(
        f"CPU seconds for {RESPONSES:,} responses, scaled from the {test.responses:,} of "
        f"{test.students:,} test students of {arguments.data}",
        ["model", "ordinary", f"horizons {', '.join(map(str, HORIZONS))}", "ratio"],
    )
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            run = RunFolder(Location.parse(folder) / "run")
            export = load_export(train_and_export(model, data, run))
        ordinary, ahead = np.array(time_model(export, test)) * RESPONSES / test.responses
        print_row(f"`{model}`", f"{ordinary:.1f}", f"{ahead:.1f}", f"{ahead / ordinary:.0f}×")


if __name__ == "__main__":
    main()
