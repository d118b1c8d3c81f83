"""Show a search's progress on a terminal, as a table that is redrawn in place."""

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from ktray.tuning.progress import Progress, logger
from ktray.tuning.status import ModelStatus, RunStatus, format_score, format_time_left

_BAR_WIDTH = 20  # characters


class LiveProgress(Progress):
    """Keeps a row for each model at the bottom of the terminal. Messages scroll above it."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False)

    def print_line(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def fit_ended(self, text: str, status: RunStatus) -> None:
        """Report a finished training run: send `text` to the logger, and redraw the table."""
        logger.info("%s", text)
        self.draw(status)

    def draw(self, status: RunStatus) -> None:
        """Redraw the terminal's table, with a progress bar for each model and the time left."""
        table = Table.grid(padding=(0, 2))
        for model in status.models:
            table.add_row(
                model.model,
                _progress_bar(model),
                f"{model.describe_trials()} trials",
                f"best {status.metric_name} {format_score(model.best)}",
                f"{model.fits_running} running" if model.fits_running else "",
            )
        is_running = any(model.fits_running for model in status.models)
        if is_running and status.seconds_left is not None:
            table.add_row("", format_time_left(status.seconds_left))
        self._live.start()  # This does nothing once it has started.
        self._live.update(table, refresh=True)

    def close(self) -> None:
        self._live.stop()


def _progress_bar(model: ModelStatus) -> ProgressBar | str:
    """Return a bar of the model's trials, or an empty cell if their number is not fixed."""
    if model.trials is None:
        return ""
    return ProgressBar(total=model.trials, completed=model.trials_done, width=_BAR_WIDTH)
