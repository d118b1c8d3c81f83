"""How well the concepts match those of Synthetic-5: `python -m benchmarks.concepts FOLDER`.

FOLDER is data/synthetic of github.com/jennyzhang0215/DKVMN. Each model is trained on each version
with its default settings, and with settings drawn at random from its search space.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score

from ktray.data.dataset import load_dataset
from ktray.explain.clustering import cluster
from ktray.explain.model_exhibits import Structure
from ktray.export.member import Member
from ktray.sequences.encoded import EncodedDataset
from ktray.training.curves import best_auc
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import Trainer
from ktray.training.settings import ModelConfig
from ktray.tuning.space.spaces import Range, standard_space


def draw(searched: Range, rng: np.random.Generator) -> Any:
    if searched.choices:
        return searched.choices[rng.integers(len(searched.choices))]
    assert searched.low is not None and searched.high is not None
    if searched.log:
        return math.exp(rng.uniform(math.log(searched.low), math.log(searched.high)))
    return rng.uniform(searched.low, searched.high)


def measure(config: ModelConfig, data: EncodedDataset, truth: list[int]) -> dict[str, float]:
    fit = Trainer(FitPlan(config=config), data.training)
    member = Member(fit.run(), data.vocabulary)
    found = Structure.of(member, data.fold(0))

    def agreement(skills: np.ndarray, labels: np.ndarray) -> float:
        true = [truth[int(skill) - 1] for skill in member.vocabulary.skill_ids[skills]]
        return round(adjusted_mutual_info_score(true, labels), 3)

    row = {
        "valid_auc": round(best_auc(fit.curve), 4),
        "concepts": found.concepts.count,
        "ami": agreement(found.concepts.skills, found.concepts.numbers),
    }
    if found.relevance.attention is not None:
        one_way = np.nan_to_num(found.relevance.attention)
        row["ami_of_attention"] = agreement(found.relevance.skills, cluster(one_way + one_way.T))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--versions", type=int, nargs="+", default=range(10, 20))
    parser.add_argument("--drawn", type=int, default=1, help="settings for each model and version")
    given, rows = parser.parse_args(), []
    for version in given.versions:
        stem = given.folder / f"naive_c5_q50_s4000_v{version}"
        data = EncodedDataset.of(
            load_dataset(f"{stem}_train1.csv", valid=f"{stem}_valid1.csv", test=f"{stem}_test.csv")
        )
        truth = json.loads((given.folder / f"cluster_info_{version}").read_text().splitlines()[0])
        for model in ("dkvmn", "sakt"):
            space, rng = standard_space(model).for_data(False), np.random.default_rng(version)
            drawn = [{n: draw(r, rng) for n, r in space.ranges.items()} for _ in range(given.drawn)]
            for config in (space.defaults, *drawn):
                kind = "drawn" if config in drawn else "default"
                rows.append({"model": model, "settings": kind, "version": version})
                rows[-1] |= measure(space.config(config), data, truth)
                print(rows[-1], config if kind == "drawn" else "", flush=True)
    table = pd.DataFrame(rows).groupby(["model", "settings"])
    print(table[["concepts", "ami", "ami_of_attention"]].agg(["min", "median", "max"]).to_string())


if __name__ == "__main__":
    main()
