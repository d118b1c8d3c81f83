"""Which edits of a user's model a run notices."""

import importlib
import linecache
import sys
from types import ModuleType

import pytest

from ktray.models.digest.format_2 import format_2_digest
from ktray.models.digest.source import matches_digest, source_digest
from ktray.models.registry import find_model, reference_of

MODEL = """\
import dataclasses
import torch
import ktray
from torch import nn, relu as activation

KIND = "plain"
SIZES = {"hidden": [8, 4]}
SIZES["last"] = 2
SIZES.update(first=3)
LAYERS = {}
MASKS = {}
NOISE = torch.rand(3)
settings = {"trials": 5}

def register(layer):
    LAYERS[layer.__name__] = layer
    return layer

@register
def wide(x):
    return x * 11

def helper(x, power=2):
    return x**power

@dataclasses.dataclass
class Settings:
    dim: int = 16

class Base(ktray.Model):
    offset = 0.5

class Edited(Base):
    name = "edited"
    Settings = Settings
    mode = "sum"

    def __init__(self, settings, shape):
        super().__init__(settings, shape)
        self.layer = nn.Linear(settings.dim, SIZES["last"])

    def forward(self, skills, correct, items):
        mask = MASKS.setdefault(KIND, NOISE)
        return activation(helper(LAYERS["wide"](mask))) + 7

class Other(Edited):
    name = "other"
"""
WITH_SIBLINGS = f"""\
import edited_parts.layers
from edited_parts import constants
from edited_parts.starred import *
{MODEL.replace("+ 7", "+ 7 + siblings()")}
def siblings():
    from edited_parts.late import late
    return edited_parts.layers.scale() + getattr(constants, "BIAS") + STAR + late()
"""
FILES = {
    "edited.py": WITH_SIBLINGS,
    "edited_parts/__init__.py": "",
    "edited_parts/layers.py": "from .deep import GAIN\ndef scale(): return GAIN\ndef idle(): 1 / 2",
    "edited_parts/deep.py": "GAIN = 'high'",
    "edited_parts/constants.py": "BIAS = 0.25",
    "edited_parts/starred.py": "STAR = 31",
    "edited_parts/late.py": "def late(): return 41",
}
EDITS = [
    ('"plain"', '"gated"'),
    ("[8, 4]", "[4, 8]"),
    ('"last"] = 2', '"last"] = 1'),
    ("first=3", "first=4"),
    ("x * 11", "x * 12"),
    ("power=2", "power=3"),
    ("x**power", "x * power"),
    ("int = 16", "int = 32"),
    ("offset = 0.5", "offset = 0.6"),
    ('"sum"', '"mean"'),
    ("relu as", "tanh as"),
    ("+ 7", "- 7"),
]
SIBLING_EDITS = [
    ("'high'", "'low'"),
    ("0.25", "0.75"),
    ("= 31", "= 32"),
    ("return 41", "return 42"),
]
REMARKS = [
    ("class Edited(Base):\n", 'class Edited(Base):\n    """A model."""\n'),
    ("power=2):\n", 'power=2):\n    """Raise it."""\n'),
    ("class Settings:\n", 'class Settings:\n    """Its settings."""\n'),
    ('KIND = "plain"', "# Why.\nKIND = ( 'plain' )"),
    ("import nn,", "import Tensor, nn,"),
    ('"trials": 5', '"trials": 9'),
    ('name = "other"', 'name = "another"'),
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write the files with one text replaced, and import them afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited_parts").mkdir()

    def forget():
        for name in [name for name in sys.modules if name.startswith("edited")]:
            del sys.modules[name]
        linecache.clearcache()
        importlib.invalidate_caches()

    def load(old="", new=""):
        assert any(old in code for code in FILES.values())
        for name, code in FILES.items():
            (tmp_path / name).write_text(code.replace(old, new))
        forget()
        return "edited:Edited"

    yield load
    forget()


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    """Run the model as a notebook does: the cell has a source, and its module has no file."""
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))

    def run_cell(old="", new=""):
        cell = tmp_path / f"cell-{len(list(tmp_path.iterdir()))}.py"
        cell.write_text(MODEL.replace(old, new))
        namespace = vars(sys.modules["__main__"])
        exec(compile(cell.read_text(encoding="utf-8"), cell, "exec"), namespace)
        return reference_of(namespace["Edited"])

    return run_cell


@pytest.mark.parametrize("edit", [*EDITS, *SIBLING_EDITS])
def test_an_edit_is_noticed(load, edit):
    digest = source_digest(load())
    assert not matches_digest(load(*edit), digest)


@pytest.mark.parametrize("remark", [*REMARKS, ("1 / 2", "1 / 3")])
def test_a_remark_or_a_change_to_other_code_is_no_edit(load, remark):
    digest = source_digest(load())
    assert matches_digest(load(*remark), digest)


def test_a_cache_that_has_filled_up_is_no_edit(load):
    digest = source_digest(load())
    sys.modules["edited"].MASKS["plain"] = 1
    assert matches_digest("edited:Edited", digest)


@pytest.mark.parametrize("change", [*EDITS, *REMARKS])
def test_a_notebooks_model_is_judged_alike(run_cell, change):
    digest = source_digest(run_cell())
    assert matches_digest(run_cell(*change), digest) == (change in REMARKS)


def test_a_digest_of_format_2_allows_a_new_docstring_and_no_edit(load):
    digest = format_2_digest(find_model(load()))
    assert matches_digest(load(*REMARKS[1]), digest)
    assert not matches_digest(load("+ 7", "- 7"), digest)
