"""The README's first commands, with uv and with make, on machines that are not this one."""

import json
import platform
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml
from packaging.specifiers import SpecifierSet

from tests.tuning.processes import ROOT, environment, run

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
README = (ROOT / "README.md").read_text("utf-8")
PINS = re.findall(r"^[^#\n]+", (ROOT / "constraints.txt").read_text("utf-8"), re.MULTILINE)
CHECK = runpy.run_path(str(ROOT / "scripts" / "check_python.py"))
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
PLATFORMS = [
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
]
CPU_INDEX = "https://download.pytorch.org/whl/cpu"

needs_make = pytest.mark.skipif(
    sys.platform == "win32" or not shutil.which("make"), reason="needs make and a POSIX shell"
)


def test_uv_and_pip_take_the_same_tested_versions():
    assert PYPROJECT["tool"]["uv"]["constraint-dependencies"] == PINS


def test_the_package_make_and_the_readme_name_the_same_pythons():
    allowed = SpecifierSet(PYPROJECT["project"]["requires-python"])
    assert list(allowed.filter(f"3.{minor}" for minor in range(30))) == PYTHONS
    assert "{}.{}".format(*CHECK["OLDEST_PYTHON"]) == PYTHONS[0]
    assert "{}.{}".format(*CHECK["NEWEST_PYTHON"]) == PYTHONS[-1]
    script = (ROOT / "scripts" / "make-venv").read_text("utf-8")
    assert sorted(re.findall(r"python(3\.\d+)", script)) == PYTHONS
    for text in (script, README):
        assert f"Python {PYTHONS[0]} to {PYTHONS[-1]}" in text


def test_the_workflow_runs_the_readmes_two_commands_on_the_three_systems():
    workflow = yaml.safe_load((ROOT / ".github/workflows/first-install.yml").read_text("utf-8"))
    (job,) = workflow["jobs"].values()
    matrix = job["strategy"]["matrix"]
    assert {name.partition("-")[0] for name in matrix["os"]} == {"ubuntu", "macos", "windows"}
    assert matrix["python"] == [PYTHONS[0], PYTHONS[-1]]
    first_block = re.search(r"```sh\n(.*?)```", README, re.DOTALL)[1]
    commands = [line.partition("#")[0].strip() for line in first_block.splitlines()]
    assert [step.get("run") for step in job["steps"][-2:]] == commands


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"version": (3, 10)}, "Python 3.10"),
        ({"version": (3, 15)}, "Python 3.15"),
        ({"system": "Darwin", "machine": "x86_64", "macos": "15.1"}, "x86_64"),
        ({"system": "Darwin", "machine": "arm64", "macos": "13.6.1"}, "macOS 13.6.1"),
        ({"libc": ("glibc", "2.17")}, "glibc"),
        ({"libc": ("", "")}, "glibc"),
        ({"free_threaded": True}, "free-threaded"),
        ({"has_venv": False}, "python3-venv"),
    ],
)
def test_a_python_without_wheels_is_refused_with_the_cause(machine, cause):
    with pytest.raises(SystemExit, match=cause):
        check_python_on(**machine)


def test_macos_on_apple_silicon_is_accepted():
    assert check_python_on(system="Darwin", machine="arm64", macos="14.0", libc=("", "")) is None


def check_python_on(
    version=(3, 12),
    system="Linux",
    machine="x86_64",
    macos="",
    libc=("glibc", "2.28"),
    free_threaded=False,
    has_venv=True,
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "version_info", version)
        patch.setattr(platform, "system", lambda: system)
        patch.setattr(platform, "machine", lambda: machine)
        patch.setattr(platform, "mac_ver", lambda: (macos,))
        patch.setattr(platform, "libc_ver", lambda: libc)
        patch.setattr(sysconfig, "get_config_var", {"Py_GIL_DISABLED": free_threaded}.get)
        patch.setattr("importlib.util.find_spec", lambda _: has_venv or None)
        return CHECK["check_python"]()


# uv, with the real package index


def uv(*arguments, cwd):
    """Run uv for macOS 14 where it is told a Mac. Return the ended process."""
    # The tests' settings for Ray keep names from resolving.
    env = environment(RES_OPTIONS=None, UV_FIND_LINKS=None, MACOSX_DEPLOYMENT_TARGET="14.0")
    command = [sys.executable, "-m", "uv", *map(str, arguments)]
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)


