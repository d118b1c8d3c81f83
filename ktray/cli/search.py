"""`ktray search`."""

import dataclasses
import shlex
import sys
import time
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions
from ktray.models.registry import DEFAULT_MODELS, MODELS, NAMED_SPACES

if TYPE_CHECKING:
    from ktray.tuning.driver import SearchResult


def _flag(panel: str, metavar: str, text: str, default: str | None = None, *names: str) -> Any:
    """A flag that is `None` when left out, so that a resumed run can tell what was given."""
    return typer.Option(
        *names, metavar=metavar, help=text, show_default=default or False, rich_help_panel=panel
    )


_WHAT, _BUDGET, _RUN, _RESOURCES = "What to search", "Budget of each model", "Run", "Resources"
_GOAL = "Goal"
_TRIALS = "while a gain is likely; with --model 40, or 8 on demo"
_MODELS = f"Any of {', '.join([*MODELS, *NAMED_SPACES])}; all; or your own as package.module:Class."


@with_reading_flags
def search(
    model: Annotated[
        list[str] | None, _flag(_WHAT, "A,B", _MODELS, ", ".join(DEFAULT_MODELS))
    ] = None,
    data: Annotated[
        str | None,
        _flag(_WHAT, "FILE", "A file, folder, URI or named set.", "$KTRAY_DATASET, else demo"),
    ] = None,
    valid: Annotated[str | None, _flag(_WHAT, "FILE", "Ready-made validation students.")] = None,
    test: Annotated[str | None, _flag(_WHAT, "FILE", "Ready-made test students.")] = None,
    space: Annotated[
        list[str] | None,
        _flag(_WHAT, "FILE", "A search space for one model, or a named one. Repeats."),
    ] = None,
    set: Annotated[
        list[str] | None,
        _flag(_WHAT, "KEY=VALUE", "Pin a setting; MODEL.KEY=VALUE for one model. Repeats."),
    ] = None,
    trials: Annotated[int | None, _flag(_BUDGET, "N", "Trials.", _TRIALS)] = None,
    max_epochs: Annotated[int | None, _flag(_BUDGET, "N", "Epochs a trial.", "100")] = None,
    time_budget: Annotated[
        str | None, _flag(_BUDGET, "TIME", "Time for its trials, such as 90s, 20m or 2h.")
    ] = None,
    time_limit: Annotated[
        str | None,
        _flag(_GOAL, "TIME", "For the whole command, shared among the models by what they gain."),
    ] = None,
    metric: Annotated[
        str | None, _flag(_GOAL, "auc|log-loss", "What trials and ranks are chosen by.", "auc")
    ] = None,
    max_latency: Annotated[
        float | None, _flag(_GOAL, "MS", "Of the default model's live step, with 50 candidates.")
    ] = None,
    folds: Annotated[
        int | None, _flag(_BUDGET, "N", "Confirm the best settings on up to 5 folds.", "1")
    ] = None,
    seeds: Annotated[
        int | None, _flag(_BUDGET, "N", "Confirm the best settings with several seeds.", "1")
    ] = None,
    final_fit: Annotated[
        bool | None,
        _flag(
            _BUDGET,
            "",
            "Train each winner again, on the training and validation data.",
            "on, but for --folds or a given validation set",
            "--final-fit/--no-final-fit",
        ),
    ] = None,
    results: Annotated[
        str | None, _flag(_RUN, "DIR_OR_URI", "Where runs go.", "$KTRAY_RESULTS, else results")
    ] = None,
    name: Annotated[
        str | None, _flag(_RUN, "NAME", "The run's folder there.", "date and data", "--name")
    ] = None,
    resume: Annotated[
        bool, _flag(_RUN, "", "Carry on the named run, or raise its budget.", None, "--resume")
    ] = False,
    seed: Annotated[int | None, _flag(_RUN, "N", "Seeds the sampler and weights.", "0")] = None,
    split_seed: Annotated[int | None, _flag(_RUN, "N", "Seeds the split by student.", "0")] = None,
    test_after: Annotated[
        str | None, _flag(_RUN, "DATE", "Test on later responses, in place of other students.")
    ] = None,
    by: Annotated[str | None, _flag(_RUN, "COL", "Also score each group of this column.")] = None,
    workers_per_trial: Annotated[
        int | None, _flag(_RESOURCES, "N", "Data-parallel workers.", "1")
    ] = None,
    gpus_per_worker: Annotated[
        float | None,
        _flag(_RESOURCES, "N", "0, a share such as 0.25, or 1.", "a share, if there are GPUs"),
    ] = None,
    cpus_per_worker: Annotated[
        float | None, _flag(_RESOURCES, "N", "CPUs, and so threads.", "1")
    ] = None,
    max_concurrent: Annotated[
        int | None, _flag(_RESOURCES, "N", "Trials at a time.", "fill the cluster")
    ] = None,
    max_wait: Annotated[
        str | None, _flag(_RESOURCES, "TIME", "How long to wait for nodes.", "15m")
    ] = None,
    launcher: Annotated[
        str | None,
        _flag(_RESOURCES, "auto|train|actor|local", "Ray Train, Tune actors, or no Ray.", "auto"),
    ] = None,
    kernel: Annotated[
        str | None, _flag(_RESOURCES, "auto|reference", "Fused kernels, or plain PyTorch.", "auto")
    ] = None,
    as_json: Annotated[
        bool, _flag(_RUN, "", "Print the result as JSON, and the rest on stderr.", None, "--json")
    ] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Search each model's settings, compare the winners, and export them."""
    given = dict(locals())
    given |= dataclasses.asdict(given.pop("reading"))
    del given["as_json"]
    started = time.time()  # before the imports, which take seconds of --time-limit

    from ktray.cli.live_progress import LiveProgress
    from ktray.cli.printing import print_json
    from ktray.runs.folder import RunFolder
    from ktray.tuning.driver import drive
    from ktray.tuning.progress import Progress

    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        result = drive(given, LiveProgress() if sys.stdout.isatty() else Progress(), started)
        _conclude(result)
    if as_json:
        print_json(RunFolder.open(result.path))


def _conclude(result: "SearchResult") -> None:
    from ktray.cli.printing import print_leaderboard, print_paragraph
    from ktray.report.decision import conclusion
    from ktray.results.ranking import how_to_read
    from ktray.runs.folder import RunFolder
    from ktray.runs.leaderboard import choose_model
    from ktray.training.metrics import METRICS

    folder, table = RunFolder.open(result.path), result.leaderboard
    settings = (record := folder.read_record()).settings
    print_leaderboard(table, METRICS[settings.metric])
    print_paragraph(how_to_read(settings, table))
    typer.echo()
    print_paragraph(conclusion(record, table))
    best = choose_model(folder, None)
    places = {
        "Run folder": folder.root,
        "Leaderboard": folder.table("leaderboard"),
        "Model": folder.export(best["model"]),
        "Report": folder.report,
        "TensorBoard": shlex.join(["tensorboard", "--logdir", str(folder.tensorboard)]),
    }
    typer.echo("\n".join(["", *(f"{label:<13}{place}" for label, place in places.items())]))
