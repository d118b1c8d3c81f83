"""Fail, saying why, if Ray and PyTorch have no wheels for the Python that runs this file.

Old Pythons run it too, so it keeps to the syntax of 3.6.
"""

import importlib.util
import platform
import sys
import sysconfig

OLDEST_PYTHON = (3, 11)
NEWEST_PYTHON = (3, 14)
OLDEST_MACOS = (14,)
OLDEST_GLIBC = (2, 28)
PLATFORMS = ["Linux on x86_64", "Linux on aarch64", "Darwin on arm64"]


def parse_version(text: str) -> tuple:
    """Turn "2.28" into (2, 28), and "" into ()."""
    return tuple(int(part) for part in text.split(".") if part.isdigit())


def check_python() -> None:
    """Exit with the first reason why ktray cannot be installed with this Python."""
    system = platform.system()
    built_for = f"{system} on {platform.machine()}"
    if built_for not in PLATFORMS:
        sys.exit(f"is built for {built_for}, for which Ray or PyTorch has no wheels")

    macos = platform.mac_ver()[0]
    if system == "Darwin" and parse_version(macos) < OLDEST_MACOS:
        sys.exit(f"runs on macOS {macos}, and PyTorch needs 14 or later")

    version = sys.version_info[:2]
    if not OLDEST_PYTHON <= version <= NEWEST_PYTHON:
        sys.exit(f"is Python {version[0]}.{version[1]}")

    library, library_version = platform.libc_ver()
    has_recent_glibc = library == "glibc" and parse_version(library_version) >= OLDEST_GLIBC
    if system == "Linux" and not has_recent_glibc:
        sys.exit("runs on a Linux without glibc 2.28 or later, which PyTorch needs")

    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("is a free-threaded Python, for which Ray has no wheels")

    if importlib.util.find_spec("ensurepip") is None:
        sys.exit("cannot make a virtual environment: on Debian or Ubuntu, install python3-venv")


if __name__ == "__main__":
    check_python()
