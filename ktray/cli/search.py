"""The command `ktray search`, which tunes, compares and exports models.

A flag that is left out is None, so that a resumed run can tell which flags were given. The defaults
that `--help` shows are applied by `SearchSettings` and `ktray.tuning.preparation`.
"""

import dataclasses
import sys
import time
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from ktray.cli.reading_flags import with_reading_flags
from ktray.data.options import ReadOptions
from ktray.models.registry import DEFAULT_MODELS, MODELS, NAMED_SPACES
from ktray.shell import shell_command

if TYPE_CHECKING:
    from ktray.runs.folder import RunFolder
    from ktray.tuning.driver import SearchResult

# The panels of --help
_WHAT = "What to search"
_BUDGET = "Budget of each model"
_GOAL = "Goal"
_RUN = "Run"
_RESOURCES = "Resources"

_MODEL_HELP = (
    f"The models to search: any of {', '.join([*MODELS, *NAMED_SPACES])}; all; one of pyKT's, as "
    "pykt:NAME; or your own, as package.module:Class."
)
_UNLIMITED_WIDTH = 10_000  # characters


def _option(
    panel: str, metavar: str, help: str, *, default: str | None = None, spelling: str | None = None
) -> Any:
    """Declare a flag, which --help lists under the heading `panel`.

    `default` is only text for --help, and sets no value. `spelling`, such as "--json", replaces the
    name that Typer would derive from the parameter.
    """
    spellings = [] if spelling is None else [spelling]
    return typer.Option(
        *spellings, metavar=metavar, help=help, show_default=default or False, rich_help_panel=panel
    )


