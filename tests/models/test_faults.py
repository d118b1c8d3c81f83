"""An error in a model's code is described with the file and line where it happened."""

import importlib
import sys

import pytest

from ktray.models.faults import describe_fault

FILES = {
    "wrapped_library/__init__.py": "",
    "wrapped_library/nets/__init__.py": "",
    "wrapped_library/nets/net.py": "import json\n\ndef run():\n    return json.loads('')\n",
    "wrapping_model.py": (
        "from wrapped_library.nets import net\n"
        "def forward():\n"
        "    return step()\n"
        "def step():\n"
        "    return net.run()\n"
        "def look_up():\n"
        "    return {}['dim']\n"
    ),
}


@pytest.fixture
def modules(tmp_path, monkeypatch):
    for name, source in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("wrapping_model")
    for name in [name for name in sys.modules if name.startswith(("wrapping_", "wrapped_"))]:
        del sys.modules[name]


def describe_call(function):
    """Describe the function's error as ktray sees it, without this test's own frame."""
    with pytest.raises((KeyError, ValueError)) as raised:
        function()
    return describe_fault(raised.value.with_traceback(raised.tb.tb_next))


def test_an_error_in_the_users_file_names_that_line_once(modules):
    assert describe_call(modules.look_up) == "wrapping_model.py, line 7: KeyError: 'dim'"


def test_an_error_in_a_wrapped_class_names_its_line_and_the_users(modules):
    assert describe_call(modules.forward).startswith(
        "wrapped_library/nets/net.py, line 4, called from wrapping_model.py, line 5: JSONDecode"
    )


def test_an_error_in_a_library_that_ktray_calls_itself_names_the_librarys_line(modules):
    described = describe_call(modules.net.run)
    assert described.startswith("wrapped_library/nets/net.py, line 4: JSONDecodeError")
