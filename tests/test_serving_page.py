"""Every example of docs/serving.md, in order."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.served_models import ktray, log_of, write_log
from tests.small_runs import make_run, small_simulation

PAGE = (Path(__file__).parents[1] / "docs" / "serving.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.slow
def test_the_examples_run(tmp_path, monkeypatch, capsys, recwarn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KTRAY_RESULTS", raising=False)
    log = log_of(small_simulation(students=400, shift_at="2025-02-15").interactions)
    write_log(log[log["time"] < "2025-04-17"], "earlier.csv")
    write_log(log[log["time"] < "2025-05-01"], "today.csv")
    earlier = log[log["time"] < "2025-02-15"]
    make_run("results/live", earlier, ["dkvmn", "irt"], trials=1, max_epochs=12)
    make_run("results/algebra", "earlier.csv", ["logistic", "dkt"], trials=1, max_epochs=1)

    for line in "".join(blocks("sh")).splitlines():
        ktray(*shlex.split(line)[1:])
    out, err = capsys.readouterr()
    assert "results/may passes --require not-worse" in out and "trained on" not in err

    *in_a_program, with_torch_alone = blocks("python")
    exec("".join(in_a_program), {})
    assert not [warning for warning in recwarn if "unknown" in str(warning.message)]
    without_ktray = "import sys; sys.modules['ktray'] = None\n"
    subprocess.run([sys.executable, "-c", without_ktray + with_torch_alone], check=True)