def copy_project(folder):
    for name in ("pyproject.toml", "README.md", "constraints.txt", "Makefile"):
        shutil.copy(ROOT / name, folder)
    return folder


def plan_install(project, target, *options):
    """Ask uv what `uv run` would install on the platform `target`."""
    where = ["--python", sys.executable, "--python-platform", target]
    return uv("sync", "--dry-run", *where, *options, cwd=project)


@pytest.fixture(scope="module")
def locked_project(tmp_path_factory):
    project = copy_project(tmp_path_factory.mktemp("locked"))
    locked = uv("lock", "--python", sys.executable, cwd=project)
    assert locked.returncode == 0, locked.stderr
    return project


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("target", PLATFORMS)
def test_every_extra_has_wheels_of_the_tested_versions(target, python, locked_project):
    resolved = uv(
        *("pip", "compile", "pyproject.toml", "--all-extras", "--only-binary", ":all:"),
        *("--python", sys.executable, "--python-version", python, "--python-platform", target),
        cwd=locked_project,
    )
    assert resolved.returncode == 0, resolved.stderr
    packages = resolved.stdout.replace("ruamel-yaml", "ruamel.yaml").split()
    assert set(PINS) <= set(packages)
    assert ("triton==" in resolved.stdout) == ("linux" in target)


@pytest.mark.slow
@pytest.mark.parametrize("target", PLATFORMS)
def test_uv_run_installs_the_tested_pytorch_on_a_supported_platform(target, locked_project):
    plan = plan_install(locked_project, target, "--all-extras")
    assert plan.returncode == 0, plan.stderr
    assert re.search(r"\btorch==\S+", plan.stderr)[0] in PINS


@pytest.mark.slow
@pytest.mark.parametrize("target", ["x86_64-apple-darwin", "aarch64-pc-windows-msvc"])
def test_uv_run_stops_before_any_download_on_a_platform_without_wheels(target, locked_project):
    plan = plan_install(locked_project, target)
    assert plan.returncode != 0
    assert "only has wheels for" in plan.stderr


