"""The digest of a user's model that runs of format 2 hold. It must stay as it is."""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def format_2_digest(model: type, rewrite: Callable[[ast.AST], str] = ast.unparse) -> str:
    """Hash its methods, and the user's functions, classes and numbers that they name."""
    package = model.__module__.partition(".")[0]
    texts = set()
    definitions: list[Any] = [model]
    for thing in definitions:  # It grows as it is walked.
        if inspect.isfunction(thing):
            with suppress(OSError, SyntaxError):  # Generated methods have no source.
                tree = ast.parse(textwrap.dedent(inspect.getsource(thing)))
                texts.add(rewrite(tree))
                names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
                named = {name: thing.__globals__.get(name) for name in names}
                texts |= {f"{n} = {v!r}" for n, v in named.items() if isinstance(v, int | float)}
                definitions += [v for v in named.values() if _is_new(v, definitions, package)]
        else:
            parts = [*vars(thing).values(), *getattr(thing, "__bases__", ())]
            parts = [getattr(part, "__func__", getattr(part, "fget", part)) for part in parts]
            definitions += [part for part in parts if _is_new(part, definitions, package)]
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()[:16]


def _is_new(thing: object, definitions: list[Any], package: str) -> bool:
    """Whether it is code of the model's own package, or code that no library has installed."""
    if not (inspect.isfunction(thing) or inspect.isclass(thing) or inspect.ismodule(thing)):
        return False
    home = thing.__name__ if inspect.ismodule(thing) else thing.__module__ or ""
    top = home.partition(".")[0]
    file = getattr(sys.modules.get(home), "__file__", None)
    installed = not file or "-packages" in file or top in ("ktray", *sys.stdlib_module_names)
    return (top == package or not installed) and not any(thing is seen for seen in definitions)
