"""This is the older way to hash a user's model code, which is kept to check older runs.

Format 2 is the second released layout of stored runs. Such runs hold this digest, so the value
that it gives for a model must never change. New runs store the digest of `source.py`.
"""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Callable
from types import FunctionType
from typing import Any


def format_2_digest(model: type, to_text: Callable[[ast.AST], str] = ast.unparse) -> str:
    """Hash a model's methods, and the user's functions, classes and numbers that they name.

    `to_text` turns a function's syntax tree into the text that is hashed.
    """
    package = model.__module__.partition(".")[0]
    texts: set[str] = set()
    definitions: list[Any] = [model]  # The loop appends what each definition refers to.
    for definition in definitions:
        if inspect.isfunction(definition):
            function_texts, referred_to = _read_function(definition, to_text)
            texts |= function_texts
        else:
            referred_to = _members_and_bases(definition)
        for value in referred_to:
            is_listed = any(value is listed for listed in definitions)
            if _is_user_code(value, package) and not is_listed:
                definitions.append(value)
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()[:16]


def _read_function(
    function: FunctionType, to_text: Callable[[ast.AST], str]
) -> tuple[set[str], list[Any]]:
    """Return the texts to hash for a function, and the value of every global that it names.

    The texts are its code, and a line such as `DIM = 64` for each of those globals that is a
    number. The caller searches the values for more of the user's code.
    """
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # Generated methods have no source.
        return set(), []
    texts = {to_text(tree)}
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    values = {name: function.__globals__.get(name) for name in names}
    for name, value in values.items():
        if isinstance(value, int | float):
            texts.add(f"{name} = {value!r}")
    return texts, list(values.values())


def _members_and_bases(definition: Any) -> list[Any]:
    """List what a class or module holds and inherits from, with methods as plain functions."""
    members = []
    for member in (*vars(definition).values(), *getattr(definition, "__bases__", ())):
        if hasattr(member, "__func__"):  # a classmethod or staticmethod
            members.append(member.__func__)
        elif hasattr(member, "fget"):  # a property
            members.append(member.fget)
        else:
            members.append(member)
    return members


def _is_user_code(value: object, package: str) -> bool:
    """Tell whether a value is code from the model's own package, or from no installed library."""
    if inspect.ismodule(value):
        module_name = value.__name__
    elif inspect.isfunction(value) or inspect.isclass(value):
        module_name = value.__module__ or ""
    else:
        return False
    top_package = module_name.partition(".")[0]
    file = getattr(sys.modules.get(module_name), "__file__", None)
    is_framework = top_package in ("ktray", *sys.stdlib_module_names)
    is_installed = is_framework or not file or "-packages" in file  # site- or dist-packages
    return top_package == package or not is_installed
