"""Each model, with its options off, against its paper's equations: one step at a time, in NumPy."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from tests.untrained import SHAPE, SINGLE_SKILLS, as_validated, random_histories, untrained

Q = SHAPE.skills
DIM = 6
HEADS = 2
ATTENTION = {"dim": DIM, "heads": HEADS, "seq_len": 40}


def linear(w, layer, x):
    return w[f"{layer}.weight"] @ x + w.get(f"{layer}.bias", 0)


def layer_norm(w, layer, x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * w[f"{layer}.weight"] + w[f"{layer}.bias"]


def after_attention(w, block, x, heads):
    x = layer_norm(w, f"{block}.after.first_norm", x + linear(w, f"{block}.after.join", heads))
    inner = np.maximum(linear(w, f"{block}.after.inner", x), 0)
    return layer_norm(w, f"{block}.after.second_norm", x + linear(w, f"{block}.after.outer", inner))


def dkvmn(w, steps):
    memory = w["value_memory"]
    w1 = np.hstack([w["summary_of_read.weight"], w["summary_of_key.weight"]])
    for q, r, _ in steps:
        k = w["keys.weight"][q]
        weights = softmax(w["key_memory"] @ k)
        read = sum(weight * slot for weight, slot in zip(weights, memory, strict=True))
        f = np.tanh(w1 @ np.concatenate([read, k]) + w["summary_of_key.bias"])
        yield expit(linear(w, "output", f))[0]
        v = w["growth.weight"][q + r * Q]
        erase = expit(linear(w, "erase", v))
        add = np.tanh(linear(w, "add", v))
        memory = memory * (1 - np.outer(weights, erase)) + np.outer(weights, add)


def sakt(w, steps):
    past = [w["start_token"][0] + w["positions"][0]]
    for q, r, _ in steps:
        x = w["exercises.weight"][q]
        query = linear(w, "blocks.0.query", x)
        keys = np.array([linear(w, "blocks.0.key", y) for y in past])
        values = np.array([linear(w, "blocks.0.value", y) for y in past])
        heads = [
            softmax(keys[:, head] @ query[head] / np.sqrt(DIM / HEADS)) @ values[:, head]
            for head in np.split(np.arange(DIM), HEADS)
        ]
        yield expit(linear(w, "output", after_attention(w, "blocks.0", x, np.hstack(heads))))[0]
        past.append(w["interactions.weight"][q + r * Q] + w["positions"][len(past)])


def dkt(w, steps):
    hidden = cell = np.zeros(DIM)
    for q, r, _ in steps:
        yield expit(w["output.weight"] @ hidden + w["output_bias.weight"][:, 0])[q]
        x = np.eye(2 * Q)[q + r * Q] @ w["interactions.weight"]
        gates = w["lstm.weight_ih_l0"] @ x + w["lstm.weight_hh_l0"] @ hidden
        i, f, g, o = np.split(gates + w["lstm.bias_ih_l0"] + w["lstm.bias_hh_l0"], 4)
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        hidden = expit(o) * np.tanh(cell)


def monotonic_block(w, block, xs, sources, sees_itself):
    keys = np.array([linear(w, f"{block}.key", x) for x in xs])
    values = np.array([linear(w, f"{block}.value", source) for source in sources])
    for t, x in enumerate(xs):
        seen = t + sees_itself
        heads = np.zeros(DIM)
        for number, head in enumerate(np.split(np.arange(DIM), HEADS) if seen else []):
            scores = keys[:seen, head] @ keys[t, head] / np.sqrt(DIM / HEADS)
            distance = [(t - tau) * softmax(scores)[tau + 1 :].sum() for tau in range(seen)]
            theta = np.logaddexp(0, w[f"{block}.decay"][number])
            # The root is in the authors' code, though not in their paper.
            heads[head] = softmax(scores * np.exp(-theta * np.sqrt(distance))) @ values[:seen, head]
        yield after_attention(w, block, x, heads)


def akt(w, steps):
    c = w["concepts.weight"]
    d = w["variations.weight"]
    mu = 4 * w["difficulty.values"]
    g = w["answers"]
    f = w["difficulty.directions"]
    xs = [c[q] + mu[item] * d[q] for q, _, item in steps]
    ys = [c[q] + g[r] + mu[item] * (d[q] + f[r]) for q, r, item in steps]
    questions = list(monotonic_block(w, "layers.0.question_encoder", xs, xs, True))
    knowledge = list(monotonic_block(w, "layers.0.knowledge_encoder", ys, ys, True))
    retrieved = monotonic_block(w, "layers.0.retriever", questions, knowledge, False)
    for h, x in zip(retrieved, xs, strict=True):
        yield expit(linear(w, "output", np.maximum(linear(w, "hidden", np.hstack([h, x])), 0)))[0]


def simplekt(w, steps):
    z = w["concepts.weight"]
    v = w["variations.weight"]
    m = w["item_vectors"]
    angles = np.outer(range(len(steps)), 10_000.0 ** (-np.arange(0, DIM, 2) / DIM))
    positions = np.stack([np.sin(angles), np.cos(angles)], 2).reshape(-1, DIM)
    questions = [z[q] + m[item] * v[q] for q, _, item in steps]
    xs = questions + positions
    ys = [z[q] + w["answers"][r] for q, r, _ in steps] + positions
    for block in ("blocks.0", "blocks.1"):
        keys = np.array([linear(w, f"{block}.key", x) for x in xs])
        values = np.array([linear(w, f"{block}.value", y) for y in ys])
        attended = np.zeros_like(xs)
        for t in range(1, len(steps)):
            for head in np.split(np.arange(DIM), HEADS):
                scores = keys[:t, head] @ keys[t, head] / np.sqrt(DIM / HEADS)
                attended[t, head] = softmax(scores) @ values[:t, head]
        xs = np.array([after_attention(w, block, *pair) for pair in zip(xs, attended, strict=True)])
    for h, x in zip(xs, questions, strict=True):
        hidden = np.maximum(linear(w, "first_hidden", np.hstack([h, x])), 0)
        yield expit(linear(w, "output", np.maximum(linear(w, "second_hidden", hidden), 0)))[0]


def bkt(w, steps, forgetting=False):
    rates = expit(w["common"] + w["by_skill"])
    known = rates[:, 0].copy()
    for q, r, _ in steps:
        _, learn, guess, slip, forget = rates[q]
        p = known[q] * (1 - slip) + (1 - known[q]) * guess
        yield p
        posterior = known[q] * (1 - slip) / p if r else known[q] * slip / (1 - p)
        known[q] = posterior * (1 - forget * forgetting) + (1 - posterior) * learn


def logistic(w, steps):
    attempts = Counter()
    successes = Counter()
    for q, r, item in steps:
        scopes = ("skill", q), ("item", item), "overall"
        on_skill, on_item, overall = (np.log1p([attempts[s], successes[s]]) for s in scopes)
        easiness, *of_skill = w["common"] + w["by_skill"][q]
        counts = of_skill @ on_skill + w["on_item"] @ on_item + w["overall"] @ overall
        yield expit(4 * w["difficulty.values"][item] + easiness + counts)
        attempts.update(scopes)
        successes.update(scopes * r)


def mean(_, steps):
    trained = random_histories([60])
    for q, _, item in steps:
        on_skill = trained.correct[(trained.sets[trained.skill_set] == q).any(1)]
        of_skill = (on_skill.sum() + 5 * trained.correct.mean()) / (len(on_skill) + 5)
        on_item = trained.correct[trained.item == item]
        yield (on_item.sum() + 5 * of_skill) / (len(on_item) + 5)


@pytest.mark.parametrize(
    ("model", "config", "equations"),
    [
        ("dkvmn", {"memory_slots": 3, "key_dim": 4, "value_dim": 5, "summary_dim": 6}, dkvmn),
        ("sakt", ATTENTION, sakt),
        ("dkt", {"dim": DIM}, dkt),
        ("akt", ATTENTION, akt),
        ("simplekt", ATTENTION | {"blocks": 2}, simplekt),
        ("bkt", {}, bkt),
        ("bkt", {"forgetting": True}, lambda w, steps: bkt(w, steps, forgetting=True)),
        ("logistic", {}, logistic),
        ("mean", {}, mean),
    ],
)
def test_a_model_computes_its_published_equations(model, config, equations):
    fitted = untrained(model, config)
    student = random_histories([35], seed=1, sets=SINGLE_SKILLS)
    weights = {name: tensor.double().numpy() for name, tensor in fitted.weights.items()}
    steps = np.stack([student.skill_set, student.correct, student.item], 1).tolist()
    expected = list(equations(weights, steps))
    assert np.std(expected) > 0.01
    assert_allclose(as_validated(fitted, student), expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    ("model", "weight", "scale", "precision"),
    [
        ("sakt", "difficulty.values", 4, 3),
        ("akt", "difficulty.values", 4, 60),
        ("simplekt", "item_vectors", 1, 60),
    ],
)
def test_a_rasch_embeddings_prior_is_twenty_times_as_tight(model, weight, scale, precision):
    fitted = untrained(model, ATTENTION | {"item_penalty": 3.0, "item_difficulty": model == "sakt"})
    log_prior = -precision * (scale * fitted.weights[weight]).square().sum().item() / 2
    assert fitted.build().extra_loss().item() == pytest.approx(-log_prior / SHAPE.responses)
