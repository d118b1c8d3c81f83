"""The Triton path is taken only on a machine that can run it."""

import importlib.util
import shutil

import pytest
import torch

from ktray.kernels import choose_path

A100 = (8, 0)
T4 = (7, 5)


@pytest.mark.parametrize(
    ("capability", "installed", "cc", "path"),
    [
        (A100, {"triton", "gcc"}, "", "cuda"),
        ((12, 0), {"triton", "clang"}, "", "cuda"),
        (A100, {"triton"}, "/opt/bin/cc", "cuda"),
        (T4, {"triton", "gcc"}, "", "reference"),
        (A100, {"gcc"}, "", "reference"),
        (A100, {"triton"}, "", "reference"),
    ],
)
def test_triton_needs_a_recent_card_and_a_compiler(capability, installed, cc, path, monkeypatch):
    def find(name):
        return name if name in installed else None

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(importlib.util, "find_spec", find)
    monkeypatch.setattr(shutil, "which", find)
    monkeypatch.setenv("CC", cc)
    assert choose_path(torch.device("cuda", 0)) == path
    assert choose_path(torch.device("cuda", 0), "reference") == "reference"
