"""What shortens the wait after the last trial."""

import importlib
from contextlib import suppress

import torch

from ktray.data.split import TEST
from ktray.export.scoring import RESPONSES_A_JOB
from ktray.parallel import Helper
from ktray.tuning.launch.resources import this_machine
from ktray.tuning.preparation import Search
from ktray.tuning.ray.session import RaySession

_MOST_THREADS = 8


def closing_helpers(search: Search, ray: RaySession, workers: int) -> list[Helper]:
    """This machine's other cores and, for a test that is worth their start, the `workers`."""
    cores = int(this_machine().cpus) // torch.get_num_threads()
    threads = min(cores, search.settings.max_concurrent or cores, _MOST_THREADS)
    jobs = search.data.scored(TEST).lengths.sum() // RESPONSES_A_JOB
    return [Helper() for _ in range(threads - 1)] + ray.helpers(min(workers, jobs))


def import_drawing() -> None:
    """For the time in which the driver waits for the last trials."""
    with suppress(Exception):  # The report will say why.
        for module in ("ktray.explain.run", "ktray.report.page"):
            importlib.import_module(module)
