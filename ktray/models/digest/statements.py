"""These functions parse a Python module, and group its statements by the globals that they set."""

import ast
import copy
import inspect
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Import(NamedTuple):
    """One name of an import statement: `from module import attribute as alias`."""

    module: str  # with a leading dot for each level of a relative import
    attribute: str  # empty for `import module`
    alias: str

    def value(self, source: ModuleType) -> object:
        """Find what the alias stands for, given the imported module."""
        if not self.attribute:
            is_top_package = self.module.startswith(f"{self.alias}.")  # as in `import a.b`
            return sys.modules[self.alias] if is_top_package else source
        if not hasattr(source, self.attribute):
            with suppress(ImportError):  # It may be a submodule that is not imported yet.
                import_module(f"{source.__name__}.{self.attribute}")
        return getattr(source, self.attribute, None)

    def __str__(self) -> str:
        """Return the text to hash for this import. It need not be valid Python.

        `import a` and `import a.b` give the same text, because both bind only the name `a`.
        """
        if not self.attribute and self.module.partition(".")[0] == self.alias:
            return f"import {self.alias}"
        return f"import {self.module} {self.attribute} as {self.alias}"


def statements_by_name(module: ModuleType) -> dict[str, list[ast.stmt]]:
    """Map each global name to the top-level statements that set or change it, in order.

    The `if __name__ == "__main__"` block is skipped. A module without a file gives an empty dict.
    """
    try:
        body = ast.parse(inspect.getsource(module)).body
    except (OSError, TypeError, SyntaxError):
        return {}
    statements = defaultdict(list)
    for statement in body:
        if _is_main_block(statement):
            continue
        for name in set(_names_set_by(statement, module)):
            statements[name].append(statement)
    return dict(statements)


def imports_in(code: ast.AST) -> Iterator[Import]:
    """Yield each name that the code imports, at any depth."""
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            for name in node.names:
                yield Import(name.name, "", name.asname or name.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            for name in node.names:
                yield Import(module, name.name, name.asname or name.name)


def globals_read_by(code: ast.AST) -> set[str]:
    """Return the global names that the code reads, without those that a local variable hides."""
    names = set()
    scopes = [symtable.symtable(ast.unparse(code), "<model>", "exec")]
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        is_function = isinstance(scope, symtable.Function)
        for symbol in scope.get_symbols():
            # Outside a function, every name that is read counts, even if it is also assigned: a
            # class body reads the global in `Settings = Settings`.
            if symbol.is_referenced() and (symbol.is_global() or not is_function):
                names.add(symbol.get_name())
    return names


def code_text(code: ast.AST) -> str:
    """Return the code as text in one standard layout, without comments and docstrings."""
    code = copy.deepcopy(code)
    for node in ast.walk(code):
        body = getattr(node, "body", None)
        if isinstance(body, list):
            body[:] = [statement for statement in body if not _does_nothing(statement)]
            if not body:
                body.append(ast.Pass())
        if isinstance(node, ast.Constant):
            node.kind = None  # Drop the prefix of u"text", which means the same as "text".
    return ast.unparse(code)


def _does_nothing(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, ast.Pass)


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _names_set_by(node: ast.AST, module: ModuleType) -> Iterator[str]:
    """List the names that code binds, or changes as in `X["key"] = 1` and `X.update(key=1)`."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.Import | ast.ImportFrom):
        yield from (entry.alias for entry in imports_in(node))
    elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        if isinstance(node.ctx, ast.Store):
            yield _first_name(node)
    elif isinstance(node, ast.Expr):
        if isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
            name = _first_name(node.value.func)
            if not inspect.ismodule(vars(module).get(name)):  # `torch.seed()` changes no global.
                yield name
    elif not isinstance(node, _COMPREHENSIONS):  # A comprehension's variables are its own.
        for child in ast.iter_child_nodes(node):
            yield from _names_set_by(child, module)


def _first_name(node: ast.expr) -> str:
    """Return `x` for an expression such as `x.y[0].z`, or the empty string for any other."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
