"""`irt` against a transcription of its equations, one response and one trait at a time."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ktray.export.module import Exported
from ktray.sequences.breaks import DAY, Breaks
from tests.untrained import COLUMNS, SHAPE, as_validated, inputs_of, random_histories, untrained

ABILITIES = 2


def fit_with(breaks=Breaks.DAYS, known="after"):
    columns = (replace(COLUMNS[0], breaks=breaks, known=known), *COLUMNS[1:])
    return untrained("irt", {"abilities": ABILITIES}, shape=replace(SHAPE, columns=columns))


def transcription(traits, skills, correct, items, times):
    """Follow one student with a dict from (key, trait) to (mean, variance, step, time)."""
    beliefs = {}
    meetings = Counter()
    predictions = []
    for step, (item, time) in enumerate(zip(items, times, strict=True)):
        present = [skill for skill in skills[step] if skill >= 0]
        rates = [rate[0].tolist() for rate in traits.rates(torch.tensor([present]))]
        loading, if_right, if_wrong, by_steps, by_time = rates
        used = [("student", trait) for trait in range(ABILITIES + 1)]
        used += [(f"item {item}", trait) for trait in (ABILITIES + 1, ABILITIES + 2)]
        for skill in present:
            used += [(f"skill {skill}", trait) for trait in (ABILITIES + 3, ABILITIES + 4)]
        for place, (key, _) in enumerate(used):
            is_of_item = key.startswith("item")
            weights = traits.item_memorability if is_of_item else traits.item_discrimination
            loading[place] *= math.exp(0.4 * weights[item])

        repeats = meetings[f"item {item}"]
        easiness = traits.common_easiness + traits.skill_easiness[present].mean()
        easiness += traits.item_easiness[item] + traits.repeat_easiness[0] * (repeats > 0)
        easiness = float(easiness + traits.repeat_easiness[1] * math.log1p(repeats))

        previous_time = times[max(step - 1, 0)]
        asked_at = previous_time + DAY * math.floor((time - previous_time) / DAY + 0.5)
        for moment in (asked_at, time):  # first to predict, and then to update
            means = []
            variances = []
            for place, (key, trait) in enumerate(used):
                mean, variance, last_step, last_time = beliefs.get((key, trait), (0, 1, -1, moment))
                steps = step - last_step - 1
                seconds = moment - last_time
                if traits.is_lasting[trait]:
                    keep = math.exp(-by_steps[place] * steps - by_time[place] * seconds / DAY)
                    means.append(min(mean, mean * keep))
                else:
                    keep = (2 + steps) ** -by_steps[place] * (1 + seconds / 600) ** -by_time[place]
                    means.append(mean * keep)
                variances.append(keep**2 * variance + 1 - keep**2)
            z_variance = np.square(loading) @ variances
            logit = (easiness + np.dot(loading, means)) / math.sqrt(1 + math.pi * z_variance / 8)
            p = 1 / (1 + math.exp(-logit))
            if len(predictions) == step:
                predictions.append(p)

        damping = 1 + p * (1 - p) * z_variance
        for place, (key, trait) in enumerate(used):
            covariance = loading[place] * variances[place]
            gain = (if_right if correct[step] else if_wrong)[place]
            gain /= 1 + 0.3 * math.exp(traits.diminishing[trait]) * meetings[key]
            drift = float(traits.initial_drift[trait] * traits.drift[trait].exp())
            mean = means[place] + covariance * (correct[step] - p) / damping + gain
            variance = variances[place] - covariance**2 * p * (1 - p) / damping + drift
            beliefs[key, trait] = (mean, variance, step, time)
        meetings.update({key for key, _ in used})
    return predictions


def test_the_model_follows_its_equations():
    fitted = fit_with()
    histories = random_histories([60])
    skills, correct, items, columns = (part[0] for part in inputs_of(histories))
    lists = (part.tolist() for part in (skills, correct, items, columns[:, 0]))
    expected = transcription(fitted.build().traits, *lists)
    assert_allclose(as_validated(fitted, histories), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("breaks", "known", "delay", "is_seen"),
    [
        (Breaks.DAYS, "after", 3600, False),
        (Breaks.DAYS, "after", math.nan, False),
        (Breaks.DAYS, "after", 30 * DAY, True),
        (Breaks.HIDDEN, "after", 30 * DAY, False),
        (Breaks.DAYS, "before", 3600, True),
    ],
)
def test_a_prediction_sees_only_as_much_of_its_own_time_as_the_log_allows(
    breaks, known, delay, is_seen
):
    export = Exported([fit_with(breaks, known)], [1.0])
    *ids, columns = inputs_of(random_histories([10]))
    columns[0, :, 0] = 1.7e9 + 30 * torch.arange(10).double()
    on_time = export(*ids, columns)
    columns[0, -1, 0] += delay
    change = float((export(*ids, columns) - on_time).abs().max())
    assert change > 1e-4 if is_seen else change == 0


def test_without_times_the_passing_traits_fade_at_the_usual_pace():
    fitted = fit_with(known="before")
    weights = dict(fitted.weights)
    weights["traits.initial_rates"] = weights["traits.initial_rates"].clone()
    weights["traits.initial_rates"][-1, weights["traits.is_lasting"]] = 0  # their fading by time
    export = Exported([replace(fitted, weights=weights)], [1.0])
    *ids, columns = inputs_of(random_histories([30]))
    assert weights["usual_gap"] > 60
    columns[0, :, 0] = 1.7e9 + weights["usual_gap"] * torch.arange(30)
    assert_allclose(export(*ids), export(*ids, columns), atol=1e-5, rtol=0)


def test_an_unknown_item_is_new_every_time():
    fitted = fit_with()
    weights = dict(fitted.weights)
    for name in ("item_easiness", "item_discrimination", "item_memorability"):
        weights[f"traits.{name}"] = torch.zeros(SHAPE.items)
    export = Exported([replace(fitted, weights=weights)], [1.0])
    skills = torch.ones(1, 4, dtype=torch.long)
    correct = torch.tensor([[1, 0, 1, 1]])
    distinct = export(skills, correct, torch.tensor([[1, 2, 3, 4]]))
    assert_allclose(export(skills, correct), distinct, atol=1e-6, rtol=0)
    assert (export(skills, correct, skills) - distinct).abs().max() > 0.01
