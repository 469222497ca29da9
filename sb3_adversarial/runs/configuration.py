"""The options of ``train``, from a configuration file, flags or keywords, checked in one way."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sb3_adversarial.core import options
from sb3_adversarial.sb3.models import ALGORITHMS, VEC_ENVS
from sb3_adversarial.presets.catalog import PRESETS
from sb3_adversarial.runs.folder import DEFAULTS, NO_PRESET
from sb3_adversarial.runs.yaml_files import read_yaml

#: Where and how runs are carried out. Unlike ``DEFAULTS``, these have no bearing on what a run learns.
LAUNCH: dict[str, Any] = {**dict.fromkeys(("out", "resume", "seeds", "jobs")), "executor": "local", "executor_arg": {}}
OPTIONS = DEFAULTS | LAUNCH
# What a default's type does not tell.
_COUNTS = ("steps", "save_freq", "n_envs", "threads", "seeds", "jobs")
_TEXTS = ("env", "demos", "out", "resume")
_CHOICES = {"algo": ALGORITHMS, "preset": (*PRESETS, NO_PRESET), "vec_env": VEC_ENVS}
_ZOO_NAMES = {"n_timesteps": "steps", "env_kwargs": "env_arg"}


def chosen_options(config: Path | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set in the file or in ``overrides``, which win; groups such as ``model_arg`` key by key."""
    overrides = _checked(overrides)
    chosen = _read(config, overrides.get("env")) if config else {}
    if isinstance(overrides.get("resume"), str):
        chosen.pop("out", None)
    for name, value in overrides.items():
        chosen[name] = chosen.get(name, {}) | value if isinstance(OPTIONS[name], dict) else value
    return {name: value for name, value in chosen.items() if value is not None}


def _read(path: Path, env: str | None) -> dict[str, Any]:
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
    """Else it stays as it is: a path from the working directory, or the id of a dataset."""
    return str(found) if (found := config.parent / name).exists() else name


def _section(content: dict[Any, Any], env: str | None) -> dict[Any, Any]:
    """RL Zoo's layout has a section for each environment."""
    if any(_key(name) in OPTIONS or not isinstance(value, dict) for name, value in content.items()):
        return content
    if env is None and len(content) == 1:
        (env,) = content
    if env not in content:
        raise ValueError(f"It has sections for {', '.join(map(str, content))}. Choose one of them with --env.")
    return {"env": env} | content[env]


def _key(name: object) -> str:
    return str(name).lstrip("-").replace("-", "_")


def _checked(given: Mapping[Any, Any]) -> dict[str, Any]:
    given = {_key(name): value for name, value in given.items()}
    for name in given:
        if name in _ZOO_NAMES:
            raise ValueError(f"Unknown option {name!r}. Here it is called {_ZOO_NAMES[name]!r}.")
        try:
            options.require_known("option", [name], OPTIONS)
        except ValueError as error:
            raise ValueError(f"{error} The model's arguments go under model_arg.") from None
    return {name: _value(name, value) for name, value in given.items()}


def _value(name: str, value: Any) -> Any:
    default = OPTIONS[name]
    if value is None and (default is None or name == "preset"):
        return default
    if name in _CHOICES:
        value = {choice.lower(): choice for choice in _CHOICES[name]}.get(str(value).lower(), value)
        options.require_known(name, [value], _CHOICES[name])
        return value
    if name == "resume" and isinstance(value, bool):
        return value or None
    if name == "demos" and isinstance(value, list | tuple):
        return [_text(name, item) for item in value]
    if name in _TEXTS or isinstance(default, str):
        return _text(name, value)
    if isinstance(default, dict):
        if not isinstance(value, Mapping | None):
            raise ValueError(f"{name} must hold 'key: value' pairs, indented below it or in braces, not {value!r}.")
        return {str(key).replace("-", "_"): _data(f"{name}'s {key}", item) for key, item in (value or {}).items()}
    if isinstance(default, bool):
        return options.boolean(name, value)
    if name in _COUNTS or isinstance(default, int):
        return options.integer(name, value, low=1 if name in _COUNTS else 0)
    if name == "stop_distance" or isinstance(default, float):
        return options.number(name, value)
    return _data(name, value)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise ValueError(f"{name} must be a name or a path, not {value!r}. In YAML, put quotes round a number.")
    return os.fspath(value)


def _data(name: str, value: object) -> Any:
    """As settings.json will give it back."""
    if isinstance(value, str) and value.startswith("dict("):
        raise ValueError(f"{name} is Python code, which is not run. Write it as data: {{net_arch: [64, 64]}}.")
    try:
        return json.loads(json.dumps(value, default=os.fspath))
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be numbers, text, lists or dicts, because a run saves it. Name a class by its import path."
        ) from None
