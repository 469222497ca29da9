"""The options of ``train``, from a configuration file, flags or keywords, checked in one way."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import get_args

from sb3_adversarial.core import options
from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.presets.catalog import PRESETS
from sb3_adversarial.runs.settings import AUTO, NO_PRESET, TRAIN_FIELDS
from sb3_adversarial.runs.yaml_files import read_yaml
from sb3_adversarial.sb3.models import ALGORITHMS, VEC_ENVS


@dataclass(frozen=True)
class Launch:
    """The options that say where and how runs are carried out. They have no bearing on what a run learns."""

    out: str | None = None
    resume: str | bool | None = None
    seeds: int | None = None
    jobs: int | None = None
    executor: str = "local"
    executor_arg: Kwargs = field(default_factory=dict)


OPTIONS = {option.name: option for option in (*TRAIN_FIELDS, *fields(Launch))}
#: The options that hold KEY=VALUE pairs.
GROUPS = [name for name, option in OPTIONS.items() if option.default_factory is dict]
_OPTIONAL = ["env", "demos", "n_envs", *(name for name, option in OPTIONS.items() if option.default is None)]
_ZOO_NAMES = {"n_timesteps": "steps", "env_kwargs": "env_arg"}


def chosen_options(config: Path | None, overrides: Mapping[str, object]) -> Kwargs:
    """Those that are set in the file or in ``overrides``, which win; groups such as ``model_arg`` key by key."""
    given = _checked(overrides)
    chosen = _read(config, given.get("env")) if config else {}
    if isinstance(given.get("resume"), str):
        chosen.pop("out", None)
    if given.get("preset") in PRESETS and chosen.get("preset") in PRESETS:
        chosen.pop("algo", None)  # A run's own file names its preset's algorithm.
    for name, value in given.items():
        chosen[name] = chosen.get(name, {}) | value if name in GROUPS else value
    return {name: value for name, value in chosen.items() if value is not None}


def _read(path: Path, env: str | None) -> Kwargs:
    content = read_yaml(path)
    try:
        if not isinstance(content, dict) or not content:
            raise ValueError("It must hold lines such as 'steps: 1e5', with a space after each colon.")
        chosen = _checked(_section(content, env))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if isinstance(demos := chosen.get("demos"), str):
        chosen["demos"] = _beside(path, demos)
    elif demos:
        chosen["demos"] = [_beside(path, name) for name in demos]
    return chosen


def _beside(config: Path, name: str) -> str:
    """If there is no such file beside ``config``, it is a path from the working directory, or a dataset's id."""
    return str(found) if (found := config.parent / name).exists() else name


def _section(content: Kwargs, env: str | None) -> Kwargs:
    """RL Zoo's layout has a section for each environment."""
    if any(_key(name) in OPTIONS or not isinstance(value, dict) for name, value in content.items()):
        return content
    if env is None and len(content) == 1:
        (env,) = content
    if env not in content:
        raise ValueError(f"It has sections for {', '.join(map(str, content))}. Choose one of them with --env.")
    return {"env": env} | content[env]


def _key(name: object) -> str:
    key = str(name).lstrip("-").replace("-", "_")
    return "from_run" if key == "from" else key


def _checked(given: Mapping[str, object]) -> Kwargs:
    given = {_key(name): value for name, value in given.items()}
    for name in given:
        if name in _ZOO_NAMES:
            raise ValueError(f"Unknown option {name!r}. Here it is called {_ZOO_NAMES[name]!r}.")
        try:
            options.require_known("option", [name], OPTIONS)
        except ValueError as error:
            raise ValueError(f"{error} The model's arguments go under model_arg.") from None
    return {name: _value(name, value) for name, value in given.items()}


def _value(name: str, value: object) -> object:
    kinds = get_args(OPTIONS[name].type) or (OPTIONS[name].type,)
    choices = {"algo": ALGORITHMS, "preset": (*PRESETS, NO_PRESET), "vec_env": VEC_ENVS}.get(name)
    if value is None and name in _OPTIONAL:
        return None
    if choices is not None:  # A null preset becomes "none".
        value = {choice.lower(): choice for choice in choices}.get(str(value).lower(), value)
        options.require_known(name, [value], choices)
        return value
    if name in GROUPS:
        if not isinstance(value, Mapping | None):
            raise ValueError(f"{name} must hold 'key: value' pairs, indented below it or in braces, not {value!r}.")
        return {str(key).replace("-", "_"): _data(f"{name}'s {key}", item) for key, item in (value or {}).items()}
    if name == "resume" and isinstance(value, bool):
        return value or None
    if name == "demos" and isinstance(value, list | tuple):
        return [_text(name, item) for item in value]
    if name == "from_run":
        return os.fspath(Path(_text(name, value)).expanduser().resolve())
    if name == "resize":
        if not isinstance(value, list | tuple) or len(value) != 2:
            raise ValueError(f"resize must be a height and a width, such as [96, 128], not {value!r}.")
        return [options.integer(name, side, 1) for side in value]
    if name == "contexts" and type(value) is not int:
        if value != AUTO:
            raise ValueError(f"contexts must be {AUTO!r} or the number of behaviours, not {value!r}.")
        return value
    if int in kinds:
        return options.integer(name, value, low=0 if name == "seed" else 1)
    if float in kinds:
        return options.number(name, value)
    return _text(name, value) if str in kinds else options.boolean(name, value)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError(f"{name} must be a name or a path, not {value!r}. In YAML, put quotes round a number.")
    return os.fspath(value)


def _data(name: str, value: object) -> object:
    """As settings.json will give it back."""
    if isinstance(value, str) and value.startswith("dict("):
        raise ValueError(f"{name} is Python code, which is not run. Write it as data: {{net_arch: [64, 64]}}.")
    try:
        saved = json.loads(json.dumps(value, default=os.fspath))
    except (TypeError, ValueError, RecursionError):
        raise ValueError(
            f"{name} must be numbers, text, lists or dicts, because a run saves it. Name a class by its import path."
        ) from None
    if keys := list(_keys_besides_text(value)):
        raise ValueError(f"{name} has the key {keys[0]!r}, but a run saves keys as text. Put quotes round it.")
    return saved


def _keys_besides_text(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        yield from (key for key in value if not isinstance(key, str))
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _keys_besides_text(item)
