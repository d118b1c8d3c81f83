"""All the features of some histories in one pass. `Featurizer.flat` is its reference."""

import math

import torch
from torch import Tensor

from ktray.features.tallies import LOG_10, MOST_SECONDS, QUICK, SESSION_BREAK, SLOW
from ktray.kernels.cpu.compiling import Doubles, Floats, Integers, Kernel, subroutine
from ktray.kernels.cpu.operands import empty, shaped
from ktray.sequences.responses import FEATURE_STEPS, ROUND_UP_FROM

# Passed as data, since the cache of compiled kernels watches only this package's files.
_CONSTANTS = QUICK, SLOW, SESSION_BREAK, FEATURE_STEPS, 1 - ROUND_UP_FROM, LOG_10, MOST_SECONDS
_QUICK, _SLOW, _BREAK, _STEPS, _ROUNDING, _LOG_10, _MOST = range(7)
# A key's row is `tallies.NAMES`, but with the plain counts and sum for ratio, seen and surprise.
_ROW = 9
_UNTIMED, _TIMED = 3 * _ROW + 7, 9


@subroutine
def _recall(row: Doubles, share: float, out: Doubles) -> None:
    for j in (0, 1, 4, 5, 6, 8):
        out[j] += share * row[j]
    out[2] += share * (row[0] - row[1])
    out[3] += share
    out[7] += share * math.copysign(math.log(1.0 + abs(row[7])), row[7])


@subroutine
def _count(row: Doubles, correct: int, surprise: float, constants: Doubles) -> None:
    quick, slow, sign = constants[_QUICK], constants[_SLOW], 2.0 * correct - 1.0
    row[3 - correct] += 1.0
    row[1 - correct] = math.log(1.0 + row[3 - correct])
    row[4] = sign
    row[5] = quick * row[5] + (1.0 - quick) * sign
    row[6] = slow * row[6] + (1.0 - slow) * sign
    row[7] += surprise
    row[8] = slow * row[8] + (1.0 - slow) * surprise


@subroutine
def _log_seconds(seconds: float, constants: Doubles) -> float:
    capped = min(seconds, constants[_MOST]) if seconds > 0 else 0.0
    return math.log(1.0 + capped) / constants[_LOG_10]


@subroutine
def _describe_time(
    time: Doubles, latest: Integers, i: int, start: int, session: int, gap: float,
    is_in_session: bool, constants: Doubles, out: Doubles,
) -> None:  # fmt: skip
    """`gap` is what response i may see of the time since response i − 1."""
    for c in range(3):
        u = latest[c]
        if u >= 0:
            out[c] = _log_seconds(time[i - 1] - time[u] + gap, constants)
            out[3 + c] = _log_seconds(time[u] - time[u - 1], constants) if u > start else 0.0
    if is_in_session:
        out[6] = math.log(i + 1.0 - session)
        out[7] = _log_seconds(time[i - 1] - time[session] + gap, constants)
    out[8] = 1.0


@subroutine
def _copy_with_flags(values: Doubles, count: int, out: Doubles) -> None:
    for j in range(count):
        if not math.isnan(values[j]):
            out[j], out[count + j] = values[j], 1.0


@Kernel
def _describe(
    history: Integers, keys: Integers, correct: Integers, surprise: Doubles, ease: Doubles,
    time: Doubles, before: Doubles, after: Doubles, visible_gap: Doubles, constants: Doubles,
    rows: Doubles, met: Integers, latest: Integers, own: Doubles, out: Floats,
    count: int, width: int, timed: int, befores: int, afters: int, features: int,
) -> None:  # fmt: skip
    """`met` has each key's last response. A row from an earlier history is stale, not cleared."""
    start, session, pause = 0, 0, constants[_BREAK]
    for i in range(count):
        if i and history[i] != history[i - 1]:
            start = i
        for j in range(features):
            own[j] = 0.0
        latest[0], latest[1], latest[2], skills = -1, -1, -1, 0
        for c in range(2, width):
            skills += keys[i * width + c] >= 0
        for c in range(width):
            key, kind = keys[i * width + c], min(c, 2)
            if key < 0:
                continue
            row = rows + key * _ROW
            if met[key] >= start:
                _recall(row, 1.0 / skills if kind == 2 else 1.0, own + kind * _ROW)
                latest[kind] = max(latest[kind], met[key])
            else:
                for j in range(_ROW):
                    row[j] = 0.0
            _count(row, correct[i], surprise[i], constants)
            met[key] = i

        others = own + 3 * _ROW
        for c in range(2):
            others[c] = math.log(i - latest[1 + c]) if latest[1 + c] >= 0 else 0.0
        for j in range(4):
            others[2 + j] = ease[4 * i + j]
        others[6] = ease[4 * i - 3] * ease[4 * i + 3] if i > start else 0.0
        gap = time[i] - time[i - 1] if i > start else math.nan
        seen = visible_gap[i]
        if timed and i > start and not math.isnan(seen):
            timing = own + _UNTIMED
            _describe_time(time, latest, i, start, session, seen, seen < pause, constants, timing)
        session = session if gap < pause else i
        columns = own + (_UNTIMED + _TIMED * timed)
        _copy_with_flags(before + i * befores, befores, columns)
        for c in range(3):
            if latest[c] >= 0:
                at = 2 * (befores + c * afters)
                _copy_with_flags(after + latest[c] * afters, afters, columns + at)

        steps, rounding, step = constants[_STEPS], constants[_ROUNDING], 1.0 / constants[_STEPS]
        for j in range(features):
            out[i * features + j] = math.floor(own[j] * steps + rounding) * step


def describe_histories(
    history: Tensor,  # [responses]: tells the students apart, each of whom has a run of rows
    keys: Tensor,  # [responses, 2 + k], from `tallies.keys_of`
    correct: Tensor,
    surprise: Tensor,
    ease: Tensor,  # [responses, 4]
    time: Tensor,
    before: Tensor,  # [responses, columns], standardised
    after: Tensor,
    visible_gap: Tensor,  # [responses], from `Featurizer.visible_gap`
    *,
    timed: bool,
) -> Tensor:
    """[responses, features]."""
    (count, width), befores, afters = keys.shape, before.size(1), after.size(1)
    bound, features = int(keys.max()) + 1, _UNTIMED + _TIMED * timed + 2 * befores + 6 * afters
    if not 0 <= correct.min() <= correct.max() <= 1:
        raise ValueError("An answer must be 0 or 1.")
    out = empty(count, features)
    _describe(
        shaped(history, count), keys.contiguous(), shaped(correct, count), shaped(surprise, count),
        shaped(ease, count, 4), shaped(time, count),
        shaped(before, count, befores), shaped(after, count, afters), shaped(visible_gap, count),
        torch.tensor(_CONSTANTS, dtype=torch.float64),
        time.new_empty(bound, _ROW), keys.new_full([bound], -1), keys.new_empty(3),
        time.new_empty(features), out, count, width, timed, befores, afters, features,
    )  # fmt: skip
    return out
