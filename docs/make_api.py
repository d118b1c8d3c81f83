"""Write docs/api.md from the docstrings of `ktray.__all__`: `python docs/make_api.py`."""

import inspect
import re
import textwrap
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import ktray

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = """\
# API reference

These are all the public names of the Python package. Import each from `ktray` itself. This page is
generated from the docstrings by `python docs/make_api.py`, so edit those and not the page.
"""
_FIRST_NAMES = ("run_search", "SearchResult", "Predictor", "Session", "KtrayError", "Model")
_SECTION_HEADING = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n", re.MULTILINE)
_LONGEST_SIGNATURE_LINE = 100
# What the page shows is a promise to users. Only ktray itself needs these methods.
_INTERNAL_METHODS = {
    "Batch": {
        "loss",
        "distinct_skill_sets",
        "distinct_skill_answer_pairs",
        "with_random_unknown_ids",
    },
    "DataShape": {"of", "from_dict"},
    "Histories": {"rows_of", "scored_among", "take", "cut"},
    "Packing": {"of"},
}


def build_page() -> str:
    """Return the page's Markdown."""
    others = [name for name in ktray.__all__ if name not in _FIRST_NAMES]
    names = [*_FIRST_NAMES, *others]
    contents = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
    blocks = [_INTRODUCTION.strip(), contents]
    for name in names:
        public = getattr(ktray, name)
        blocks.append(f"## {name}")
        if inspect.isclass(public):
            blocks += _describe_class(name, public)
        else:
            blocks += _describe_function(name, public)
    return "\n\n".join(blocks) + "\n"


def _describe_class(class_name: str, cls: type) -> list[str]:
    """Describe a class, and each of its public methods and properties that has a docstring."""
    blocks = _docstring_blocks(cls)
    for name, member in vars(cls).items():
        is_method = inspect.isfunction(member) or isinstance(member, classmethod)
        is_property = isinstance(member, property | cached_property)
        is_internal = name.startswith("_") or name in _INTERNAL_METHODS.get(class_name, ())
        if is_internal or not (is_method or is_property) or not member.__doc__:
            continue
        blocks.append(f"### {class_name}.{name}")
        if is_property:
            blocks += _docstring_blocks(member)
        else:
            blocks += _describe_function(name, getattr(cls, name))
    return blocks


def _describe_function(name: str, function: Callable[..., Any]) -> list[str]:
    return [f"```python\n{_signature(name, function)}\n```", *_docstring_blocks(function)]


def _signature(name: str, function: Callable[..., Any]) -> str:
    """Spell a call with the parameters' names and defaults. The docstring gives their types."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if parameter.name != "self":
            words.append(str(parameter.replace(annotation=parameter.empty)))
    call = f"{name}({', '.join(words)})"
    return textwrap.fill(call, _LONGEST_SIGNATURE_LINE, subsequent_indent="    ")


def _docstring_blocks(documented: Any) -> list[str]:
    """Turn a docstring with Google-style sections into paragraphs of Markdown."""
    description, *sections = _SECTION_HEADING.split(inspect.getdoc(documented) or "")
    blocks = [description.strip()]
    for heading, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if heading == "Example":
            code = body.removeprefix("```python").removesuffix("```").strip()
            blocks.append(f"```python\n{code}\n```")
        elif heading == "Returns":
            blocks.append(f"**Returns:** {body}")
        else:
            blocks.append(f"**{heading}:**\n\n{_as_list(body)}")
    return blocks


def _as_list(entries: str) -> str:
    """Turn each `name: meaning` entry, whose further lines are indented, into a list item."""
    items = []
    for entry in re.split(r"\n(?=\S)", entries):
        name, _, meaning = " ".join(entry.split()).partition(": ")
        items.append(f"- `{name}`: {meaning}")
    return "\n".join(items)


if __name__ == "__main__":
    PAGE.write_text(build_page(), encoding="utf-8")
