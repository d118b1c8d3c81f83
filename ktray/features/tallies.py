"""This module accumulates the tallies that `definitions.TALLIES` lists. Exports run this code.

A *tally* is a running sum or moving average of a *signal* from a student's answers, such as 1 for
each right one. Each answer turns it into `keep · tally + weight · signal`. It is kept for each
*key* of a response: the student, the item and each of up to k skills, in that order. `expected` is
the training students' rate of right answers to the question.

A live session updates a student's tallies once for each response. For whole histories, the same
numbers come from a scan along each *chain*: one student's responses with one key, in order.
"""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from ktray.features.definitions import TALLIES, answer_signals, tally_features
from ktray.sequences.chains import add_up, sort_chains, steps_since


def keys_of(skills: Tensor, items: Tensor) -> Tensor:
    """Number the keys of each response: [responses, 2 + k], from skills [responses, k] and items.

    The columns are the student's key (0), the item's (even) and each skill's (odd), so that all can
    share one table. An unknown item and the padding among the skills get −1, which means no key.
    """
    item_keys = torch.where(items > 0, 2 * items, -1).unsqueeze(1)
    skill_keys = (2 * skills + 1).clamp(min=-1)
    return torch.cat([torch.zeros_like(item_keys), item_keys, skill_keys], 1)


def skills_among(keys: Tensor) -> Tensor:
    """Return the skills whose keys are among `keys` [keys], without the unknown skill."""
    skills = keys[keys % 2 == 1] // 2
    return skills[skills > 0]


