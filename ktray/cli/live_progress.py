"""A search's progress on a terminal, redrawn in place."""

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from ktray.errors import without_secrets
from ktray.tuning.progress import Progress, Status, score, tally, time_left


class LiveProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False)

    def say(self, text: str) -> None:
        self._console.print(without_secrets(text), soft_wrap=True)

    def ended(self, text: str, status: Status) -> None:
        self.draw(status)

    def draw(self, status: Status) -> None:
        table = Table.grid(padding=(0, 2))
        for standing in status.standings:
            table.add_row(
                standing.model,
                ProgressBar(standing.budget, standing.done, width=20) if standing.budget else "",
                f"{tally(standing.done, standing.budget)} trials",
                f"best {status.objective} {score(standing.best)}",
                f"{standing.running} running" if standing.running else "",
            )
        is_running = any(standing.running for standing in status.standings)
        if is_running and status.seconds_left is not None:
            table.add_row("", time_left(status.seconds_left))
        self._live.start()
        self._live.update(table, refresh=True)

    def close(self) -> None:
        self._live.stop()
