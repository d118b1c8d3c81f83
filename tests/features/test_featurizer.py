"""The features against the manual's words, and the rule about when a thing is known."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from ktray.data.dataset import examine, load_dataset
from ktray.data.options import ReadOptions
from ktray.features.catalog import available_features
from ktray.features.featurizer import Featurizer
from ktray.models.registry import MODELS, NAMED_SPACES
from ktray.sequences.encoded import EncodedDataset, TrainingData
from ktray.sequences.responses import responses_at, slice_responses
from ktray.sequences.vocabulary import Vocabulary
from ktray.training.fitting import train
from ktray.training.learner import FitPlan
from ktray.training.settings import ModelConfig
from tests.small_runs import SMALL
from tests.untrained import COLUMNS, SETS, SHAPE, SINGLE_SKILLS, random_histories

TIME_OF_ASKING = replace(COLUMNS[0], known="before")


def by_hand(histories, training, t, asked):
    """Compute the features of response t of one student, from the manual's words."""
    sets = [set(skills[skills >= 0]) for skills in histories.sets[histories.skill_set]]
    item = histories.item
    correct = histories.correct
    time, _, kind, duration, help_ = histories.columns.T

    def rate(rows, broader):
        return (training.correct[rows].sum() + 5 * broader) / (rows.sum() + 5)

    def of_skills(u):
        overall = (training.correct.sum() + 1) / (training.responses + 2)
        members = training.sets[training.skill_set]
        return np.mean([rate((members == skill).any(1), overall) for skill in sets[u]])

    def usual(u):
        return rate(training.item == item[u], of_skills(u))

    def average(values, keep):
        return sum((1 - keep) * keep**age * value for age, value in enumerate(values[::-1]))

    def tally(rows):
        signs = [2 * int(correct[u]) - 1 for u in rows]
        surprises = [correct[u] - round(usual(u) * 1024) / 1024 for u in rows]
        right = math.log1p(signs.count(1))
        wrong = math.log1p(signs.count(-1))
        return {
            "right": right, "wrong": wrong, "ratio": right - wrong, "seen": bool(rows),
            "last": sum(signs[-1:]), "quick": average(signs, 0.7), "slow": average(signs, 0.93),
            "surprise": math.copysign(math.log1p(abs(sum(surprises))), sum(surprises)),
            "slow_surprise": average(surprises, 0.93),
        }  # fmt: skip

    chains = {
        "student": [list(range(t))],
        "item": [[u for u in range(t) if item[u] == item[t]]],
        "skill": [[u for u in range(t) if skill in sets[u]] for skill in sets[t]],
    }
    gaps = np.diff(time, prepend=np.nan)
    now = time[t] if asked else time[t] - gaps[t] % 1800
    first = max(u for u in range(t + 1) if not gaps[u] < 1800)
    features = {
        "skill.ease": math.log(of_skills(t) / (1 - of_skills(t))),
        "item.ease": math.log(usual(t) / (1 - usual(t))),
        "item.previous_ease": math.log(usual(t - 1) / (1 - usual(t - 1))) if t else 0,
        "item.responses": math.log1p((training.item == item[t]).sum()),
        "item.known": 1,
        "session.steps": math.log1p(t - first),
        "session.time": math.log10(1 + now - time[first]) if first < t else 0,
        "session.known": t > 0,
        "column.kind": np.nan_to_num(kind[t]),
    }
    for key, key_chains in chains.items():
        features |= pd.DataFrame(map(tally, key_chains)).mean().add_prefix(f"{key}.").to_dict()
        last = max((rows[-1] for rows in key_chains if rows), default=None)
        met = last is not None
        features[f"{key}.time_since"] = math.log10(1 + now - time[last]) if met else 0
        features[f"{key}.last_gap"] = math.log10(1 + gaps[last]) if last else 0
        features[f"{key}.last.help"] = np.nan_to_num(help_[last]) if met else 0
        features[f"{key}.last.duration.known"] = met and not np.isnan(duration[last])
        if key != "student":
            features[f"{key}.steps_since"] = math.log(t - last) if met else 0
    return features


@pytest.mark.parametrize("asked", [False, True])
def test_the_features_are_what_their_names_say(asked):
    time = replace(COLUMNS[0], known="before" if asked else "after")
    shape = replace(SHAPE, columns=(time, *COLUMNS[1:]))
    training = random_histories([90], 1)
    student = random_histories([25])
    featurizer = Featurizer(shape)
    featurizer.observe(training)
    features = pd.DataFrame(
        featurizer(responses_at(student, np.arange(25)[None]))[0], columns=shape.features
    )
    expected = pd.DataFrame([by_hand(student, training, t, asked) for t in range(25)]).astype(float)
    defined = {feature.name for feature in available_features([time])}
    assert defined - set(expected.columns) == set(), "Work these out in by_hand."
    pd.testing.assert_frame_equal(
        features[expected.columns], expected, check_dtype=False, atol=1e-3, rtol=0
    )
    order = student.columns[:, 1].argsort()[: np.isfinite(student.columns[:, 1]).sum()]
    assert features["column.level"][order].is_monotonic_increasing


