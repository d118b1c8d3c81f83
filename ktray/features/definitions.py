"""Each history feature is defined here, once and by name. See docs/adding-a-feature.md.

A response has three *keys*: its student, its item and its skill. For each key, ktray tracks
*tallies* (running sums and moving averages of the student's answers) and a *memo* (facts about the
student's last response with that key). The functions below turn tallies and memos into features.
Training, batch scoring and live sessions all call them, so the three cannot disagree.

Stored models find their features by name. Never rename a feature or change what it computes: add
another. TorchScript compiles these functions and cannot read a global, so a constant comes in as a
default argument. The ONNX converter rounds constants to float32, so each must be exact in float32.
"""

from typing import NamedTuple

import torch
from torch import Tensor

SESSION_BREAK = 1800.0  # A session ends after this many seconds without a response.
_LOG_10 = 2.3025851249694824
_MAX_SECONDS = 2**40


class Tally(NamedTuple):
    """A number that a student's state holds for each key. It starts at 0.

    With `keep` at 1 it is the sum of a signal. Otherwise it is a moving average, which each
    response turns into `keep · tally + (1 − keep) · signal`.
    """

    signal: str  # a name from `answer_signals`
    keep: float
    # A signal that is 0 or 1. Where it is 1, the tally goes back to 0, as a streak does.
    reset_by: str = ""


# Saved sessions hold the tallies in this order, so add further ones at the end.
TALLIES = {
    "right": Tally("is_right", keep=1.0),
    "wrong": Tally("is_wrong", keep=1.0),
    "surprise": Tally("surprise", keep=1.0),
    "last": Tally("sign", keep=0.0),
    "quick": Tally("sign", keep=717 / 1024),  # 0.7
    "slow": Tally("sign", keep=952 / 1024),  # 0.93
    "slow_surprise": Tally("surprise", keep=952 / 1024),
}


class Memo(NamedTuple):
    """Facts about an earlier response. NaN means no such response, or no value in the log.

    Saved sessions hold exactly these fields, in this order, so a new one would break them.
    """

    step: Tensor  # its position in the history
    time: Tensor  # in seconds
    gap: Tensor  # the seconds since the response before it
    session_start_step: Tensor
    session_start_time: Tensor
    item_ease: Tensor


class Ease(NamedTuple):
    """How the training students did on each response's skills and item, each [responses]."""

    skill_logit: Tensor  # of the rate of right answers
    item_logit: Tensor  # 0 for an unknown item
    item_log_responses: Tensor  # log(1 + the item's training responses)
    item_is_known: Tensor  # 0 or 1
    expected: Tensor  # the item's rate of right answers, or the skills' for an unknown item


def answer_signals(correct: Tensor, expected: Tensor) -> dict[str, Tensor]:
    """Return what a tally can accumulate, from answers and their expected rates [responses].

    A signal that is summed must be a multiple of 1/1024, so that its sum is exact in any order.
    """
    is_right = correct.to(expected.dtype)
    return {
        "is_right": is_right,
        "is_wrong": 1 - is_right,
        "sign": 2 * is_right - 1,
        "surprise": is_right - expected,
    }


def tally_features(tallies: dict[str, Tensor]) -> dict[str, Tensor]:
    """Compute features from one key's tallies, element by element.

    Each name gives three features: `student.NAME`, `item.NAME` and `skill.NAME`. A response with
    several skills gets the mean over its skills. A key that the student has not met gives 0.
    """
    features = tallies.copy()  # Every tally is a feature. The sums are put on a log scale.
    features["right"] = torch.log1p(tallies["right"])
    features["wrong"] = torch.log1p(tallies["wrong"])
    features["surprise"] = torch.log1p(tallies["surprise"].abs()) * tallies["surprise"].sign()
    features["ratio"] = features["right"] - features["wrong"]
    features["seen"] = tallies["last"].abs()  # `last` is ±1 after any answer, and 0 before.
    return features


def response_features(
    previous: Memo, on_item: Memo, on_skill: Memo, ease: Ease
) -> dict[str, Tensor]:
    """Compute the features [responses] that need no time. NaN becomes 0 afterwards.

    The memos are of the student's previous response, the last one on this item, and the last one on
    any of these skills. `ease` says how well the training students did on this question.

    Training hides some items at random, and with them every feature named `item.…`. So those are
    0 for an unknown item here too.
    """
    step = previous.step + 1
    return {
        "item.steps_since": torch.log(step - on_item.step),
        "skill.steps_since": torch.log(step - on_skill.step),
        "skill.ease": ease.skill_logit,
        "item.ease": ease.item_logit,
        "item.responses": ease.item_log_responses,
        "item.known": ease.item_is_known,
        "item.previous_ease": previous.item_ease * ease.item_is_known,
    }


def time_features(
    previous: Memo, on_item: Memo, on_skill: Memo, gap: Tensor, session_break: float = SESSION_BREAK
) -> dict[str, Tensor]:
    """Compute the features [responses] that only a log with times has.

    The memos are of the student's previous response, the last one on this item, and the last one on
    any of these skills. `gap` is the seconds since the previous response. It may be rounded, so as
    not to reveal how long this answer took. Where it is NaN, the caller sets all these features to
    0, which is what makes `session.known` a flag. A session is a run of responses without a break.
    """
    in_session = gap < session_break
    session_steps = previous.step + 1 - previous.session_start_step
    session_seconds = previous.time - previous.session_start_time + gap
    return {
        "student.time_since": _log_seconds(gap),
        "item.time_since": _log_seconds(previous.time - on_item.time + gap),
        "skill.time_since": _log_seconds(previous.time - on_skill.time + gap),
        "student.last_gap": _log_seconds(previous.gap),
        "item.last_gap": _log_seconds(on_item.gap),
        "skill.last_gap": _log_seconds(on_skill.gap),
        "session.steps": torch.log(session_steps + 1) * in_session,
        "session.time": _log_seconds(session_seconds * in_session),
        "session.known": torch.ones_like(gap),
    }


def _log_seconds(
    seconds: Tensor, max_seconds: int = _MAX_SECONDS, log_10: float = _LOG_10
) -> Tensor:
    """Return log₁₀(1 + seconds). Negative seconds, from times out of order, count as 0."""
    return torch.log1p(seconds.clamp(0, max_seconds)) / log_10
