import os
from pathlib import Path

import numpy as np
import pooch
import pytest
import torch
from sklearn.metrics import adjusted_mutual_info_score

from ktray.data.dataset import load_dataset
from ktray.data.named_sets import NAMED_SETS
from ktray.errors import InputError
from ktray.explain import relevance
from ktray.explain.clustering import cluster
from ktray.explain.model_exhibits import SkillStructure
from ktray.export.member import Member
from ktray.sequences.encoded import EncodedDataset
from ktray.sequences.responses import responses_from_tensors
from ktray.sequences.vocabulary import Vocabulary
from ktray.training.learner import FitPlan
from ktray.training.neural_learner import NeuralLearner
from ktray.training.settings import ModelConfig
from tests.small_runs import SMALL
from tests.untrained import SINGLE_SKILLS, random_histories, tensors_of, untrained

# The concept of each exercise of synthetic5, from the first.
SYNTHETIC5 = "33124113331023032101343012131442133423204412100222"


def planted_graph(sizes, background=0.1):
    """Return random weights that are stronger within clusters of `sizes`, and the true labels."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).random((len(labels), len(labels)))
    weights = (noise + noise.T) * np.where(labels[:, None] == labels, 1, background)
    return weights * (1 - np.eye(len(labels))), labels


def agreement(structure, truth):
    """Score the concepts against `truth` (skill id → concept), where 1 is a perfect match."""
    true = [
        truth[skill] for skill in structure.member.vocabulary.skill_ids[structure.concepts.skills]
    ]
    return adjusted_mutual_info_score(true, structure.concepts.numbers)


@pytest.mark.parametrize("sizes", [[2, 2], [4, 9, 12, 15, 10], [5] * 12, [30]])
def test_the_number_of_clusters_is_found_from_the_graph(sizes):
    weights, labels = planted_graph(sizes, background=0.05)
    assert adjusted_mutual_info_score(labels, cluster(weights)) == pytest.approx(1)


@pytest.mark.parametrize("count", [1, 2, 7, 20])
def test_a_given_number_of_clusters_is_kept(count):
    assert set(cluster(planted_graph([5] * 4)[0], count)) == set(range(count))


@pytest.mark.parametrize("model", ["dkvmn", "sakt"])
def test_influence_is_the_mean_effect_of_a_right_answer_on_later_logits(model):
    member = Member(untrained(model, SMALL[model]), Vocabulary(skills={}))
    histories = random_histories([1, 9, 14, 2], sets=SINGLE_SKILLS)
    total, attention, pairs = np.zeros((3, 7, 7))
    for student in range(histories.students):
        skills, correct, items = tensors_of(histories.take(np.array([student])))
        for t, source in enumerate(skills.flatten()):
            right = correct.clone()
            right[0, t] = 1
            wrong = correct.clone()
            wrong[0, t] = 0
            effect = member.model(skills, right, items).logit()
            effect -= member.model(skills, wrong, items).logit()
            for u in range(t + 1, correct.size(1)):
                total[source, skills[0, u, 0]] += effect[0, u].item()
                pairs[source, skills[0, u, 0]] += 1
                if model == "sakt":
                    weights = member.model.explain_attention(
                        responses_from_tensors([skills, correct, items])
                    )
                    attention[source, skills[0, u, 0]] += weights[0, u, t + 1].item()
    measured = relevance.measure_relevance(member, histories, np.random.default_rng(0))
    square = np.ix_(measured.skills, measured.skills)
    np.testing.assert_array_equal(measured.pairs, pairs[square])
    counted = np.where(pairs > 0, pairs, np.nan)
    np.testing.assert_allclose(measured.influence, (total / counted)[square], atol=1e-4)
    if model == "sakt":
        np.testing.assert_allclose(measured.attention, (attention / counted)[square], atol=1e-5)


def test_attention_is_shared_out_among_the_start_and_earlier_responses():
    model = untrained("sakt", SMALL["sakt"] | {"blocks": 2}).build()
    weights = model.explain_attention(responses_from_tensors(tensors_of(random_histories([9]))))[0]
    torch.testing.assert_close(weights.sum(1), torch.ones(9))
    assert not weights.triu(1).any()


@pytest.mark.parametrize("model", ["dkvmn", "sakt"])
def test_the_simulated_concepts_are_found(model, trained, prepared, simulation):
    structure = SkillStructure.of(trained[model], prepared.fold_histories(0))
    assert structure.concepts.count == 3
    assert agreement(structure, simulation.concepts) == pytest.approx(1)


def test_concepts_are_found_without_any_history(trained, simulation):
    assert agreement(
        SkillStructure.of(trained["dkvmn"], None), simulation.concepts
    ) == pytest.approx(1)


def test_skills_beyond_the_sample_join_their_concepts(trained, prepared, simulation, monkeypatch):
    monkeypatch.setattr(relevance, "MAX_SKILLS", 9)
    structure = SkillStructure.of(trained["dkvmn"], prepared.fold_histories(0))
    assert (len(structure.relevance.skills), len(structure.concepts.skills)) == (9, 12)
    assert agreement(structure, simulation.concepts) == pytest.approx(1)


def test_histories_of_one_response_give_one_concept():
    member = Member(untrained("sakt", SMALL["sakt"]), Vocabulary(skills={}))
    assert SkillStructure.of(member, random_histories([1, 1, 1])).concepts.count == 1


def test_more_concepts_than_skills_are_refused(trained, prepared):
    with pytest.raises(InputError, match=r"--concepts 13 is too many.* 12 skills"):
        SkillStructure.of(trained["dkvmn"], prepared.fold_histories(0), 13)


@pytest.mark.parametrize(("model", "sizes"), [("dkvmn", {}), ("sakt", {"dim": 32})])
def test_the_five_concepts_of_synthetic5_are_found(model, sizes):
    folder = Path(os.environ.get("KTRAY_CACHE") or pooch.os_cache("ktray")) / "synthetic5"
    if not all((folder / file).exists() for file, _ in NAMED_SETS["synthetic5"].files.values()):
        pytest.skip("synthetic5 is not in the cache; `ktray data inspect synthetic5` fetches it")
    data = EncodedDataset.of(load_dataset("synthetic5"))
    config = ModelConfig.of(
        model, {"learning_rate": 0.01, "batch_size": 32, "dropout": 0.2} | sizes
    )
    fitted = NeuralLearner(FitPlan(config=config, max_epochs=12), data.training).run()
    structure = SkillStructure.of(Member(fitted, data.vocabulary), data.fold_histories(0))
    assert agreement(structure, {str(n): c for n, c in enumerate(SYNTHETIC5, 1)}) >= 0.95
