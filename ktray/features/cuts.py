"""Find what a student's state held at an earlier point, the *cut*, without replaying the history.

A state has a row for each *key*, such as a skill, and only a response with that key changes the
row. So the row at the cut is the row just before the first response from the cut on that has the
key. A model that computes those rows for a whole history can therefore look them up.
"""

import torch
from torch import Tensor


def first_cells_from(keys: Tensor, targets: Tensor, cuts: Tensor) -> Tensor:
    """Find, for each key of each target, the first cell with that key from the target's cut on.

    `keys` [responses, k] is of histories that lie end to end. `targets` and `cuts` [forecasts] are
    rows of it. A cut lies in its target's history and not after the target, so the search ends at
    the target at the latest. The result [forecasts, k] indexes `keys.flatten()`.

    With the keys [[7], [9], [7], [7]], the target 3 and the cut 1, the result is [[2]].
    """
    cell_count = keys.numel()
    # One number holds both the key and the cell, and sorts by the key first.
    cells = torch.arange(cell_count, device=keys.device)
    sorted_cells = (keys.flatten() * cell_count + cells).sort()[0]
    first_cell_of_cut = (cuts * keys.size(1)).unsqueeze(1)
    wanted = keys.index_select(0, targets) * cell_count + first_cell_of_cut
    return sorted_cells[torch.searchsorted(sorted_cells, wanted)] % cell_count
