"""Score irt on real logs: its test AUC, its time beside dkvmn-history's, and its mastery.

    python -m benchmarks.irt --logs FOLDER

FOLDER holds the two logs that benchmarks/logs.py writes. Every fit has the default hyperparameters,
and does not train on the validation students.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.logs import LOGS, data_source
from benchmarks.markdown import print_header, print_row
from ktray.data.dataset import load_dataset
from ktray.data.split import TEST
from ktray.export.member import Member
from ktray.export.module import Exported
from ktray.export.scoring import score_histories
from ktray.features.definitions import SESSION_BREAK
from ktray.mastery.estimates import Queries, mastery_in_histories
from ktray.models.registry import IRT
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.histories import Histories, student_of_rows
from ktray.training.fitted import Fitted
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.metrics import auc
from ktray.tuning.space.spaces import standard_space

DATA_SETS = ("assist2009-clean", "statics2011-items", "forget-se", *LOGS)
PEER = "dkvmn-history"


def timed_fit(model: str, data: EncodedDataset, seed: int) -> tuple[Fitted, float]:
    """Train a model with its defaults, and return it with the CPU seconds that this took."""
    space = standard_space(model).for_data(has_items=True)
    config = space.config(space.defaults)
    train(FitPlan(config=config, max_epochs=1), data.training)  # This loads the kernels.
    started = time.process_time()
    fitted = train(FitPlan(config=config, seed=seed), data.training).fitted()
    return fitted, time.process_time() - started


def auc_on_test(fitted: Fitted, data: EncodedDataset) -> float:
    probability = score_histories(Exported([fitted], [1.0]).eval(), data.fold_histories(TEST))
    return auc(data.answers(TEST), probability[data.scored_windows(TEST).scored_mask()])


def next_session_attempts(member: Member, histories: Histories) -> pd.DataFrame:
    """List first attempts at new items, on skills that the student met in an earlier session.

    Each row has the answer, and what was known of its first skill when its session began.
    """
    assert histories.columns is not None
    student = student_of_rows(histories)
    log = pd.DataFrame(
        {
            "student": student,
            "position": np.arange(histories.responses) - histories.offsets[student],
            "skill": histories.sets[histories.skill_set, 0],
            "item": histories.item,
            "correct": histories.correct,
            "time": histories.columns[:, 0],
        }
    )
    starts_session = (log["position"] == 0) | (log["time"].diff() >= SESSION_BREAK)
    log["session"] = starts_session.cumsum()
    session_start = log.groupby("session")[["position", "time"]].transform("first")
    queries = Queries(
        student=student,
        responses_seen=session_start["position"].to_numpy(copy=True),
        skill=log["skill"].to_numpy(copy=True),
        time=session_start["time"].to_numpy(copy=True),
    )
    log = log.assign(**mastery_in_histories([member], histories, queries)._asdict())
    is_new_item = (log["item"] > 0) & ~log.duplicated(["student", "item"])
    return log[is_new_item & (log["responses"] > 0) & log["mastery"].notna()]


def print_agreement(name: str, attempts: pd.DataFrame) -> None:
    """Print how well mastery ranks the attempts, and how far its mean lies from theirs."""
    correct = attempts["correct"].to_numpy()
    share_right = (attempts["right"] + 0.5) / (attempts["responses"] + 1)
    is_struggling = 2 * attempts["right"] < attempts["responses"]
    means = [
        f"{group['mastery'].mean():.2f} / {group['correct'].mean():.2f}"
        for group in (attempts, attempts[is_struggling], attempts[~is_struggling])
    ]
    print_row(
        f"`{name}`",
        f"{len(attempts):,}",
        f"{auc(correct, attempts['mastery'].to_numpy(np.float32)):.3f}",
        f"{auc(correct, share_right.to_numpy(np.float32)):.3f}",
        *means,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=Path(), help="the folder of the two logs")
    parser.add_argument("--data", nargs="+", default=DATA_SETS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)

    print_header(
        "Test AUC for each seed, and the mean CPU seconds of a fit.",
        ["data", "irt's test AUC", "irt", PEER, "ratio"],
    )
    attempts = {}
    for name in options.data:
        data = EncodedDataset.of(load_dataset(data_source(name, options.logs)))
        seeds = range(options.seeds)
        fits, times = zip(*(timed_fit(IRT, data, seed) for seed in seeds), strict=True)
        seconds = np.mean(times)
        peer_seconds = np.mean([timed_fit(PEER, data, seed)[1] for seed in seeds])
        print_row(
            f"`{name}`",
            ", ".join(f"{auc_on_test(fitted, data):.4f}" for fitted in fits),
            f"{seconds:.1f}",
            f"{peer_seconds:.1f}",
            f"{seconds / peer_seconds:.2f}",
        )
        if data.histories.schema:  # Only a log with times has sessions.
            attempts[name] = next_session_attempts(Member(fits[0]), data.fold_histories(TEST))

    print_header(
        "Mastery when a session begins, against its first attempts at new items. "
        "The last three columns are the mean mastery / the share right.",
        ["data", "attempts", "AUC", "AUC of the share right", "all", "mostly wrong", "the rest"],
    )
    for name, table in attempts.items():
        print_agreement(name, table)


if __name__ == "__main__":
    main()
