"""An old data library, which would give wrong results and no error, is refused."""

import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

import ktray
from ktray.cli.app import main
from ktray.versions import OLDEST_VERSIONS, check_library_versions


@pytest.fixture(autouse=True)
def not_yet_checked():
    check_library_versions.cache_clear()


@pytest.mark.parametrize(("library", "version"), [("pandas", "2.2.3"), ("pyarrow", "9.0.0")])
@pytest.mark.parametrize("name", ["run_search", "Predictor"])
def test_a_notebook_that_holds_an_old_library_is_told_to_restart(
    library, version, name, monkeypatch
):
    monkeypatch.setattr(import_module(library), "__version__", version)
    with pytest.raises(ktray.KtrayError, match=f"{library}.*{version}.*restart"):
        getattr(ktray, name)


def test_a_command_refuses_an_old_library_that_is_installed(tmp_path, monkeypatch, capsys):
    (tmp_path / "pandas-2.2.3.dist-info").mkdir()
    (tmp_path / "pandas-2.2.3.dist-info/METADATA").write_bytes(b"Name: pandas\nVersion: 2.2.3\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "pandas", None)  # not loaded
    with pytest.raises(SystemExit) as ended:
        main(["data", "inspect", "demo"])
    assert ended.value.code == 1
    assert 'pip install "pandas>=' in capsys.readouterr().err


def test_the_oldest_versions_are_those_that_the_package_requires():
    pyproject = Path(__file__).parents[1] / "pyproject.toml"
    required = tomllib.loads(pyproject.read_text(encoding="utf-8"))["project"]["dependencies"]
    assert {f"{library}>={oldest}" for library, oldest in OLDEST_VERSIONS.items()} <= set(required)