@with_reading_flags
def search(
    model: Annotated[
        list[str] | None, _option(_WHAT, "A,B", _MODEL_HELP, default=", ".join(DEFAULT_MODELS))
    ] = None,
    data: Annotated[
        str | None,
        _option(
            _WHAT,
            "FILE",
            "The log of responses: a file, folder, URI or named data set.",
            default="$KTRAY_DATASET, else demo",
        ),
    ] = None,
    valid: Annotated[str | None, _option(_WHAT, "FILE", "A validation set of your own.")] = None,
    test: Annotated[str | None, _option(_WHAT, "FILE", "A test set of your own.")] = None,
    space: Annotated[
        list[str] | None,
        _option(_WHAT, "FILE", "A YAML file with one model's search space. Can be repeated."),
    ] = None,
    set: Annotated[
        list[str] | None,
        _option(
            _WHAT,
            "KEY=VALUE",
            "Fix a hyperparameter in all models, or in one with MODEL.KEY=VALUE. Can be repeated.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        _option(
            _BUDGET,
            "N",
            "The number of trials for each model.",
            default="while a gain is likely; with --model 40, or 8 on demo",
        ),
    ] = None,
    max_epochs: Annotated[
        int | None, _option(_BUDGET, "N", "The most epochs of a trial.", default="100")
    ] = None,
    time_budget: Annotated[
        str | None,
        _option(_BUDGET, "TIME", "The time for each model's trials, such as 90s, 20m or 2h."),
    ] = None,
    time_limit: Annotated[
        str | None,
        _option(
            _GOAL, "TIME", "The time for the whole command. It goes to the models that gain most."
        ),
    ] = None,
    metric: Annotated[
        str | None,
        _option(
            _GOAL,
            "auc|log-loss",
            "The validation metric that chooses epochs, trials and ranks.",
            default="auc",
        ),
    ] = None,
    max_latency: Annotated[
        float | None,
        _option(
            _GOAL,
            "MS",
            "The most milliseconds that the default model may take to learn from one response "
            "and score 50 candidates.",
        ),
    ] = None,
    folds: Annotated[
        int | None,
        _option(_BUDGET, "N", "Cross-validate the best trials on N folds, up to 5.", default="1"),
    ] = None,
    seeds: Annotated[
        int | None, _option(_BUDGET, "N", "Fit the best trials with N seeds.", default="1")
    ] = None,
    final_fit: Annotated[
        bool | None,
        _option(
            _BUDGET,
            "",
            "Train each winner again, on the training and validation data.",
            default="on, except with --folds or a validation set of your own",
            spelling="--final-fit/--no-final-fit",
        ),
    ] = None,
    results: Annotated[
        str | None,
        _option(
            _RUN,
            "DIR_OR_URI",
            "The folder that holds runs.",
            default="$KTRAY_RESULTS, else results",
        ),
    ] = None,
    name: Annotated[
        str | None,
        _option(
            _RUN,
            "NAME",
            "The name of the run's folder within --results.",
            default="the date and the data's name",
            spelling="--name",
        ),
    ] = None,
    resume: Annotated[
        bool,
        _option(
            _RUN,
            "",
            "Continue the run called --name, perhaps with a larger budget or more models.",
            spelling="--resume",
        ),
    ] = False,
    seed: Annotated[
        int | None,
        _option(_RUN, "N", "The seed of the sampler and of the models' weights.", default="0"),
    ] = None,
    split_seed: Annotated[
        int | None, _option(_RUN, "N", "The seed of the split of the students.", default="0")
    ] = None,
    test_after: Annotated[
        str | None,
        _option(_RUN, "DATE", "Test on responses after this date, in place of held-out students."),
    ] = None,
    train_share: Annotated[
        float | None,
        _option(
            _RUN,
            "SHARE",
            "Train on this share of the training students, such as 0.1. Validation and test stay "
            "as they are.",
            default="1",
        ),
    ] = None,
    by: Annotated[
        str | None, _option(_RUN, "COL", "Also score the test for each group of this column.")
    ] = None,
    workers_per_trial: Annotated[
        int | None, _option(_RESOURCES, "N", "Data-parallel workers for each trial.", default="1")
    ] = None,
    gpus_per_worker: Annotated[
        float | None,
        _option(
            _RESOURCES,
            "N",
            "GPUs for each worker: 0, a share such as 0.25, or 1.",
            default="a share, if there are GPUs",
        ),
    ] = None,
    cpus_per_worker: Annotated[
        float | None,
        _option(_RESOURCES, "N", "CPUs, and so threads, for each worker.", default="1"),
    ] = None,
    max_concurrent: Annotated[
        int | None,
        _option(_RESOURCES, "N", "The most trials at a time.", default="as many as have room"),
    ] = None,
    max_wait: Annotated[
        str | None,
        _option(_RESOURCES, "TIME", "How long to wait for a cluster to make room.", default="15m"),
    ] = None,
    launcher: Annotated[
        str | None,
        _option(
            _RESOURCES,
            "auto|train|actor|local",
            "Run trials in Ray Train (train), in Tune actors (actor), or without Ray (local).",
            default="auto",
        ),
    ] = None,
    kernel: Annotated[
        str | None,
        _option(
            _RESOURCES,
            "auto|reference",
            "Use fused kernels (auto) or plain PyTorch (reference).",
            default="auto",
        ),
    ] = None,
    as_json: Annotated[
        bool,
        _option(_RUN, "", "Print the result as JSON, and all else on stderr.", spelling="--json"),
    ] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Tune each model's hyperparameters, compare the winners, and export them."""
    flags = dict(locals())  # It must come first, while the parameters are the only locals.
    del flags["as_json"]
    del flags["reading"]  # Its fields, such as `student_column`, become flags of their own.
    flags |= dataclasses.asdict(reading)
    started = time.time()  # The imports below take seconds, which count towards --time-limit.

    from ktray.cli.live_progress import LiveProgress
    from ktray.cli.printing import print_json
    from ktray.runs.folder import RunFolder
    from ktray.tuning.driver import drive
    from ktray.tuning.progress import Progress

    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        progress = LiveProgress() if sys.stdout.isatty() else Progress()
        result = drive(flags, progress, started)
        _print_result(result)
    if as_json:
        print_json(RunFolder.open(result.path))


def _print_result(result: "SearchResult") -> None:
    """Print the leaderboard, what to conclude from it, and where the run's files are."""
    from ktray.cli.printing import print_leaderboard, print_paragraph
    from ktray.report.decision import conclusion
    from ktray.results.ranking import how_to_read
    from ktray.runs.folder import RunFolder

    folder = RunFolder.open(result.path)
    record = folder.read_record()
    print_leaderboard(result.leaderboard, record.settings.objective)
    print_paragraph(how_to_read(record.settings, result.leaderboard))
    typer.echo()
    print_paragraph(conclusion(record, result.leaderboard))
    typer.echo()
    _print_locations(folder)


def _print_locations(folder: "RunFolder") -> None:
    """Print where the run's main files are. The model shown is the one that loads by default."""
    from ktray.runs.leaderboard import find_model_row

    default = find_model_row(folder, None)
    has_only_weights = default["status"] == "no export"
    model_file = folder.weights if has_only_weights else folder.export
    table = Table.grid(padding=(0, 2))
    table.add_row("Run folder", str(folder.root))
    table.add_row("Leaderboard", str(folder.table("leaderboard")))
    table.add_row("Model", str(model_file(default["model"])))
    table.add_row("Report", str(folder.report))
    tensorboard = shell_command(["tensorboard", "--logdir", str(folder.tensorboard)])
    table.add_row("TensorBoard", tensorboard)

    # A path must be copied whole, so no line is wrapped or padded to the right.
    console = Console(width=_UNLIMITED_WIDTH, markup=False, highlight=False, emoji=False)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        typer.echo(line.rstrip())
