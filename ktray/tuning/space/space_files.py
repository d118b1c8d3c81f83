"""The YAML of a space file, read as people mean it and at a bounded cost.

PyYAML follows YAML 1.1, in which 064 is 52, 1:30 is 90, yes is true and 2025-01-01 is a date. Here
a number is decimal, and the others are text, which a setting takes or refuses by its own type.
"""

import re
from typing import Any

import yaml
from yaml.error import MarkedYAMLError

from ktray.errors import InputError, StorageError
from ktray.storage import Location

_MOST_BYTES, _MOST_VALUES, _DEEPEST, _LONGEST = 100_000, 1_000, 10, 300
_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)",
    "merge": "<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's own attribute)
        None: [(_TAG + kind, re.compile(f"(?:{form})$")) for kind, form in _SCALARS.items()]
    }

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self._depth = self._count = 0
        self._sizes: dict[yaml.Node, int] = {}  # the values in each finished node

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """An alias counts as all that it stands for."""
        event, before = self.peek_event(), self._count
        if self._depth == _DEEPEST:
            raise _fault(f"it is nested more than {_DEEPEST} deep", event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            self._count += self._sizes.get(node, _MOST_VALUES)  # unfinished, if it holds itself
        else:
            self._count += 1
            self._sizes[node] = self._count - before
        if self._count > _MOST_VALUES:
            raise _fault(f"it has more than {_MOST_VALUES:,} values, aliases included", event)
        if isinstance(node, yaml.ScalarNode) and len(node.value) > _LONGEST:
            raise _fault(f"a value has more than {_LONGEST} characters", event)
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
        return node


_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", ""), 10))


def load_yaml(place: str) -> Any:
    try:
        with Location.parse(place).open() as file:
            text = file.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise ValueError(f"It has more than {_MOST_BYTES:,} bytes, which is the limit.")
        return yaml.load(text, _Loader)
    except (StorageError, yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # The last three are PyYAML's for a value that does not suit its explicit tag.
        reason = str(error).replace('in "<byte string>", ', "at ")
        raise InputError(f"Cannot use the search space {place}: {reason}") from error


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen and key.value != "<<":
                raise _fault(f"{key.value!r} is given twice", key)
            seen.add(key.value)


def _fault(what: str, at: Any) -> MarkedYAMLError:
    return MarkedYAMLError(problem=what, problem_mark=at.start_mark)
