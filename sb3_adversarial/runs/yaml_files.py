"""YAML as people type it. It holds only data: no tag makes an object or runs code."""

import re
from pathlib import Path
from typing import Any

import yaml

from sb3_adversarial.core.archive import atomic_write

_TAG = "tag:yaml.org,2002:"
# In place of YAML 1.1's, where 1e-3 is text, 010 is 8, 1:30 is 90 and 2026-01-01 is no name for a folder.
_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": r"[-+]?\d+(_\d+)*",
    "float": r"[-+]?((\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?|\.inf|\.Inf)|\.nan|\.NaN",
    "merge": "<<",
}
_RESOLVERS = {None: [(_TAG + kind, re.compile(f"({pattern})$")) for kind, pattern in _PLAIN_VALUES.items()]}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = _RESOLVERS

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would let the last of two equal keys win."""
        node = super().compose_mapping_node(anchor)
        lines = dict[str, int]()
        for key, _ in node.value:
            name = str(key.value).replace("-", "_")
            line = key.start_mark.line + 1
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
        return yaml.load(path.read_bytes(), _Loader)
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