@pytest.mark.parametrize("sets", [SINGLE_SKILLS, SETS], ids=["one skill", "several skills"])
@pytest.mark.parametrize(
    "columns",
    [COLUMNS, (TIME_OF_ASKING, *COLUMNS[1:]), COLUMNS[:1], COLUMNS[1:], ()],
    ids=["all", "time of asking", "only time", "no time", "none"],
)
def test_a_live_session_gets_the_features_of_a_batch_to_the_bit(sets, columns):
    # One history is longer than the slowest moving average reaches.
    lengths = [1, 1, 3, 50, 600 if columns == COLUMNS else 65]
    histories = random_histories(lengths, sets=sets)
    histories.item[::5] = 0
    rng = np.random.default_rng(1)
    time = histories.columns[:, 0]
    time[rng.random(len(time)) < 0.05] -= 500  # out of order
    time[rng.random(len(time)) < 0.05] = np.nan
    names = [column.name for column in COLUMNS]
    indices = [names.index(column.name) for column in columns]
    histories = replace(histories, schema=columns, columns=histories.columns[:, indices])
    featurizer = Featurizer(replace(SHAPE, columns=columns))
    featurizer.observe(histories)
    responses = responses_at(histories, np.arange(histories.responses))

    live = []
    for row in range(histories.responses):
        if row in histories.offsets:
            state = featurizer.initial_state()
        response = slice_responses(responses, 0, row, row + 1)
        live.append(featurizer.for_candidates(state, response))
        state = featurizer.update_state(state, response)

    history = torch.from_numpy(np.repeat(np.arange(len(lengths)), lengths))
    batch = featurizer.for_packed(responses, history)
    torch.testing.assert_close(torch.cat(live), batch, atol=0, rtol=0)


def telling_log(students=160, length=40):
    """Coin flips on rare items. A wrong answer takes a minute longer, and a hint."""
    rng = np.random.default_rng(0)
    count = students * length
    correct = rng.integers(2, size=count)
    duration = 70 - 60 * correct + rng.integers(5, size=count)
    breaks = 86_400 * (rng.random(count) < 0.15)
    return pd.DataFrame(
        {
            "student": np.repeat(np.arange(students), length),
            "skill": rng.integers(8, size=count),
            "item": rng.integers(count // 3, size=count),
            "correct": correct,
            "time": 1_700_000_000 + (duration + breaks).cumsum(),
            "duration": duration,
            "hints": np.where(correct, "none used", "some"),
        }
    )


def scores_on(log, model, **reading):
    """The validation AUC of each epoch, and the standard error of that of noise."""
    histories = EncodedDataset.of(examine(log, reading=ReadOptions(**reading))).histories
    plain = NAMED_SPACES.get(model, model)
    options = {"history": True, "item_vectors": True} if model in NAMED_SPACES else {}
    plan = FitPlan(config=ModelConfig.of(plain, SMALL[plain] | options), max_epochs=4)
    learner = train(plan, TrainingData(histories, np.arange(histories.students) % 2))
    error = (3 * len(learner.fitted().predictions)) ** -0.5
    return [epoch.valid_auc for epoch in learner.curve], error


@pytest.mark.parametrize("model", [*MODELS, *NAMED_SPACES])
def test_coin_flips_stay_at_chance_though_duration_hints_and_time_all_reveal_them(model):
    scores, error = scores_on(telling_log(), model, known_after="duration,hints")
    assert scores == pytest.approx([0.5] * len(scores), abs=3 * error)


@pytest.mark.parametrize(
    "claim", [{"known_before": "duration"}, {"known_before": "hints"}, {"time_is": "asked"}]
)
def test_each_of_them_would_give_the_answer_away_if_it_were_known_before(claim):
    assert max(scores_on(telling_log(), "trees", **claim)[0]) > 0.9


def test_milliseconds_since_a_students_start_do_not_show_the_duration():
    log = telling_log()
    log["time"] = 1000 * (log["time"] - log.groupby("student")["time"].transform("min"))
    scores, error = scores_on(log, "trees")
    assert scores == pytest.approx([0.5] * len(scores), abs=3 * error)


def test_a_vocabulary_keeps_its_columns_and_only_the_categories_that_training_met():
    log = telling_log(20, 5).assign(school=lambda log: "no. " + log["student"].astype(str))
    reading = ReadOptions(known_before="school", known_after="duration")
    interactions = load_dataset(log, reading=reading).interactions
    vocabulary = Vocabulary.of(interactions, np.arange(2))
    assert Vocabulary.from_json(vocabulary.to_json()) == vocabulary
    assert [(c.name, c.known, c.categories) for c in vocabulary.columns] == [
        ("time", "after", ()),
        ("school", "before", ("no. 0", "no. 1")),
        ("duration", "after", ()),
    ]
    assert vocabulary.encode(interactions).columns[::5, 1].tolist() == [1, 2] + [0] * 18
