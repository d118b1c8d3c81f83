"""The package as it is installed, away from this checkout, on every step of docs/ship.md."""

import os
import re
import sys
import sysconfig
import tomllib

import pytest

from tests.tuning.processes import ROOT, environment, run

GUIDE = (ROOT / "docs" / "ship.md").read_text("utf-8")
COMMANDS = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PIP = [sys.executable, "-m", "pip"]
INSTALLERS = {
    "pip": [*PIP, "install", "--no-compile"],
    "uv": [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable],
}
SMALLEST_SEARCH = ["--model", "bkt", "--trials", "1", "--launcher", "local"]
OFFLINE = ["--no-build-isolation", "--no-index"]


def wheel(folder):
    run([*PIP, "wheel", "--no-deps", *OFFLINE, "--wheel-dir", folder, ROOT])
    return next(folder.glob("ktray-*.whl")).as_uri()


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return ROOT.as_uri().replace("file://", "git+file://localhost")  # Older pips need a host.


def install(source, tmp_path):
    """Install ktray with every extra in a venv. Return the options that run a command there."""
    venv = tmp_path / "venv"
    python = venv / "bin" / "python"
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    # It borrows the dependencies, which pip checks, so that PyTorch is not installed twice more.
    (site_packages,) = venv.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    env = environment(PYTHONPATH=None, PATH=f"{python.parent}:{os.defpath}")
    options = {"env": env, "cwd": tmp_path}
    extras = ",".join(PROJECT["optional-dependencies"])
    wanted = f"ktray[{extras}] @ {source(tmp_path)}"
    run([python, "-m", "pip", "install", *OFFLINE, wanted], **options)
    where = run([python, "-c", "import ktray; print(ktray.__file__)"], **options)
    assert where.startswith(str(venv))
    return options


def install_and_search(installer, source, tmp_path, flags):
    """Install ktray alone in `tmp_path / "site"`, and return what a search from there prints."""
    site = tmp_path / "site"
    wanted = f"ktray @ {source(tmp_path)}"
    run([*INSTALLERS[installer], "--no-deps", *OFFLINE, "--target", site, wanted], cwd=tmp_path)
    command = [site / "bin" / "ktray", "search", *flags]
    return run(command, environment(PYTHONPATH=site), cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("installer", INSTALLERS)
def test_a_git_url_installs_the_committed_package_and_its_spaces(installer, tmp_path):
    assert "Ship " in install_and_search(installer, git_url, tmp_path, SMALLEST_SEARCH)
    listed = run(
        ["git", "ls-tree", "-r", "--name-only", "HEAD", "ktray", "search_spaces"], cwd=ROOT
    )
    for name in listed.split():
        assert (tmp_path / "site" / "ktray" / name.removeprefix("ktray/")).exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", [wheel, git_url])
@pytest.mark.parametrize("installer", INSTALLERS)
def test_an_install_runs_the_demo(installer, source, tmp_path):
    assert "Ship " in install_and_search(installer, source, tmp_path, flags=[])


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(wheel, marks=pytest.mark.slow),
        pytest.param(git_url, marks=pytest.mark.exhaustive),
    ],
)
def test_an_install_with_every_extra_runs_the_first_guide(source, tmp_path):
    options = install(source, tmp_path)
    assert "Warning: The report" not in run(["sh", "-ec", "".join(COMMANDS)], **options)
    for file in ("results/first/report.html", "next.csv", "onnx/update.onnx"):
        assert (tmp_path / file).exists()
    assert list((tmp_path / "results/first/explain").glob("*-skills.png"))
    program = re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1]
    before, after = re.findall(r"0\.\d+", run(["python", "-c", program], **options))
    assert float(after) > float(before)
