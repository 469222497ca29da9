"""YAML as people type it. It holds only data: no tag makes an object or runs code."""

import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from sb3_adversarial.core.archive import atomic_write

#: For the file, and for its content once every alias is written out.
MAX_CHARACTERS = 200_000
MAX_DEPTH = 32
_TAG = "tag:yaml.org,2002:"
# In place of YAML 1.1's, where 1e-3 is text, 010 is 8, 1:30 is 90 and 2026-01-01 is no name for a folder.
_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": r"[-+]?\d+(_\d+)*",
    "float": r"[-+]?((\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?|\.inf|\.Inf)|\.nan|\.NaN",
    "merge": "<<",
}
_RESOLVERS: dict[str | None, list[tuple[str, re.Pattern[str]]]] = {
    None: [(_TAG + kind, re.compile(f"({pattern})$")) for kind, pattern in _PLAIN_VALUES.items()]
}


def _require_within_limits(characters: int, depth: int) -> None:
    if characters > MAX_CHARACTERS:
        raise ValueError(f"With its aliases written out, it is over the limit of {MAX_CHARACTERS:,} characters.")
    if depth > MAX_DEPTH:
        raise ValueError(f"It is nested deeper than the limit of {MAX_DEPTH} levels. Check its brackets.")


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = _RESOLVERS

    def __init__(self, content: bytes):
        super().__init__(content)
        self._depth = 0
        #: For each finished node, its characters and its levels once aliases are written out.
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Enforces the limits, because a few nested aliases can stand for gigabytes."""
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        _require_within_limits(0, self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        if not is_alias:
            self._extents[node] = self._extent(node)
            _require_within_limits(*self._extents[node])
        elif node not in self._extents:
            raise ValueError(f"The anchor on line {node.start_mark.line + 1} is used inside itself.")
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1, 1
        children = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        extents = [self._extents[child] for child in children]
        return 1 + sum(size for size, _ in extents), 1 + max((levels for _, levels in extents), default=0)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would let the last of two equal keys win, and read the keys ``on`` and ``no`` as booleans."""
        node = super().compose_mapping_node(anchor)
        lines = dict[str, int]()
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise ValueError(f"The key on line {line} must be a name.")
            if key.tag in (_TAG + "bool", _TAG + "null"):
                key.tag = _TAG + "str"
            name = key.value.replace("-", "_")
            if name in lines:
                raise ValueError(f"{key.value!r} is given twice, on lines {lines[name]} and {line}. Keep one.")
            lines[name] = line
        return node

    def construct_number(self, node: yaml.ScalarNode) -> float:
        """1e5 is whole, so that it can be a size."""
        value = self.construct_yaml_float(node)
        return int(value) if "e" in node.value.lower() and value.is_integer() and abs(value) < 2**53 else value


_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))
_Loader.add_constructor(_TAG + "float", _Loader.construct_number)


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _RESOLVERS


def read_yaml(path: Path) -> object:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CHARACTERS + 1)
        _require_within_limits(len(content), 0)
        return _Loader(content).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = "Write 'key: value', indent with spaces, and quote text with special signs. Python tags are not run."
        raise ValueError(f"{path}{line}: {error.problem}. {advice}") from error
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not a text file in UTF-8. Save it as that.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def write_yaml(path: Path, content: dict[str, object], comment: str) -> None:
    text = yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    with atomic_write(path) as file:
        file.write(f"# {comment}\n{text}".encode())
