"""`run_search`, which is `ktray search` for programs."""

import difflib
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, Literal, ParamSpec, TypeVar

import pandas as pd
import torch

from ktray.errors import InputError
from ktray.models.base import Model
from ktray.tuning.driver import SearchResult, drive
from ktray.tuning.progress import Progress

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _refuse_unknown_keywords(
    function: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    """Make a misspelt keyword an InputError, like any other mistake in a search's settings."""
    keywords = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        for name in kwargs:
            if name not in keywords:
                closest = difflib.get_close_matches(name, keywords, n=1)
                hint = f"Did you mean {closest[0]}?" if closest else "See help(ktray.run_search)."
                raise InputError(f"A search has no setting called {name!r}. {hint}")
        return function(*args, **kwargs)

    return checked


@_refuse_unknown_keywords
def run_search(
    data: str | os.PathLike[str] | pd.DataFrame | None = None,
    *,
    # What to search
    model: str | type[Model] | Sequence[str | type[Model]] | None = None,
    valid: str | os.PathLike[str] | pd.DataFrame | None = None,
    test: str | os.PathLike[str] | pd.DataFrame | None = None,
    space: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    set: Mapping[str, Any] | str | Sequence[str] | None = None,
    # The budget and the goal
    trials: int | None = None,
    max_epochs: int | None = None,
    time_budget: float | str | None = None,
    time_limit: float | str | None = None,
    metric: Literal["auc", "log-loss"] | None = None,
    max_latency: float | None = None,
    folds: int | None = None,
    seeds: int | None = None,
    final_fit: bool | None = None,
    # The run
    results: str | os.PathLike[str] | None = None,
    name: str | None = None,
    resume: bool = False,
    seed: int | None = None,
    split_seed: int | None = None,
    test_after: str | date | None = None,
    train_share: float | None = None,
    by: str | None = None,
    # Resources
    workers_per_trial: int | None = None,
    gpus_per_worker: float | None = None,
    cpus_per_worker: float | None = None,
    max_concurrent: int | None = None,
    max_wait: float | str | None = None,
    launcher: Literal["auto", "local", "train", "actor"] | None = None,
    kernel: Literal["auto", "reference"] | None = None,
    # Reading the data
    student_column: str | None = None,
    skill_column: str | None = None,
    item_column: str | None = None,
    correct_column: str | None = None,
    time_column: str | None = None,
    bundle_column: str | None = None,
    time_format: str | None = None,
    pass_mark: float | None = None,
    correct_values: str | Sequence[str] | None = None,
    items: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    format: str | None = None,
    merge_repeats: bool | None = None,
    known_before: str | Sequence[str] | None = None,
    known_after: str | Sequence[str] | None = None,
    time_is: Literal["asked", "answered"] | None = None,
    skill_separator: str | None = None,
    data_name: str | None = None,
) -> SearchResult:
    """Tune the hyperparameters of some models, compare the winners, and export them.

    This is `ktray search` for programs. Each flag is a keyword: `--max-epochs 5` is `max_epochs=5`.
    `None` stands for a flag that is left out: a new run then takes the default named below, and a
    resumed run keeps its stored value. The search uses the Ray that the program has started, if
    any. Progress is printed, and is also logged to `logging.getLogger("ktray")`.

    Args:
        data: The log of responses: a DataFrame, file, folder, URI or the name of a public data
            set. Default: `$KTRAY_DATASET`, or else `"demo"`.
        model: The models to search, each as a built-in name, `"pykt:NAME"` for one of pyKT's, a
            subclass of `ktray.Model` or `"package.module:Class"`. `"all"` takes every built-in one.
            Default: seven models of different kinds.
        valid: A validation set of your own, in the same layout as `data`.
        test: A test set of your own, in the same layout as `data`.
        space: YAML files, each of which replaces one model's search space or adds a named one.
        set: Hyperparameters to fix, as in `{"dropout": 0.2, "sakt.heads": 4}`.
        trials: Trials for each model. Default: as long as a gain is likely; but 40 (8 on the demo
            data) if `model` or `time_budget` is given without `time_limit`.
        max_epochs: The most epochs of a trial. Default: 100.
        time_budget: The time for each model's trials, in seconds or as `"90s"`, `"20m"` or `"2h"`.
        time_limit: The time for the whole call, written like `time_budget`. It goes to the models
            that gain most from it.
        metric: The validation metric that chooses epochs, trials and ranks. Default: `"auc"`.
        max_latency: The most milliseconds that the default model may take to learn from one
            response and score 50 candidates.
        folds: Cross-validate each model's three best trials on this many folds, up to 5.
            Default: 1, or 5 for a small log without a number of trials.
        seeds: Fit each model's three best trials with this many seeds. Default: 1.
        final_fit: Whether each winner is trained again on the training and validation data.
            Default: yes, except with `folds` or a validation set of your own.
        results: The folder or URI that holds runs. Default: `$KTRAY_RESULTS`, or else `"results"`.
        name: The name of the run's folder within `results`. Default: the date and the data's name.
        resume: Continue the run called `name`, perhaps with a larger budget or more models.
        seed: The seed of the sampler and of the models' weights. Default: 0.
        split_seed: The seed of the split into training, validation and test students. Default: 0.
        test_after: Test on the responses after this date, in place of held-out students.
        train_share: Train on this share of the training students, such as 0.1. Validation and test
            stay as they are. Default: 1.
        by: A column of the log. Each of its groups also gets test scores of its own.
        workers_per_trial: Data-parallel workers for each trial. Default: 1.
        gpus_per_worker: 0, a share such as 0.25, or 1. Default: a share, if there are GPUs.
        cpus_per_worker: CPUs, and so threads, for each worker. Default: 1.
        max_concurrent: The most trials at a time. Default: as many as there is room for.
        max_wait: How long to wait for a cluster to make room, written like `time_budget`.
            Default: 15 minutes.
        launcher: What runs the trials: Ray Tune actors (`"actor"`), Ray Train (`"train"`), or this
            process without Ray (`"local"`). Default: `"auto"`.
        kernel: `"reference"` uses plain PyTorch in place of the fused kernels. Default: `"auto"`.
        student_column: The column of student ids, or `"file"` if each file is one student. Like
            the other columns, it is found by its name unless it is given.
        skill_column: The column of skills. Several in one cell are joined by `~~`.
        item_column: The column of items (questions), or `"none"`.
        correct_column: The column of outcomes or scores.
        time_column: The column that orders the responses, or `"none"`.
        bundle_column: The column that marks responses handed in together, or `"none"`.
        time_format: How times are written, such as `"%d/%m/%Y %H:%M"`.
        pass_mark: The lowest score that counts as correct. Default: 1.
        correct_values: The outcomes that count as correct. All others count as wrong.
        items: A second table that gives the skills or attributes of each item.
        encoding: The text encoding, such as `"cp1252"`. Default: UTF-8.
        format: The file's format, such as `"csv"` or `"parquet"`. Default: as the file shows.
        merge_repeats: Whether copied rows and duplicate students are merged. Default: yes.
        known_before: Further input columns, whose values are known when a question is asked.
        known_after: Further input columns, whose values are known only with the answer.
        time_is: Whether a row's time is when the question was asked or when it was answered.
            Default: `"answered"`, unless the log's layout says otherwise.
        skill_separator: The text that joins several skills in one cell, besides `~~`.
        data_name: What runs and tables call the data. Default: the name of its file.

    Returns:
        The run folder's path, and its leaderboard.

    Raises:
        KtrayError: Wherever the command would end with a message: a keyword, a value or a file is
            wrong, every trial has failed, storage or a GPU does not work, or the search was
            interrupted. The message says what to do next.

    Example:
        ```python
        import ktray
        import pandas as pd

        log = pd.read_csv("answers.csv")
        result = ktray.run_search(log, model=["dkvmn", "sakt"], trials=20, set={"batch_size": 64})
        print(result.leaderboard[["model", "test_auc"]])
        ```
    """
    flags = dict(locals())  # It must come first, while the parameters are the only locals.
    gpus_in_use = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    # Each fit seeds the random generators, which are the caller's too.
    with torch.random.fork_rng(gpus_in_use):
        return drive(flags, Progress())
