"""Compute the built-in models' forecasts in about the time of their ordinary predictions.

Each function follows its model's `forward`. It encodes a history once, and lets every question
read that encoding up to its own cut. It returns P(correct) [forecasts].

A `model` is nearly always the TorchScript form in an export. That has only the methods which
`forward`, `predict_next` and `update_state` call, so no others may be used here.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ktray.features.cuts import first_cells_from
from ktray.features.tallies import keys_of
from ktray.kernels import equations
from ktray.mastery.filtered import FilteredHistories
from ktray.models.layers.embeddings import mean_weights
from ktray.sequences.chains import Entries, add_up, sort_chains, unsort
from ktray.sequences.packing import Packing
from ktray.sequences.responses import as_batch
from ktray.serving.horizon.forecasts import Forecasts, Window


def _forecast_dkt(model: Any, forecasts: Forecasts) -> Tensor:
    """Predict each question from the LSTM's output at its cut."""
    # The LSTM of a loaded export cannot be called from Python, so its weights go into a new one.
    lstm = nn.LSTM(model.lstm.input_size, model.lstm.hidden_size)
    lstm.load_state_dict(model.lstm.state_dict())
    hidden = []
    for window in forecasts.windows(0):
        skills, correct, items, features = window.history[:4]
        after, _ = lstm(model.embed(skills, correct, items, features))  # [time, dim]
        before = nn.functional.pad(after, (0, 0, 1, -1))
        hidden.append(before[window.visible])
    asked = forecasts.asked
    return model.probability(torch.cat(hidden), asked.skills, asked.items, asked.features)


def _forecast_dkvmn(model: Any, forecasts: Forecasts) -> Tensor:
    """Let each question read the value memory as it was at its cut."""
    logits = []
    for window in forecasts.windows(0):
        skills, correct, items = window.history[:3]
        write_weights, _ = model.address(skills)
        erase, add = model.gates(skills, correct, items)
        read_weights, key_term = model.address(window.asked.skills)

        memory = model.value_memory.unsqueeze(0)  # [1, slots, dim]
        writes = zip(write_weights.split(1), erase.split(1), add.split(1), strict=True)
        reads = []
        for weights, write in zip(read_weights.split(window.counts_by_step()), writes, strict=True):
            reads.append(weights @ memory[0])
            memory = equations.write_memory(memory, *write)
        logits.append(model.logit(torch.cat(reads), key_term, window.asked.items))
    asked = forecasts.asked
    return model.form(torch.cat(logits), asked.skills, asked.items, asked.features)


def _forecast_sakt(model: Any, forecasts: Forecasts) -> Tensor:
    """Let each question attend to the start token and to the interactions before its cut."""
    logits = []
    for window in forecasts.windows(model.window):
        skills, correct, items = as_batch(window.history)[:3]
        asked = as_batch(window.asked)
        # Key j is interaction j − 1, so the key at the distance 0 is the last visible one.
        past = model.past(skills[:, :-1], correct[:, :-1], items[:, :-1])
        logits.append(model.attend(asked.skills, asked.items, past, window.distances())[0])
    asked = forecasts.asked
    return model.form(torch.cat(logits), asked.skills, asked.items, asked.features)


def _forecast_simplekt(model: Any, forecasts: Forecasts) -> Tensor:
    windows = forecasts.windows(model.window)
    return torch.cat([_simplekt_window(model, window) for window in windows])


def _simplekt_window(model: Any, window: Window) -> Tensor:
    """Refine the questions `x` beside the history's questions `past`, a block at a time."""
    skills, correct, items = as_batch(window.history)[:3]
    past, y = model.embed(model.concepts(skills), model.variations(skills), correct, items)
    positions = model.positions[: skills.size(1)]
    past = past + positions
    y = y + positions
    skills, correct, items = as_batch(window.asked)[:3]
    questions, _ = model.embed(model.concepts(skills), model.variations(skills), correct, items)
    x = questions + positions[window.visible]

    # A question with no visible response attends to nothing. Its weights are NaN, and become 0.
    sees_nothing = (window.visible == 0).unsqueeze(1)
    distance = window.distances() - 1  # simpleKT counts from the previous response.
    for block in model.blocks.children():
        weights = equations.biased_weights(block.key(x), block.key(past), block.slopes, distance)
        attended = equations.mix_values(weights.masked_fill(sees_nothing, 0), block.value(y))
        x = block.after(x, attended)
        past = block(past, y)
    hidden = torch.relu(model.first_hidden(torch.cat([x, questions], -1)))
    logits = model.output(torch.relu(model.second_hidden(hidden))).squeeze(-1)
    return torch.sigmoid(logits + model.difficulty(items))[0]


def _forecast_akt(model: Any, forecasts: Forecasts) -> Tensor:
    windows = forecasts.windows(model.window)
    return torch.cat([_akt_window(model, window) for window in windows])