@pytest.mark.slow
def test_a_page_of_cpu_builds_keeps_cuda_out_of_uv_run(tmp_path):
    assert f"uv run --find-links {CPU_INDEX}/torch/ ktray search" in README
    (pin,) = [pin for pin in PINS if pin.startswith("torch==")]
    version = pin.removeprefix("torch==") + "+cpu"
    page = tmp_path / "page"
    page.mkdir()
    for python in PYTHONS:
        tag = "cp" + python.replace(".", "")
        name = f"torch-{version}-{tag}-{tag}-manylinux_2_28_x86_64.whl"
        with zipfile.ZipFile(page / name, "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
            wheel.writestr(f"torch-{version}.dist-info/METADATA", metadata)

    plan = plan_install(copy_project(tmp_path), PLATFORMS[0], "--find-links", page)
    assert f"torch=={version}" in plan.stderr
    assert "nvidia" not in plan.stderr


@pytest.mark.slow
def test_no_lock_file_can_be_committed():
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    # A file that is tracked does not count as ignored.
    assert run(["git", "check-ignore", "uv.lock"], cwd=ROOT).strip() == "uv.lock"


# make, with a stand-in for pip

STAND_IN_PIP = """
import json, os, pathlib, sys

arguments = sys.argv[1:]
if arguments == ["config", "list"]:
    print(os.environ.get("CONFIGURED", ""))
if arguments[0] == "install":
    with open("installs.jsonl", "a") as log:
        print(json.dumps(arguments), file=log)
    if arguments[-1] == os.environ.get("FAILS"):
        sys.exit("the download failed")
    command = pathlib.Path(".venv/bin/ktray")
    command.write_text("#!/bin/sh\\necho the demo ran")
    command.chmod(0o755)
"""

# It has a version of its own, and runs only a script.
STAND_IN_PYTHON = """#!{python}
import runpy, sys

sys.version_info = {version}
runpy.run_path(sys.argv[1], run_name="__main__")
"""


class Clone:
    """A clone on a machine whose `python3` is 3.10, and whose pip downloads nothing."""

    def __init__(self, folder):
        self.folder = copy_project(folder)
        self.venv = folder / ".venv"
        self.path = folder / "path"
        self.path.mkdir()
        shutil.copytree(ROOT / "scripts", folder / "scripts")
        for tool in ("make", "sh", "cat", "cksum", "grep", "head", "rm", "touch", "uname"):
            (self.path / tool).symlink_to(shutil.which(tool))
        (folder / "modules").mkdir()
        (folder / "modules" / "pip.py").write_text(STAND_IN_PIP)
        old_python = self.path / "python3"
        old_python.write_text(STAND_IN_PYTHON.format(python=sys.executable, version=(3, 10)))
        old_python.chmod(0o755)

    def add_supported_python(self):
        (self.path / "python3.12").symlink_to(Path(sys.executable).resolve())

    def add_venv(self):
        run([sys.executable, "-m", "venv", "--without-pip", self.venv])

    def make_demo(self, **variables):
        env = {"PATH": str(self.path), "PYTHONPATH": str(self.folder / "modules")} | variables
        return subprocess.run(
            ["make", "demo"], cwd=self.folder, env=env, capture_output=True, text=True
        )

    def take_installs(self):
        """Return the arguments of each `pip install` since the last call."""
        log = self.folder / "installs.jsonl"
        log.touch()
        lines = log.read_text().splitlines()
        log.unlink()
        return [json.loads(line) for line in lines]


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


@pytest.mark.slow
@needs_make
def test_make_refuses_an_old_python_before_it_makes_anything(clone):
    ended = clone.make_demo()
    assert ended.returncode != 0
    assert "python3 is Python 3.10" in ended.stderr
    assert "uv run" in ended.stderr
    assert not clone.venv.exists()


@pytest.mark.slow
@needs_make
def test_make_replaces_the_venv_of_an_old_python_and_one_whose_install_broke(clone):
    (clone.venv / "bin").mkdir(parents=True)
    (clone.venv / "pyvenv.cfg").touch()
    (clone.venv / "bin" / "python").symlink_to(clone.path / "python3")
    clone.add_supported_python()
    assert "the download failed" in clone.make_demo(FAILS=".").stderr

    half_written = clone.venv / "half-written"
    half_written.touch()
    assert "the demo ran" in clone.make_demo().stdout
    assert not half_written.exists()


@pytest.mark.slow
@needs_make
@pytest.mark.parametrize("is_link", [False, True])
def test_make_deletes_no_folder_of_the_users(is_link, clone):
    if is_link:
        elsewhere = clone.folder / "elsewhere"
        elsewhere.mkdir()
        (elsewhere / "pyvenv.cfg").touch()
        clone.venv.symlink_to(elsewhere)
    else:
        clone.venv.mkdir()
    (clone.venv / "notes.txt").touch()
    clone.add_supported_python()
    assert "Move it away" in clone.make_demo().stderr
    assert (clone.venv / "notes.txt").exists()


@pytest.mark.slow
@needs_make
def test_make_installs_again_only_when_the_versions_change(clone):
    clone.add_venv()
    clone.make_demo()
    assert clone.take_installs()[-1][-4:] == ["--constraint", "constraints.txt", "--editable", "."]
    assert "the demo ran" in clone.make_demo().stdout
    assert clone.take_installs() == []
    (clone.folder / "constraints.txt").write_text("torch==2.15.0\n")
    clone.make_demo()
    assert clone.take_installs()


@pytest.mark.slow
@needs_make
@pytest.mark.skipif(
    sys.platform != "linux" or Path("/dev/nvidiactl").exists(), reason="needs Linux without a GPU"
)
@pytest.mark.parametrize(
    ("has_driver", "variables", "asks_for_cpu_build"),
    [
        (False, {}, True),
        (False, {"FAILS": "torch"}, True),
        (True, {}, False),
        (False, {"CONFIGURED": "global.index-url='https://mirror.example/simple'"}, False),
    ],
)
def test_make_leaves_cuda_out_where_there_is_no_driver(
    has_driver, variables, asks_for_cpu_build, clone
):
    clone.add_venv()
    if has_driver:
        (clone.path / "nvidia-smi").touch(0o755)
    assert "the demo ran" in clone.make_demo(**variables).stdout
    assert (CPU_INDEX in clone.take_installs()[0]) == asks_for_cpu_build


@pytest.mark.slow
@needs_make
def test_make_on_windows_names_the_command_to_run_instead(clone):
    ended = clone.make_demo(OS="Windows_NT")
    assert ended.returncode != 0
    assert "uv run ktray search" in ended.stderr
