"""A run with one file missing, empty or cut in half gives a clear message or the right result."""

import io
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pandas as pd
import pytest

from ktray import KtrayError
from ktray.explain import drawing, exhibits
from ktray.report import page
from tests.runs.turns import turns
from tests.served_models import ktray

DAMAGE = {
    "missing": lambda file: file.unlink(),
    "empty": lambda file: file.write_bytes(b""),
    "half": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
}
SCORES = ["model", "valid_auc", "test_auc", "export", "trials"]
RUN = "results/run"


def scores(run):
    return pd.read_csv(f"{run}/leaderboard.csv")[SCORES].to_csv()


def explained():
    return [file.read_bytes() for file in sorted(Path(RUN, "explain").glob("*-student-*.csv"))]


# Each command, and its result beyond what it prints. Those that change the run come last.
COMMANDS = {
    f"status {RUN}": None,
    f"leaderboard {RUN}": None,
    "leaderboard results --table md": None,
    f"predict {RUN} --data log.csv --out out.csv": Path("out.csv").read_bytes,
    f"evaluate {RUN} --data log.csv": None,
    f"report {RUN}": Path(RUN, "report.html").read_bytes,
    f"explain {RUN}": explained,
    f"refit {RUN} --data log.csv --name new": lambda: scores("results/new"),
    "search --resume --name run --launcher local": lambda: scores(RUN),
}


def outcome(command):
    """Run a command, and return its result (None after an error) and its messages."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            ktray(*command.split())
        except KtrayError as error:
            return None, str(error)
    return (COMMANDS[command] or out.getvalue)(), err.getvalue()


@pytest.fixture(scope="module")
def whole(small_log, tmp_path_factory):
    """A copy of the results folder, and each command's result on it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("damage"))
        patch.delenv("COLUMNS", raising=False)
        for module in (page, exhibits):
            patch.setattr(
                module, "render", lambda *_, **__: drawing.Rendered(b"<svg></svg>", b"png")
            )
        shutil.copy(small_log, "log.csv")
        sizes = "--set memory_slots=4 --set key_dim=8 --set value_dim=8 --set summary_dim=8"
        flags = f"--data log.csv --model dkvmn --trials 4 --max-epochs 2 {sizes} --launcher local"
        ktray("search", "--name", "run", *flags.split())
        shutil.copytree("results", "whole")
        yield {command: outcome(command)[0] for command in COMMANDS}


def check(whole, file, damage, commands):
    shutil.rmtree("results")
    shutil.copytree("whole", "results")
    DAMAGE[damage](Path(RUN, file))
    for command in commands:
        result, message = outcome(command)
        named = Path(file).name in message or (file == "run.json" and "no run" in message)
        assert result == whole[command] or named, (file, command, message)
        # A result that is not whole may only be a page or a picture with a part left out.
        assert result in (None, whole[command]) or command.startswith(("report", "explain"))


@pytest.mark.parametrize("file", ["run.json", "leaderboard.csv", "study.journal"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_the_files_that_describe_the_run(whole, file, damage):
    check(whole, file, damage, [c for c in COMMANDS if c.startswith(("status", "lead", "search"))])


@pytest.mark.parametrize(
    ("file", "commands"),
    [
        ("leaderboard.csv", [f"leaderboard {RUN}", f"evaluate {RUN} --data log.csv"]),
        ("trials.csv", [f"report {RUN}"]),
    ],
)
def test_a_table_cut_at_the_end_of_a_row_is_not_taken_for_a_whole_one(
    whole, monkeypatch, file, commands
):
    def cut(file):
        file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))

    monkeypatch.setitem(DAMAGE, "row", cut)
    check(whole, file, "row", commands)


def kind_of(file):
    """Files of one kind are read by the same code, so it is enough to damage one of them."""
    folder = file.parts[0]
    if folder == "tensorboard":
        return folder
    if folder in ("charts", "explain"):
        return folder, file.suffix
    return file


@pytest.mark.parametrize("turn", turns(len(DAMAGE)))
def test_every_file_under_every_command(whole, turn, subtests):
    assert None not in whole.values()
    files = [f.relative_to("whole/run") for f in Path("whole/run").rglob("*") if f.is_file()]
    one_of_a_kind = {kind_of(file): file for file in sorted(files)}
    assert len(one_of_a_kind) > 15
    for number, file in enumerate(one_of_a_kind.values()):
        damage = [*DAMAGE][(number + turn) % len(DAMAGE)]
        with subtests.test(file=str(file), damage=damage):
            check(whole, file.as_posix(), damage, COMMANDS)
