"""Compare the concepts that ktray finds with the five true ones of the Synthetic-5 data set.

    python -m benchmarks.concepts FOLDER --versions 0 10 11 12 13 14

FOLDER is data/synthetic of github.com/jennyzhang0215/DKVMN. On each version of the data, each model
is trained with its default hyperparameters, and with ones drawn at random from its search space.
The score is adjusted mutual information (AMI): 1 for the true clusters, and 0 for random ones.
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
from ktray.explain.model_exhibits import SkillStructure
from ktray.export.member import Member
from ktray.sequences.encoded import EncodedDataset
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.metrics import AUC
from ktray.training.settings import ModelConfig
from ktray.tuning.space.spaces import Range, standard_space

MODELS = ("dkvmn", "sakt")


def load_version(folder: Path, version: int) -> tuple[EncodedDataset, list[int]]:
    """Return one version of Synthetic-5, and the true concept of each skill, from skill 1 on."""
    stem = folder / f"naive_c5_q50_s4000_v{version}"
    dataset = load_dataset(
        f"{stem}_train1.csv", valid=f"{stem}_valid1.csv", test=f"{stem}_test.csv"
    )
    first_line = (folder / f"cluster_info_{version}").read_text().splitlines()[0]
    return EncodedDataset.of(dataset), json.loads(first_line)


def draw_value(searched: Range, rng: np.random.Generator) -> Any:
    """Draw a random value from a hyperparameter's range."""
    if searched.choices:
        return searched.choices[rng.integers(len(searched.choices))]
    assert searched.low is not None and searched.high is not None
    if searched.log:
        return math.exp(rng.uniform(math.log(searched.low), math.log(searched.high)))
    return rng.uniform(searched.low, searched.high)


def score_concepts(
    config: ModelConfig, data: EncodedDataset, true_concepts: list[int]
) -> dict[str, float]:
    """Train a model, find its concepts, and score them against the true ones.

    For a model with attention, the skills are also clustered by attention in place of influence.
    """
    learner = train(FitPlan(config=config), data.training)
    member = Member(learner.fitted(), data.vocabulary)
    structure = SkillStructure.of(member, data.fold_histories(0))

    def ami(skill_indices: np.ndarray, clusters: np.ndarray) -> float:
        skill_ids = member.vocabulary.skill_ids[skill_indices]
        true_clusters = [true_concepts[int(skill_id) - 1] for skill_id in skill_ids]
        return round(adjusted_mutual_info_score(true_clusters, clusters), 3)

    scores = {
        "valid_auc": round(AUC.best(learner.curve), 4),
        "concepts": structure.concepts.count,
        "ami": ami(structure.concepts.skills, structure.concepts.numbers),
    }
    if structure.relevance.attention is not None:
        attention = np.nan_to_num(structure.relevance.attention)  # [skills, skills]
        clusters = cluster(attention + attention.T)
        scores["ami_of_attention"] = ami(structure.relevance.skills, clusters)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--versions", type=int, nargs="+", default=range(10, 20))
    parser.add_argument(
        "--drawn", type=int, default=1, help="random trials for each model and version"
    )
    options = parser.parse_args()

    rows = []
    for version in options.versions:
        data, true_concepts = load_version(options.folder, version)
        for model in MODELS:
            space = standard_space(model).for_data(False)  # Synthetic-5 has no items.
            rng = np.random.default_rng(version)
            trials = [("default", space.defaults)]
            for _ in range(options.drawn):
                drawn = {name: draw_value(searched, rng) for name, searched in space.ranges.items()}
                trials.append(("drawn", drawn))

            for kind, hyperparameters in trials:
                scores = score_concepts(space.config(hyperparameters), data, true_concepts)
                row = {"model": model, "hyperparameters": kind, "version": version, **scores}
                print(row, hyperparameters, flush=True)
                rows.append(row)

    groups = pd.DataFrame(rows).groupby(["model", "hyperparameters"])
    print(groups[["concepts", "ami", "ami_of_attention"]].agg(["min", "median", "max"]).to_string())


if __name__ == "__main__":
    main()
