"""The featurizer computes a model's features, for whole histories, live, or ahead of time.

A response has *keys*: its student, its item and each of its skills, in that order along an axis of
the size 2 + k. For each key there are *tallies*, which are running sums and averages of the
student's answers, and a *memo* of the student's last response with that key: its step, its time
and so on. A response's *ease* is how well the training students did on its skills and item.

All ways gather the tallies and memos that precede a response, and end in `_assemble`. That uses
nothing of the response except what is known when it is asked.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ktray.features import catalog, state_table
from ktray.features.cuts import first_cells_from
from ktray.features.definitions import SESSION_BREAK, Ease, Memo, response_features, time_features
from ktray.features.gaps import VisibleGap
from ktray.features.rates import Rates
from ktray.features.shape import DataShape
from ktray.features.tallies import Tallies, keys_of
from ktray.sequences.histories import Histories
from ktray.sequences.responses import Responses, responses_from_tensors, round_to_grid, tensors_in

_MAX_SCALING_ROWS = 100_000  # A column's scale is estimated from a sample of this size.
_MAX_STANDARD_SCORE = 8.0


class Featurizer(nn.Module):
    """Computes the features that `shape.features` names, in that order.

    A student's live state is a `state_table` with one row for each key. A row holds the key's
    tallies, then its *memo row*: the fields of `Memo`, then the values of the known-after columns.

    Saved sessions recognise their model by a hash of its buffers, so this class must gain none.
    """

    # Each is [columns]. The first three standardise a column of numbers.
    scale: Tensor
    mean: Tensor
    spread: Tensor
    sizes: Tensor  # of a category column's embedding table; 0 for any other column
    # The indices of the user's columns that are known before, and after, the answer.
    before: Tensor
    after: Tensor

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        columns = shape.columns
        self.width = len(shape.features)
        self.selection = catalog.find_positions(shape.features, columns)
        self.tallies = Tallies(shape.features)
        self.rates = Rates(shape)

        self.has_time = catalog.has_time(columns)
        self.visible_gap = VisibleGap(columns)

        # TorchScript reads attributes, but no globals.
        self.time_column = catalog.TIME_COLUMN
        self.tally_count = len(self.tallies.names)
        self.memo_fields = len(Memo._fields)
        self.session_break = SESSION_BREAK
        self.max_standard_score = _MAX_STANDARD_SCORE

        self.register_buffer("scale", torch.ones(len(columns), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(len(columns), dtype=torch.float64))
        self.register_buffer("spread", torch.ones(len(columns), dtype=torch.float64))
        sizes = [catalog.table_size(column) for column in columns]
        self.register_buffer("sizes", torch.tensor(sizes, dtype=torch.long))
        for known in ("before", "after"):
            indices = catalog.user_columns(columns, known)
            self.register_buffer(known, torch.tensor(indices, dtype=torch.long))

    def observe(self, training: Histories) -> None:
        """Fit the rates of right answers, and the scale of each column of numbers."""
        self.rates.fit(training)
        if training.columns is None:
            return
        for index, column in enumerate(training.schema):
            if column.kind == "number":
                self._fit_scale(index, training.columns[:, index])

    def _fit_scale(self, index: int, cells: np.ndarray) -> None:
        """Fit the standardisation of column `index` to its training cells [responses].

        A cell x becomes (signed_log(x / scale) − mean) / spread, where `scale` is the median size
        of the cells that are not 0. A column with only zeros and empty cells keeps the defaults.
        """
        numbers = cells[np.isfinite(cells)]
        sample = numbers[:: len(numbers) // _MAX_SCALING_ROWS + 1]
        if not sample.any():
            return
        self.scale[index] = np.median(np.abs(sample[sample != 0]))
        logs = _signed_log(torch.from_numpy(sample) / self.scale[index])
        self.mean[index] = logs.mean()
        self.spread[index] = logs.std(correction=0).clamp(min=1e-9)

    def forward(self, responses: Responses) -> Tensor:
        """Compute the features [batch, time, features] of padded histories [batch, time]."""
        students, time = responses.correct.shape
        packed = responses_from_tensors([tensor.flatten(0, 1) for tensor in tensors_in(responses)])
        history = torch.arange(students, device=packed.correct.device).repeat_interleave(time)
        return self.for_packed(packed, history).view(students, time, self.width)

    def for_packed(self, responses: Responses, history: Tensor) -> Tensor:
        """Compute the features [responses, features] of histories that lie end to end.

        `history` [responses] numbers the history that each response belongs to.
        """
        keys = keys_of(responses.skills, responses.items)
        ease = self.rates(responses)
        tally_features, latest = self.tallies.describe_histories(
            history, keys, responses.correct, ease.expected
        )

        # `latest` [responses, 3] indexes the last earlier response by student, item and skill.
        memo_rows = self._memo_rows_of_histories(responses, ease, latest[:, 0] < 0)
        last_rows = memo_rows.index_select(0, latest.flatten() + 1).view(latest.size(0), 3, -1)
        return self._assemble(responses, ease, tally_features, last_rows)

    @torch.jit.export
    def for_forecasts(
        self, responses: Responses, history: Tensor, asked: Responses, targets: Tensor, cuts: Tensor
    ) -> Tensor:
        """Compute the features [forecasts, features] of questions that are asked ahead of time.

        `responses` and `history` are as in `for_packed`. Question i of `asked` has the skills and
        the item of the response `targets[i]`. It gets the features that it would have as the next
        question of a student whose history stops before the response `cuts[i]`.
        """
        keys = keys_of(responses.skills, responses.items)
        ease = self.rates(responses)
        tallies, earlier = self.tallies.before_each_key(
            history, keys, responses.correct, ease.expected
        )
        starts_history = earlier.view_as(keys)[:, 0] < 0  # The student's key comes first.
        memo_rows = self._memo_rows_of_histories(responses, ease, starts_history)

        cells = first_cells_from(keys, targets, cuts)  # [forecasts, 2 + k]
        state_rows = torch.cat([tallies[cells], memo_rows[earlier[cells] + 1]], 2)
        return self._from_state_rows(state_rows, keys.index_select(0, targets), asked)

    def _memo_rows_of_histories(
        self, responses: Responses, ease: Ease, starts_history: Tensor
    ) -> Tensor:
        """Compute the memo rows [1 + responses, width] of histories that lie end to end.

        A row of NaN goes on top, for the keys without an earlier response, whose index is −1.
        """
        time = self._time_of(responses)
        # Steps run on from one history to the next. The features use only their differences.
        step = torch.arange(time.size(0), device=time.device)
        gap = (time - time.roll(1)).masked_fill(starts_history, math.nan)
        continues_session = gap < self.session_break
        # For each response, the latest step at which a session (a run without a break) began.
        session_start = torch.cummax(step.masked_fill(continues_session, 0), 0)[0]
        memo = Memo(
            step=step.double(),
            time=time,
            gap=gap,
            session_start_step=session_start.double(),
            session_start_time=time.index_select(0, session_start),
            item_ease=ease.item_logit,
        )
        return nn.functional.pad(self._memo_rows(memo, responses), (0, 0, 1, 0), value=math.nan)

    def initial_state(self) -> list[Tensor]:
        """Return the state of a student who has answered nothing."""
        tallies = torch.zeros(self.tally_count, dtype=torch.float64)
        memo_row = torch.full(
            [self.memo_fields + self.after.size(0)], math.nan, dtype=torch.float64
        )
        return state_table.empty_table(torch.cat([tallies, memo_row]))

    def for_candidates(self, state: list[Tensor], candidates: Responses) -> Tensor:
        """Compute the features [candidates, features] of questions that could be asked next."""
        keys = keys_of(candidates.skills, candidates.items)
        return self._from_state_rows(state_table.look_up(state, keys), keys, candidates)

    def _from_state_rows(self, rows: Tensor, keys: Tensor, candidates: Responses) -> Tensor:
        """Compute features from the state's rows [candidates, 2 + k, width] for the `keys`."""
        tally_features = self.tallies.describe_state(rows[:, :, : self.tally_count], keys)

        # Of several skills, the one that the student met last supplies the memo.
        memo_rows = rows[:, :, self.tally_count :]
        skill_rows = memo_rows[:, 2:]
        latest_skill = _read_memo(skill_rows).step.nan_to_num(-1.0).argmax(1).view(-1, 1, 1)
        skill_row = skill_rows.gather(1, latest_skill.expand(-1, -1, skill_rows.size(2)))
        last_rows = torch.cat([memo_rows[:, :2], skill_row], 1)
        return self._assemble(candidates, self.rates(candidates), tally_features, last_rows)

    def update_state(self, state: list[Tensor], response: Responses) -> list[Tensor]:
        """Return the state after one more response, whose leading axis is [1]."""
        keys = keys_of(response.skills, response.items)
        ease = self.rates(response)
        rows = state_table.look_up(state, keys)[0]  # [2 + k, tallies + memo row]
        tallies = self.tallies.update(rows[:, : self.tally_count], response.correct, ease.expected)

        previous = _read_memo(rows[:1, self.tally_count :])  # The student's key comes first.
        time = self._time_of(response)
        step = previous.step.nan_to_num(-1.0) + 1  # NaN means no previous response: step 0.
        gap = time - previous.time
        continues_session = gap < self.session_break
        memo = Memo(
            step=step,
            time=time,
            gap=gap,
            session_start_step=torch.where(continues_session, previous.session_start_step, step),
            session_start_time=torch.where(continues_session, previous.session_start_time, time),
            item_ease=ease.item_logit,
        )
        # The response becomes the last one for each of its keys, so they all get its memo.
        memo_rows = self._memo_rows(memo, response).expand(rows.size(0), -1)
        return state_table.with_rows(state, keys[0], torch.cat([tallies, memo_rows], 1))

    def _assemble(
        self, responses: Responses, ease: Ease, tally_features: Tensor, last_rows: Tensor
    ) -> Tensor:
        """Compute all of `catalog.available_features`, and select the model's [responses, width].

        `tally_features` and the memo rows `last_rows` are [responses, 3, …], with a row each for
        the student, the item and the skill.
        """
        previous, on_item, on_skill = [_read_memo(rows) for rows in last_rows.unbind(1)]
        groups = [
            torch.stack(list(response_features(previous, on_item, on_skill, ease).values()), 1)
        ]
        if self.has_time:
            gap = self.visible_gap(self._time_of(responses), previous.time)
            timed = torch.stack(list(time_features(previous, on_item, on_skill, gap).values()), 1)
            groups.append(timed.masked_fill(gap.isnan().unsqueeze(1), 0.0))
        # A column that is known before the answer is read from the response itself. One that is
        # known only after it is read from earlier responses, at the end of their memo rows.
        if self.before.size(0) > 0:
            groups.append(_with_known_flags(self._column_values(responses, self.before)))
        if self.after.size(0) > 0:
            groups.append(_with_known_flags(last_rows[:, :, self.memo_fields :]).flatten(1))

        # Rounding makes whole histories and live sessions agree to the bit.
        from_tallies = round_to_grid(tally_features).float().flatten(1)
        from_memos = round_to_grid(torch.cat(groups, 1).nan_to_num_(0.0)).float()
        selection = torch.tensor(self.selection, device=from_memos.device)
        return torch.cat([from_tallies, from_memos], 1).index_select(1, selection)

    def _time_of(self, responses: Responses) -> Tensor:
        """Return each response's time in seconds, or NaN if the log has no times."""
        if self.has_time:
            return responses.columns[:, self.time_column]
        return torch.full_like(responses.correct, math.nan, dtype=torch.float64)

    def _memo_rows(self, memo: Memo, responses: Responses) -> Tensor:
        """Join the memos of some responses and their known-after columns: [responses, width]."""
        rows = torch.stack(list(memo), 1)
        if self.after.size(0) > 0:
            rows = torch.cat([rows, self._column_values(responses, self.after)], 1)
        return rows

    def _column_values(self, responses: Responses, indices: Tensor) -> Tensor:
        """Encode some of the user's columns as [responses, indices]. An empty cell stays NaN.

        A number is put on a log scale and standardised. A category keeps its index, or gets 0 if
        the index is out of range.
        """
        cells = responses.columns.index_select(1, indices)
        logs = _signed_log(cells / self.scale[indices])
        numbers = (logs - self.mean[indices]) / self.spread[indices]
        numbers = numbers.clamp(-self.max_standard_score, self.max_standard_score)
        sizes = self.sizes[indices]
        categories = cells.floor().masked_fill((cells < 0) | (cells >= sizes), 0.0)
        return torch.where(sizes > 0, categories, numbers)


def _read_memo(memo_rows: Tensor, field_count: int = len(Memo._fields)) -> Memo:
    """Name the leading columns of memo rows [..., width]."""
    step, time, gap, start_step, start_time, item_ease = memo_rows[..., :field_count].unbind(-1)
    return Memo(step, time, gap, start_step, start_time, item_ease)


def _signed_log(numbers: Tensor) -> Tensor:
    return numbers.sign() * torch.log1p(numbers.abs())


def _with_known_flags(values: Tensor) -> Tensor:
    """Append a flag for each of values [..., n], which is 1 unless the value is NaN: [..., 2n]."""
    return torch.cat([values, (~values.isnan()).to(values.dtype)], -1)