def _akt_window(model: Any, window: Window) -> Tensor:
    """Refine the questions `x` beside the history's questions `past`, a block at a time."""
    asked = as_batch(window.asked)
    past, y = model.embed_responses(as_batch(window.history))
    questions, _ = model.embed_responses(asked)
    distance = window.distances()
    layers = list(model.layers.children())
    for layer in layers:
        y = layer.knowledge_encoder(y, y)
    x = questions
    for layer in layers:
        x = _akt_block(layer.question_encoder, x, past, past, distance)
        past = layer.question_encoder(past, past)
        x = _akt_block(layer.retriever, x, past, y, distance)
        if layer is not layers[-1]:
            past = layer.retriever(past, y)
    return model.probability(x, questions, asked.items)[0]


def _akt_block(block: Any, x: Tensor, past: Tensor, source: Tensor, distance: Tensor) -> Tensor:
    """Apply a `MonotonicBlock` to the questions x [1, forecasts, dim].

    `past` and `source` [1, time, dim] are the history's `x` and `source`. Each question takes the
    place of the response at its cut, whose `distance` is 0, and attends to itself there.
    """
    heads = len(block.decay)
    is_itself = distance == 0
    keys = block.key(x)
    keys_by_question = keys.transpose(0, 1)  # As a batch of its own, each meets only itself.
    self_scores = equations.attention_scores(keys_by_question, keys_by_question, heads)
    scores = equations.attention_scores(keys, block.key(past), heads)
    weights = equations.monotonic_softmax(  # [1, heads, forecasts, time]
        torch.where(is_itself, self_scores.transpose(0, 2), scores),
        nn.functional.softplus(block.decay),
        distance.masked_fill(distance < block.lag, -1),
    )
    from_history = equations.mix_values(weights * ~is_itself, block.value(source))
    # With `lag=0`, x is the question's own source. With `lag=1` its weight on itself is 0.
    self_weights = (weights * is_itself).sum(-1, keepdim=True)
    from_itself = self_weights * equations.split_heads(block.value(x), heads)
    return block.after(x, from_history + from_itself.transpose(1, 2).flatten(2))


def _forecast_bkt(model: Any, forecasts: Forecasts) -> Tensor:
    """Give each skill of a question the prediction for its first response from the cut on."""
    skills, correct, items = forecasts.history[:3]
    # Each skill of a response is predicted as a response of its own.
    cell = (skills.flatten() >= 0).nonzero().squeeze(1)
    row = cell // skills.size(1)
    entries = Entries(torch.arange(len(cell)), skills.flatten()[cell], torch.ones(len(cell)))
    longest = int(forecasts.position.max()) + 1
    logits = model.flat_logits(forecasts.student[row], entries, correct[row], items[row], longest)

    by_cell = add_up(torch.sigmoid(logits), cell, skills.numel())
    by_skill = by_cell[first_cells_from(skills, forecasts.targets, forecasts.cuts)]
    return (by_skill * mean_weights(forecasts.asked.skills)).sum(1)


def _forecast_logistic(model: Any, forecasts: Forecasts) -> Tensor:
    """Predict each question from the student's attempts and successes before its cut."""
    history = forecasts.history
    keys = keys_of(history.skills, history.items)  # [responses, 2 + k]: student, item and skills
    row = torch.arange(keys.numel()) // keys.size(1)
    order, attempts = sort_chains(forecasts.student[row], keys.flatten())
    answers = history.correct[row[order]]
    running_successes = answers.cumsum(0) - answers
    chain_start = torch.arange(len(order)) - attempts
    successes = running_successes - running_successes[chain_start]
    counts_by_cell = unsort(torch.stack([attempts, successes], 1), order)

    counts = counts_by_cell[first_cells_from(keys, forecasts.targets, forecasts.cuts)]
    overall_counts = counts[:, 0]
    item_counts = counts[:, 1]
    skill_counts = counts[:, 2:]
    skills, _, items = forecasts.asked[:3]
    skill_terms = (model.skill_terms(skills, skill_counts) * mean_weights(skills)).sum(-1)
    other_terms = model.item_and_student_terms(items, overall_counts, item_counts)
    return torch.sigmoid(skill_terms + other_terms)


def _forecast_irt(model: Any, forecasts: Forecasts) -> Tensor:
    """Predict each question from the beliefs at its cut."""
    packing = Packing.of(forecasts.student.bincount().numpy())
    filtered = FilteredHistories(model, forecasts.history, packing)
    return filtered.predict(forecasts.student[forecasts.cuts], forecasts.cuts, forecasts.asked)


# By the model's name in the registry. `trees` and `mean` have no state, and need no entry.
FORECASTERS: dict[str, Callable[[Any, Forecasts], Tensor]] = {
    "akt": _forecast_akt,
    "bkt": _forecast_bkt,
    "dkt": _forecast_dkt,
    "dkvmn": _forecast_dkvmn,
    "irt": _forecast_irt,
    "logistic": _forecast_logistic,
    "sakt": _forecast_sakt,
    "simplekt": _forecast_simplekt,
}
