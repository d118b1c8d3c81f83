"""Find a missing OpenMP library early, and keep two copies of it from crashing a process on macOS.

LightGBM, which grows the boosted trees, runs its threads on the system's OpenMP library. PyTorch
brings a copy of its own. On macOS both are loaded, and the later one is bound to some functions of
the earlier one, so it crashes as soon as it starts a thread. Therefore ktray loads PyTorch first,
and LightGBM gets one thread there.
"""

import ctypes
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ktray.errors import InstallationError
from ktray.models.registry import find_model
from ktray.models.trees import Trees

_REMEDY_BY_SYSTEM = {
    "darwin": "Install it with `brew install libomp` (Homebrew is at https://brew.sh)",
    "win32": (
        "Install the Microsoft Visual C++ Redistributable, which has vcomp140.dll, with "
        "`winget install Microsoft.VCRedist.2015+.x64`"
    ),
    "linux": "Install it with `apt-get install libgomp1` or `dnf install libgomp`",
}
_LIBRARY_NAMES = {"lib_lightgbm.so", "lib_lightgbm.dylib", "lib_lightgbm.dll"}


def prepare_openmp(models: Iterable[str]) -> None:
    """Make sure that this process can train `models`, each a model's name or `module:Class`.

    Raise `InstallationError` if one is boosted trees, and the OpenMP library is missing.
    """
    if sys.platform == "darwin" and _was_lightgbm_imported_before_torch():
        torch.set_num_threads(1)  # The calling program has made PyTorch's copy the later one.

    needs_lightgbm = any(issubclass(find_model(model), Trees) for model in models)
    if needs_lightgbm:
        # The compiled library loads in milliseconds, whereas `import lightgbm` takes a second.
        with loading_lightgbm():
            for library in _lightgbm_libraries():
                ctypes.CDLL(str(library))


@contextmanager
def loading_lightgbm() -> Iterator[None]:
    """Let the `with` block load LightGBM beside PyTorch, and say what to install if it cannot."""
    if sys.platform == "darwin":
        # Otherwise the later copy of OpenMP aborts the process when it notices the earlier one.
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    try:
        yield
    except OSError as error:
        remedy = _REMEDY_BY_SYSTEM.get(sys.platform, _REMEDY_BY_SYSTEM["linux"])
        first_line = str(error).partition("\n")[0]
        raise InstallationError(
            f"The trees model needs LightGBM, which cannot load without an OpenMP library. "
            f"{remedy}, or choose other models with --model. The system says: {first_line}"
        ) from error


def lightgbm_threads() -> int:
    """Return how many threads LightGBM may use: as many as PyTorch, but only one on macOS."""
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


def _lightgbm_libraries() -> list[Path]:
    """Return the compiled library in LightGBM's package, without importing the package.

    The list is empty for a build that keeps it elsewhere, as conda's does, which brings OpenMP.
    """
    package = importlib.util.find_spec("lightgbm")
    if package is None or package.origin is None:
        raise InstallationError("The trees model needs LightGBM: pip install lightgbm")
    files = Path(package.origin).parent.glob("*/lib_lightgbm.*")
    return [file for file in files if file.name in _LIBRARY_NAMES]


def _was_lightgbm_imported_before_torch() -> bool:
    modules = list(sys.modules)  # in the order of their import
    return "lightgbm" in modules[: modules.index("torch")]
