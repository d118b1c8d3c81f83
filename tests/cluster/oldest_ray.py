"""The oldest Ray that ktray allows, which a child process gets in place of the installed one."""

import os
import re
from pathlib import Path

import pytest

from tests.tuning.processes import ROOT

_PROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
OLDEST_RAY = re.search(r'"ray\[[\w,]+\]>=(\d+\.\d+),', _PROJECT)[1] + ".0"


def path_with_oldest_ray():
    """Return a PYTHONPATH with that Ray, or skip the test if it has not been installed."""
    folder = os.environ.get("OLDEST_RAY")
    if not folder:
        pytest.skip(f"set OLDEST_RAY: pip install --no-deps --target $OLDEST_RAY ray=={OLDEST_RAY}")
    assert Path(folder, f"ray-{OLDEST_RAY}.dist-info").is_dir()
    return os.pathsep.join([str(Path(folder).absolute()), str(ROOT)])
