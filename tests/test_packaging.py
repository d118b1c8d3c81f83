"""The package as it is installed, away from this checkout."""

import sys

import pytest

from tests.tuning.processes import ROOT, environment, run

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def wheel(folder):
    run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT])
    return next(folder.glob("ktray-*.whl"))


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_a_search_from_another_folder(source, small_log, tmp_path):
    site = tmp_path / "site"
    run([*PIP, "install", *OFFLINE, "--target", site, source(tmp_path)])
    options = {"env": environment(PYTHONPATH=site), "cwd": tmp_path}
    where = run([sys.executable, "-c", "import ktray; print(ktray.__file__)"], **options)
    assert where.startswith(str(site))

    flags = ["--model", "dkvmn", "--trials", 1, "--max-epochs", 2, "--name", "run"]
    output = run([site / "bin" / "ktray", "search", "--data", small_log, *flags], **options)
    assert "could not be written" not in output
    for file in ("models/dkvmn.pt", "report.html"):
        assert (tmp_path / "results" / "run" / file).exists()
