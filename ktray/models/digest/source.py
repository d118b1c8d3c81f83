"""A run stores this digest of a user's model, to notice later that the code was edited.

It covers the model's class and all of the user's code that the class names, directly or through
other code. Comments, docstrings, layout and the rest of the file do not count.

Code in a module is read from its file, not from memory, where a cache may have filled up or a
constant may be random. A notebook has no file, so its classes are read from memory.
"""

import ast
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec, resolve_name
from types import FunctionType, ModuleType
from typing import Any

from ktray.models.digest.format_2 import format_2_digest
from ktray.models.digest.statements import (
    Import,
    code_text,
    globals_read_by,
    imports_in,
    statements_by_name,
)
from ktray.models.registry import find_model, is_pykt, pykt_name

_PREFIX = "3:"  # It tells these digests from the older ones of `format_2`, which have no prefix.


def source_digest(reference: str) -> str:
    """Hash the code of the model that a reference such as `my_model:GRUTracer` names."""
    if is_pykt(reference):
        from ktray.models.pykt.library import source_file  # It imports PyTorch, which is slow.

        # Only pyKT's file counts, so that the run still opens when ktray's adapter has changed.
        source = source_file(pykt_name(reference)).read_text(encoding="utf-8")
        statements = ast.parse(source).body
        imports = ast.Import | ast.ImportFrom  # Those differ between PyPI and the repository.
        return _hash([code_text(part) for part in statements if not isinstance(part, imports)])
    model = find_model(reference)
    code = _UserCode(package=model.__module__.partition(".")[0])
    code.add_definition(model)
    return _hash(sorted(code.texts))


def matches_digest(reference: str, stored: str) -> bool:
    """Tell whether the model's code is what it was when a run stored this digest."""
    if stored.startswith(_PREFIX):
        return source_digest(reference) == stored
    model = find_model(reference)
    # Without the prefix, the digest is from an older run, whose method hashed docstrings too. Also
    # try the code without them, so that a model that had none then may have gained some since.
    return stored in (format_2_digest(model), format_2_digest(model, code_text))


def _hash(texts: list[str]) -> str:
    return _PREFIX + hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]


