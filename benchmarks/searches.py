"""This module runs `ktray search` as a user does, and records when it prints each line."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from ktray.runs.folder import RunFolder
from ktray.storage import Location

_EXIT_CODE_INTERRUPTED = 130


class LogLine(NamedTuple):
    seconds: float  # since the command started
    text: str
    memory_bytes: int | None  # of the search and all of Ray's processes, if it was sampled

    @property
    def ends_a_trial(self) -> bool:
        return _ends_a_trial(self.text)


def run_search_command(
    run_path: Path | str,
    flags: Iterable[object],
    *,
    cores: Sequence[int] | None = None,
    stop_when: Callable[[str], bool] | None = None,
    sample_memory_every: int | None = None,
) -> tuple[RunFolder, list[LogLine]]:
    """Run a search that writes the run `run_path`, and return that run and the printed lines.

    The search may use only `cores`. It is interrupted at a line for which `stop_when` is true. Its
    memory is sampled once in every `sample_memory_every` trials.
    """
    run = Location.parse(run_path)
    command = [sys.executable, "-m", "ktray", "search", *(str(flag) for flag in flags)]
    command += ["--results", run.parent.uri, "--name", run.name]
    pin_to_cores = partial(os.sched_setaffinity, 0, cores) if cores else None

    lines = []
    trials_ended = 0
    started = time.monotonic()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=pin_to_cores
    ) as search:
        assert search.stdout is not None
        for text in search.stdout:
            seconds = time.monotonic() - started
            memory = None
            if sample_memory_every and _ends_a_trial(text):
                trials_ended += 1
                if trials_ended % sample_memory_every == 0:
                    memory = process_tree_bytes(search.pid)
            lines.append(LogLine(seconds, text, memory))
            if stop_when and stop_when(text):
                search.terminate()

    if search.returncode not in (0, _EXIT_CODE_INTERRUPTED):
        raise SystemExit(f"The search failed with exit code {search.returncode}.")
    return RunFolder.open(run_path), lines


def process_tree_bytes(pid: int) -> int:
    """Return the memory of a process and its descendants on Linux, counting shared pages once."""
    root = psutil.Process(pid)
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):  # It may have just ended.
            total += process.memory_full_info().pss
    return total


def _ends_a_trial(text: str) -> bool:
    """Recognise a line such as "dkvmn trial 3 complete: AUC 0.8123 in 12 epochs, …"."""
    return ": AUC " in text
