"""Group skills into *concepts*: sets of skills whose answers move one another's predictions.

The skills are clustered by their *influence*, which `relevance.py` measures: how much flipping an
answer on one skill changes the later logits for another. A skill for which none was measured then
joins the concept whose skills move its prediction most. A `member` is one trained model.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from ktray.errors import InputError
from ktray.explain.clustering import cluster
from ktray.explain.relevance import LOGIT_EPSILON, Relevance, rank_within_group
from ktray.export.member import Member
from ktray.sequences.responses import single_skill_responses, slice_responses

_ROUNDING_NOISE = 1e-5  # logits
_PROBE_LENGTH = 48  # responses
_PREDICTIONS_AT_ONCE = 4096


@dataclass(frozen=True)
class Concepts:
    """The concept of each skill.

    Skills are ordered by concept. Within a concept, the most *typical* comes first: the one with
    the most influence to and from the concept's other skills.
    """

    skills: np.ndarray  # [skills]: indices into the vocabulary
    numbers: np.ndarray  # [skills]: each skill's concept, from 1 for the largest

    @property
    def count(self) -> int:
        return int(self.numbers.max())

    def skills_of(self, number: int) -> np.ndarray:
        """Return the skills of one concept, the most typical first."""
        return self.skills[self.numbers == number]

    def most_typical(self, among: np.ndarray, limit: int) -> "Concepts":
        """Keep up to `limit` of the skills in `among`, taking one from each concept in turn.

        Every concept's most typical skill is taken before any concept's second. The order is kept.
        """
        eligible = np.flatnonzero(np.isin(self.skills, among))
        rank_in_concept = rank_within_group(self.numbers[eligible])
        kept = np.sort(eligible[np.argsort(rank_in_concept, kind="stable")[:limit]])
        return Concepts(self.skills[kept], self.numbers[kept])


def find_concepts(member: Member, relevance: Relevance, count: int | None = None) -> Concepts:
    """Group all the skills that a model was trained on into `count` concepts.

    Without `count`, the number that fits the influence best is used.
    """
    weights = affinity(relevance)
    is_linked = weights.any(axis=1)  # Only a skill with an edge to another can be clustered.
    linked_count = is_linked.sum()
    if count and count > max(linked_count, 1):
        raise InputError(
            f"--concepts {count} is too many: {member.name} relates {linked_count:,} "
            "skills to others. Ask for fewer, or leave it out."
        )
    if linked_count == 0:  # All skills then form the one concept 1.
        return Concepts(member.trained_skills, np.ones_like(member.trained_skills))

    weights = weights[np.ix_(is_linked, is_linked)]
    labels = cluster(weights, count)
    weight_within_cluster = weights.sum(axis=1, where=labels[:, None] == labels)
    typical_first = np.argsort(-weight_within_cluster, kind="stable")
    skills = relevance.skills[is_linked][typical_first]
    labels = labels[typical_first]

    unclustered = np.setdiff1d(member.trained_skills, skills)
    if len(unclustered):
        labels = np.append(labels, _nearest_clusters(member, unclustered, skills, labels))
        skills = np.append(skills, unclustered)

    # Renumber the clusters from 1 by size. The stable sort keeps typical skills first within each.
    largest_first = np.argsort(-np.bincount(labels), kind="stable")
    number_of_label = np.argsort(largest_first) + 1
    numbers = number_of_label[labels]
    by_concept = np.argsort(numbers, kind="stable")
    return Concepts(skills[by_concept], numbers[by_concept])


def affinity(relevance: Relevance) -> np.ndarray:
    """Make the graph to cluster [skills, skills]: the mean influence, in either direction.

    Negative influence, and that of a skill on itself, become 0.
    """
    total_influence, pair_counts = relevance.totals_in_both_directions()
    # The + 1 shrinks a mean towards 0 if it rests on only a few sampled pairs of responses.
    weights = total_influence / (pair_counts + 1)
    np.fill_diagonal(weights, 0)
    return np.where(weights > _ROUNDING_NOISE, weights, 0)


def concepts_table(member: Member, concepts: Concepts) -> pd.DataFrame:
    """List each skill's id, concept and name, for the file `MODEL-concepts.csv`."""
    return pd.DataFrame(
        {
            "skill": member.vocabulary.skill_ids[concepts.skills],
            "concept": concepts.numbers,
            "skill_name": member.vocabulary.names[concepts.skills],
        }
    )


def _nearest_clusters(
    member: Member, unclustered: np.ndarray, clustered: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Label each `unclustered` skill with the cluster whose answers move its prediction most.

    `labels` has the cluster of each `clustered` skill, and the most typical skills come first.

    The model reads a made-up history, the *probe*, twice for each cluster: once with that cluster's
    answers all right, and once with them all wrong. The probe holds skills of every cluster, since
    attention can only choose among what it sees.
    """
    cluster_count = labels.max() + 1
    per_cluster = max(_PROBE_LENGTH // cluster_count, 1)
    typical = [np.flatnonzero(labels == label)[:per_cluster] for label in range(cluster_count)]
    probe = np.random.default_rng(0).permutation(np.concatenate(typical))
    probe_skills = clustered[probe]
    alternating_answers = np.arange(len(probe)) % 2  # a neutral record for the other clusters
    asked = np.append(unclustered, clustered)

    relative_effects = []  # [clusters, unclustered skills]
    for label in range(cluster_count):
        in_cluster = labels[probe] == label
        all_right = np.where(in_cluster, 1, alternating_answers)
        all_wrong = np.where(in_cluster, 0, alternating_answers)
        after_right = _logits_after(member, probe_skills, all_right, asked)
        after_wrong = _logits_after(member, probe_skills, all_wrong, asked)
        on_unclustered, on_clustered = np.split(after_right - after_wrong, [len(unclustered)])
        # Clusters differ in strength, so an effect is relative to that on the cluster's own skills.
        on_its_own_skills = on_clustered[labels == label].mean()
        relative_effects.append(on_unclustered / max(on_its_own_skills, 1e-6))
    return np.argmax(relative_effects, axis=0)


def _logits_after(
    member: Member, skills: np.ndarray, answers: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """Predict a logit for each skill in `asked`, after a history of `skills` and `answers`."""
    history = single_skill_responses(torch.from_numpy(skills), torch.from_numpy(answers))
    state = member.start()
    for step in range(len(skills)):
        state = member.update(state, slice_responses(history, 0, step, step + 1))
    probabilities = [
        member.predict(state, single_skill_responses(chunk))
        for chunk in torch.from_numpy(asked).split(_PREDICTIONS_AT_ONCE)
    ]
    return torch.logit(torch.cat(probabilities), LOGIT_EPSILON).numpy()