class _UserCode:
    """Collects in `texts` each piece of the user's code that a model depends on.

    Each `_add` method adds one piece, and then follows the names in it to further pieces.
    """

    def __init__(self, package: str) -> None:
        self.package = package
        self.texts: set[str] = set()
        self._visited: set[object] = set()
        self._statements: dict[str, dict[str, list[ast.stmt]]] = {}  # by module, then by name

    def add_definition(self, definition: type | FunctionType) -> None:
        """Add one of the user's classes or functions, unless it has been added already.

        It is read from its file if a top-level statement defines it, and otherwise from memory. One
        that is defined inside a function needs both, since that call's arguments may shape it.
        """
        module = sys.modules.get(definition.__module__)
        if (
            module is None
            or not self._is_user_module(module)
            or not self._is_first_visit(definition)
        ):
            return
        name = definition.__qualname__.partition(".")[0]
        statements = self._statements_of(module)
        if name in statements:
            self._add_global(module, name)
            is_made_by_a_call = "<locals>" in definition.__qualname__
            if not is_made_by_a_call:
                return
        if isinstance(definition, type):
            self._add_class_from_memory(definition)
        else:
            self._add_function_from_memory(definition, module)

    def _add_global(self, module: ModuleType, name: str) -> None:
        """Add the statements that set or change one global name of a module, and what they use."""
        if not self._is_user_module(module) or not self._is_first_visit((module.__name__, name)):
            return
        statements = self._statements_of(module)
        if name not in statements:
            self._add_without_statement(module, name)
            return
        lines = []
        for statement in statements[name]:
            imports_of_name = [entry for entry in imports_in(statement) if entry.alias == name]
            if isinstance(statement, ast.Import | ast.ImportFrom):
                # Only this name counts, so that importing another on the same line is no edit.
                lines += [str(entry) for entry in imports_of_name]
            else:
                lines.append(code_text(statement))
                self._add_names_in(statement, module)
            for entry in imports_of_name:
                self._add_import(entry, module)
        self.texts.add("\n".join(lines))
        # The value may hold functions that no statement above names, as a registry that decorators
        # fill does. `_describe` is called for its side effect, which is to add those.
        self._describe(vars(module).get(name))

    def _add_without_statement(self, module: ModuleType, name: str) -> None:
        """Add a global that no statement sets: a notebook's, or one that `import *` brought."""
        if name not in vars(module) or name.startswith("__"):
            return
        statements = self._statements_of(module)
        if not statements:  # A notebook has no file, so the value in memory is all there is.
            self.texts.add(f"{name} = {self._describe(vars(module)[name])}")
        for statement in statements.get("*", []):  # Look for the name in each `from x import *`.
            for entry in imports_in(statement):
                self._add_import(entry._replace(attribute=name), module)

    def _add_import(self, entry: Import, module: ModuleType) -> None:
        """Add what `from source import name` brings into a module, if the source is the user's."""
        source = self._imported_module(entry, module)
        if source is not None and entry.attribute:
            self._add_global(source, entry.attribute)

    def _add_names_in(self, code: ast.AST, module: ModuleType) -> None:
        """Add every global and import that a piece of a module's code reads."""
        scope = {}  # the value of each name, to find those that stand for modules
        for name in globals_read_by(code):
            self._add_global(module, name)
            scope[name] = vars(module).get(name)
        for entry in imports_in(code):  # A function may import what it needs.
            self._add_import(entry, module)
            if source := self._imported_module(entry, module):
                scope[entry.alias] = entry.value(source)
        self._add_module_attributes(code, scope)

    def _add_module_attributes(self, code: ast.AST, scope: Mapping[str, Any]) -> None:
        """Add what code reads from other modules, as in `layers.Block`.

        A module that is used as a whole, as in `getattr(layers, name)`, is added whole. `scope`
        maps the names in the code to their values.
        """
        nodes = list(ast.walk(code))
        left_of_a_dot = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if isinstance(node, ast.Attribute):
                owner = _module_named(node.value, scope)
                if owner is not None:
                    self._add_global(owner, node.attr)
            if node in left_of_a_dot:  # the `layers` of `layers.Block`, which needs only `Block`
                continue
            whole_module = _module_named(node, scope)
            if whole_module is not None and self._is_user_module(whole_module):
                for name in self._statements_of(whole_module):
                    self._add_global(whole_module, name)

    def _add_class_from_memory(self, definition: type) -> None:
        """Add the bases and attributes of a class that has no statement of its own in a file."""
        self.texts.add(f"class {definition.__name__}{self._describe(definition.__bases__)}")
        for name, value in vars(definition).items():
            # Python's own entries, such as `__doc__`, do not count. Methods such as `__init__` do.
            # Python 3.14 keeps annotations in a function, whose closure holds all those entries.
            is_method = inspect.isfunction(value) and name != "__annotate_func__"
            is_bookkeeping = name.startswith(("__", "_abc_")) and not is_method
            if not is_bookkeeping:
                self.texts.add(f"{definition.__name__}.{name} = {self._describe(value)}")

    def _add_function_from_memory(self, function: FunctionType, module: ModuleType) -> None:
        """Add a function's code, default arguments and closure."""
        function = inspect.unwrap(function)
        closure = inspect.getclosurevars(function).nonlocals
        values = [function.__defaults__, function.__kwdefaults__, closure]
        self.texts.add(f"{function.__qualname__} with {self._describe(values)}")
        with suppress(OSError, SyntaxError):  # Generated methods have no source.
            code = ast.parse(textwrap.dedent(inspect.getsource(function)))
            self.texts.add(code_text(code))
            self._add_names_in(code, module)

    def _describe(self, value: Any, enclosing: tuple[int, ...] = ()) -> str:
        """Return a text for a value that is the same in every process.

        The user's classes and functions within the value are added too. `enclosing` has the ids of
        the containers around it, which ends the recursion at a cycle.
        """
        if id(value) in enclosing:
            return "..."
        describe = partial(self._describe, enclosing=(*enclosing, id(value)))
        if isinstance(value, bool | int | float | str | bytes | None):
            return repr(value)
        if isinstance(value, type | FunctionType):
            self.add_definition(value)
        if isinstance(value, staticmethod | classmethod):
            return describe(value.__func__)
        if isinstance(value, property):
            return describe(value.fget)
        if isinstance(value, partial):
            return describe([value.func, value.args, value.keywords])
        if inspect.isroutine(value) or isinstance(value, type | ModuleType):
            return f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', '')}"
        if isinstance(value, Mapping):
            return describe(list(value.items()))
        if isinstance(value, list | tuple):
            return "[" + ", ".join(describe(element) for element in value) + "]"
        if isinstance(value, set | frozenset):
            return "{" + ", ".join(sorted(describe(element) for element in value)) + "}"
        return describe([type(value), _plain_attributes(value)])

    def _imported_module(self, entry: Import, importer: ModuleType) -> ModuleType | None:
        """Import the module that the entry names, unless it is a library's or is broken."""
        with suppress(Exception):  # Importing runs the user's code.
            name = resolve_name(entry.module, importer.__package__)
            top = find_spec(name.partition(".")[0])
            # A namespace package has no file. Its name stands in, so that it counts as the user's.
            if top is not None and self._is_user_path(top.name, top.origin or top.name):
                return import_module(name)
        return None

    def _statements_of(self, module: ModuleType) -> dict[str, list[ast.stmt]]:
        if module.__name__ not in self._statements:
            self._statements[module.__name__] = statements_by_name(module)
        return self._statements[module.__name__]

    def _is_user_module(self, module: ModuleType) -> bool:
        return self._is_user_path(module.__name__, getattr(module, "__file__", None))

    def _is_user_path(self, module_name: str, file: str | None) -> bool:
        """Tell whether a module is of the model's own package, or of no installed library."""
        top = module_name.partition(".")[0]
        if top in (self.package, "__main__"):
            return True
        is_library = top == "ktray" or top in sys.stdlib_module_names
        # Installed libraries lie in a folder called site-packages or dist-packages.
        return not is_library and file is not None and "-packages" not in file

    def _is_first_visit(self, key: object) -> bool:
        """Mark a definition or a global as visited, and tell whether it had not been before."""
        is_new = key not in self._visited
        self._visited.add(key)
        return is_new


def _module_named(node: ast.AST, scope: Mapping[str, Any]) -> ModuleType | None:
    """Find the module that an expression such as `layers` or `package.layers` stands for."""
    value = None
    if isinstance(node, ast.Name):
        value = scope.get(node.id)
    elif isinstance(node, ast.Attribute):
        owner = _module_named(node.value, scope)
        if owner is not None:
            value = vars(owner).get(node.attr)
    return value if isinstance(value, ModuleType) else None


def _plain_attributes(instance: object) -> dict[str, Any]:
    """Pick the attributes of an object, such as a layer or a config, that are numbers or strings.

    PyTorch's `training` flag is left out, because it changes while the code stays the same.
    """
    attributes = getattr(instance, "__dict__", {})
    return {
        name: value
        for name, value in attributes.items()
        if isinstance(value, int | float | str) and name != "training"
    }
