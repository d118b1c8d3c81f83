import pytest


def turns(faults):
    """Make a test parameter for each turn. The first is slow, and the others are exhaustive.

    In one turn each place meets one of the faults, and over all turns it meets every fault.
    """
    later_turns = [pytest.param(turn, marks=pytest.mark.exhaustive) for turn in range(1, faults)]
    return [pytest.param(0, marks=pytest.mark.slow), *later_turns]
