"""The CPU kernels on another processor, and wherever their cache can or cannot go."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ktray
from ktray.kernels.cpu.numba_internals import FEATURES

RUN_A_KERNEL = """
import torch
from ktray.kernels.cpu import elementwise
assert elementwise.relu_dropout(torch.tensor([-1.0, 2.0]), 0.0).tolist() == [0, 2]
print(elementwise.__file__, elementwise._clamp_and_drop._machine_code.cache_hits)
"""


@pytest.fixture
def installed(tmp_path):
    """A copy of the package. A file stands where its cache would go, which stops even root."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(ktray.__file__).parent, tmp_path / "ktray", ignore=ignored)
    (tmp_path / "ktray/kernels/cpu/__pycache__").touch()
    return tmp_path


def cache_hits(installed, home):
    """Run a kernel in a fresh process, and return 1 if it came from the cache, or else 0."""
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    command = [sys.executable, "-c", RUN_A_KERNEL]
    printed = subprocess.check_output(command, cwd=installed, env=environment, text=True)
    source, hits = printed.rsplit(maxsplit=1)
    assert Path(source).is_relative_to(installed)
    return int(hits)


@pytest.mark.slow
def test_kernels_run_when_nothing_can_be_written(installed):
    assert cache_hits(installed, os.devnull) == 0


@pytest.mark.slow
def test_a_read_only_install_caches_in_the_home_until_a_file_that_it_uses_changes(installed):
    home = installed / "home"
    assert [cache_hits(installed, home) for _ in range(2)] == [0, 1]
    with (installed / "ktray/kernels/cpu/masks.py").open("a") as source:
        source.write("# changed\n")
    assert cache_hits(installed, home) == 0
    for file in home.rglob("*.nb[ci]"):
        file.write_bytes(b"damaged")
    assert cache_hits(installed, home) == 0


@pytest.mark.slow
@pytest.mark.skipif("+avx512f" not in FEATURES, reason="test_cpu.py already ran without AVX-512")
def test_every_kernel_is_right_with_avx2_alone(tmp_path):
    environment = os.environ | {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    tests = str(Path(__file__).with_name("test_cpu.py"))
    subprocess.run([sys.executable, "-m", "pytest", "-q", tests], env=environment, check=True)
