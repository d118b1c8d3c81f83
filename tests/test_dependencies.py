"""What is imported is declared, and what is private in another library is used in one place."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

import ktray

PACKAGE = Path(ktray.__file__).parent
PROJECT = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["project"]
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
}


def declared(requirements):
    return {canonicalize_name(re.match(r"[\w.-]+", text)[0]) for text in requirements}


def imported():
    nodes = [node for source in SOURCES.values() for node in ast.walk(ast.parse(source))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {name.partition(".")[0] for name in names}


def test_the_libraries_that_are_imported_are_those_that_are_declared():
    distributions = packages_distributions()
    libraries = imported() - sys.stdlib_module_names - {"ktray"}
    used = {canonicalize_name(distributions.get(name, [name])[0]) for name in libraries}
    required = declared(PROJECT["dependencies"])
    optional = set()
    for extra, requirements in PROJECT["optional-dependencies"].items():
        if extra != "dev":
            optional |= declared(requirements)
    assert used <= required | optional
    assert required - used <= {"openpyxl"}  # pandas reads workbooks with it
    assert "unittest" not in imported()


@pytest.mark.parametrize(
    ("pattern", "place"),
    [
        (r"\bray(\.\w+)*\._[a-z]|from ray\S* import _|__internal_head__", "tuning/ray/private.py"),
        (r"(from|import) tensorboard", "runs/tensorboard.py"),
    ],
)
def test_private_names_are_used_in_one_module(pattern, place):
    assert [name for name, source in SOURCES.items() if re.search(pattern, source)] == [place]


@pytest.mark.parametrize("library", ["ray", "numba", "llvmlite", "torch", "tensorboard"])
def test_a_library_whose_private_names_are_used_has_an_upper_bound(library):
    assert "<" in next(text for text in PROJECT["dependencies"] if text.startswith(library))


def test_rays_private_names_still_do_what_they_did():
    from ray._private import ray_constants, services

    from ktray.tuning.ray.private import reading_environment_anew

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
        patch.setattr(services, "node_ip_address_from_perspective", lambda _: "looked outside")
        with reading_environment_anew():
            assert services.get_node_ip_address() == "127.0.0.1"
        assert ray_constants.ENABLE_RAY_CLUSTER
