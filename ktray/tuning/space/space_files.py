"""This module reads the YAML of a search space file, at a bounded cost in time and memory.

The dialect is YAML 1.2, as `ruamel.yaml` reads it: `1e-3` is a number, `064` is 64, and `no` and
`1:30` are text. Each hyperparameter later converts text to its own type, or refuses it.
"""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.resolver import VersionedResolver

from ktray.errors import InputError
from ktray.storage import Location

_MAX_BYTES = 100_000
_MAX_VALUES = 1_000
_MAX_DEPTH = 10
_MAX_VALUE_CHARACTERS = 300


def load_yaml(place: str) -> Any:
    """Return the content of the YAML file at a path or URI, or raise an `InputError`."""
    try:
        with Location.parse(place).open() as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise ValueError(f"It has more than {_MAX_BYTES:,} bytes, which is the limit.")
        return _parse(content)
    except InputError:
        raise
    except Exception as error:  # For input such as `!!bool maybe`, ruamel raises built-in errors.
        reason = str(error).replace('in "<byte string>", ', "at ")
        raise InputError(f"Cannot use the search space {place}: {reason}") from error


class _DecimalResolver(VersionedResolver):
    """Chooses the type of each unquoted value. A date, or a number such as `0x10`, stays text."""

    @property
    def processing_version(self) -> tuple[int, int]:
        return (1, 2)  # A `%YAML 1.1` line would otherwise make `064` an octal number.

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """Return the YAML tag (type) of a value. `DEFAULT_SCALAR_TAG` is that of text."""
        tag = super().resolve(kind, value, implicit)
        type_name = str(tag).removeprefix("tag:yaml.org,2002:")
        if type_name in ("timestamp", "value"):  # `value` is YAML's type for a lone `=`.
            return self.DEFAULT_SCALAR_TAG
        if type_name == "int" and not value.lstrip("+-").replace("_", "").isdigit():
            return self.DEFAULT_SCALAR_TAG
        return tag


def _parse(content: bytes) -> Any:
    """Parse the YAML into a tree of nodes, check the tree, and only then build Python values."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _DecimalResolver
    yaml.max_depth = _MAX_DEPTH
    yaml.composer.warn_double_anchors = False  # YAML allows an anchor to be defined again.
    try:
        root = yaml.compose(content)
    except MaxDepthExceededError as error:
        raise _error_at(error.problem_mark, f"It is nested more than {_MAX_DEPTH} deep") from None
    if root is None:
        return None
    _check_tree(root)
    return yaml.constructor.construct_document(root)


def _check_tree(root: Node) -> None:
    """Refuse a tree with too many values, a value that is too long, or a duplicate key.

    A node is counted once for each alias that leads to it. So the walk also ends for a small file
    whose aliases expand to billions of values, or refer to themselves.
    """
    unvisited = [root]
    value_count = 0
    while unvisited:
        node = unvisited.pop()
        value_count += 1
        if value_count > _MAX_VALUES:
            problem = f"It has more than {_MAX_VALUES:,} values, aliases included"
            raise _error_at(node.start_mark, problem)

        if isinstance(node, ScalarNode):
            if len(node.value) > _MAX_VALUE_CHARACTERS:
                problem = f"A value has more than {_MAX_VALUE_CHARACTERS} characters"
                raise _error_at(node.start_mark, problem)
        elif isinstance(node, MappingNode):
            _check_keys_are_unique(node)
            for key, value in reversed(node.value):  # so that they are popped in the file's order
                unvisited += [value, key]
        else:
            unvisited += reversed(node.value)


def _check_keys_are_unique(mapping: MappingNode) -> None:
    """Refuse a duplicate key. The check in ruamel skips a mapping that has a `<<` merge."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, ScalarNode):
            if key.value in seen:
                raise _error_at(key.start_mark, f"{key.value!r} is given twice")
            seen.add(key.value)


def _error_at(mark: Any, problem: str) -> ValueError:
    """Return an error that names the line of `mark`, a position in the file."""
    return ValueError(f"{problem} (line {mark.line + 1}).")