class Tallies(nn.Module):
    """The tallies of one model, and the features that are computed from them.

    A model has a tally only if it was trained with the feature of that name. A tally that is
    defined later therefore changes neither its state nor its saved sessions.
    """

    def __init__(self, feature_names: Collection[str]) -> None:
        super().__init__()
        self.all_names = list(TALLIES)
        self.names = [name for name in TALLIES if f"student.{name}" in feature_names]
        self.signals = [TALLIES[name].signal for name in self.names]
        self.resets = [TALLIES[name].reset_by for name in self.names]
        self.keeps = [float(TALLIES[name].keep) for name in self.names]
        # A sum (`keep` is 1) adds the whole signal, and a moving average adds 1 − keep of it.
        self.signal_weights = [1.0 if keep == 1 else 1 - keep for keep in self.keeps]

    def update(self, tallies: Tensor, correct: Tensor, expected: Tensor) -> Tensor:
        """Return tallies [keys, tallies] after one answer [1] with the expected rate [1]."""
        signals = answer_signals(correct, expected)
        increments = torch.stack([signals[signal] for signal in self.signals], 1)
        keeps = torch.tensor(self.keeps, dtype=torch.float64)
        weights = torch.tensor(self.signal_weights, dtype=torch.float64)
        updated = tallies * keeps + increments * weights
        for index, reset in enumerate(self.resets):
            if reset != "":
                updated[:, index] *= 1 - signals[reset]
        return updated

    def describe_state(self, tallies: Tensor, keys: Tensor) -> Tensor:
        """Turn a live state's tallies [candidates, 2 + k, tallies] into features.

        The result is [candidates, 3, features]: for the student, the item, and the mean over the
        skills. `keys` [candidates, 2 + k] is −1 where a skill is padding.
        """
        features = self._features(list(tallies.unbind(2)))
        has_skill = (keys[:, 2:] >= 0).unsqueeze(2)
        skill_sums = (features[:, 2:] * has_skill).sum(1, keepdim=True)
        return _average_over_skills(torch.cat([features[:, :2], skill_sums], 1), keys)

    def describe_histories(
        self, history: Tensor, keys: Tensor, correct: Tensor, expected: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Compute the tally features before each response of histories that lie end to end.

        `history` [responses] numbers the history that each response belongs to. Returns the
        features [responses, 3, features], and the index [responses, 3] of the student's last
        earlier response overall, on the item and on any of the skills, or −1 if there is none.
        """
        response, key_column, earlier, tallies = self._scan(history, keys, correct, expected)

        # Each response has three output rows: for the student, the item, and all its skills.
        responses = keys.size(0)
        output_row = 3 * response + key_column.clamp(max=2)
        sums = add_up(self._features(tallies), output_row, 3 * responses).view(responses, 3, -1)
        latest = earlier.new_full([3 * responses], -1).scatter_reduce(
            0, output_row, earlier, "amax"
        )
        return _average_over_skills(sums, keys), latest.view(responses, 3)

    def before_each_key(
        self, history: Tensor, keys: Tensor, correct: Tensor, expected: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return what a live state would hold for each key, just before the key's response.

        The arguments are those of `describe_histories`. Returns the tallies [cells, tallies] and
        the index [cells] of the last earlier response with the key, or −1 if there is none. The
        cells are those of `keys.flatten()`.
        """
        response, key_column, earlier, tallies = self._scan(history, keys, correct, expected)
        cell = response * keys.size(1) + key_column
        earlier_by_cell = earlier.new_full([keys.numel()], -1).index_copy(0, cell, earlier)
        return add_up(torch.stack(tallies, 1), cell, keys.numel()), earlier_by_cell

    def _scan(
        self, history: Tensor, keys: Tensor, correct: Tensor, expected: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Compute the tallies before each *entry*, which is one key of one response.

        Returns each entry's response, its column of `keys`, the previous response in its chain or
        −1, and a list of its tallies. Every tensor is [entries], sorted by chain.
        """
        # Sorting brings the entries of each chain together.
        response, key_column = (keys >= 0).nonzero().unbind(1)
        order, position = sort_chains(history.index_select(0, response), keys[response, key_column])
        response = response.index_select(0, order)
        has_previous = position > 0
        previous_response = response.roll(1)

        signals = answer_signals(correct, expected)
        tallies = []
        # An entry adds the signal of the previous one in its chain, so no tally holds its answer.
        for index, signal in enumerate(self.signals):
            steps = position
            continues = has_previous
            if self.resets[index] != "":  # A reset cuts the chain, and the tally starts again.
                follows_reset = signals[self.resets[index]].index_select(0, previous_response) > 0
                continues = has_previous & ~follows_reset
                steps = steps_since(~continues)
            previous_signal = signals[signal].index_select(0, previous_response) * continues
            increments = previous_signal * self.signal_weights[index]
            tallies.append(_scan_chains(increments, steps, self.keeps[index]))

        earlier = torch.where(has_previous, previous_response, -1)
        return response, key_column.index_select(0, order), earlier, tallies

    def _features(self, tallies: list[Tensor]) -> Tensor:
        """Compute every tally feature, on a new last axis, from this model's tallies in order."""
        by_name: dict[str, Tensor] = {}
        for name in self.all_names:
            if name in self.names:
                by_name[name] = tallies[self.names.index(name)]
            else:  # The model selects no feature that is computed from this tally.
                by_name[name] = torch.zeros_like(tallies[0])
        return torch.stack(list(tally_features(by_name).values()), -1)


def _scan_chains(increments: Tensor, position: Tensor, keep: float) -> Tensor:
    """Compute `tally[i] = keep · tally[i − 1] + increments[i]` along every chain at once.

    Both tensors are [entries], sorted by chain, and `position` counts from 0 in each chain. The
    first increment of each chain is 0, so no average needs to reach back to it.
    """
    if keep == 1.0:
        sums = increments.cumsum(0)
        chain_start = torch.arange(position.size(0), device=position.device) - position
        return sums - sums.index_select(0, chain_start)

    # Each round doubles how far back an average reaches, until older terms are lost in rounding.
    averages = increments
    last_position = int(position.max())
    reach = 1
    decay = keep  # keep ** reach
    while reach < last_position and decay > 1e-16:
        averages = averages.add(averages.roll(reach) * (position > reach), alpha=decay)
        reach *= 2
        decay *= decay
    return averages


def _average_over_skills(sums: Tensor, keys: Tensor) -> Tensor:
    """Divide the skills' row of sums [responses, 3, features] by the response's skill count."""
    skill_count = (keys[:, 2:] >= 0).sum(1).clamp(min=1).view(-1, 1, 1)
    return torch.cat([sums[:, :2], sums[:, 2:] / skill_count], 1)
