"""The files of a folder, and sets of files that each hold one role: ``observations.csv`` beside ``actions.csv``."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sb3_adversarial.data.loading import containers, media
from sb3_adversarial.data.loading.columns import Columns, natural_order
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES, IMAGE_NAMES, LABEL_ROLES
from sb3_adversarial.data.loading.selection import Selection
from sb3_adversarial.data.loading.values import parse
from sb3_adversarial.data.names import brief, plain_name
from sb3_adversarial.data.steps import as_arrays

_NOT_DATA = re.compile(
    r"\..*|~\$.*|__MACOSX|__pycache__|(readme|licen[cs]e)(\..*)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|py|ipynb|sh|ya?ml|toml|html|pdf|mp4|avi|gif|discarded)",
    re.IGNORECASE,
)
_SETTINGS = re.compile(r"(.*_)?(meta|metadata|info|config|args|params|settings|stats|summary|notes)")
# Words such as "episode" and "step" are common in file names, and seldom say what a file holds.
_ANYWHERE = [role for role in ALIASES if role not in ("episode_ids", "step_numbers", "env_ids", "valid_steps")]


class FileSet(dict[str, Path]):
    """The file, or the folder of images, that holds each role."""

    #: Whether it is one of several numbered sets, which are episodes unless they say otherwise.
    is_numbered = False


def _files(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if not _NOT_DATA.fullmatch(path.name)), key=natural_order)


def _holds_images(path: Path) -> bool:
    return path.is_dir() and bool(files := _files(path)) and all(map(media.is_image_file, files))


def may_be_settings(path: Path, others: Sequence[Path]) -> bool:
    """Whether a file without steps can be passed over, and is not one of the recordings with a fault."""
    return bool(_SETTINGS.fullmatch(plain_name(path.stem))) or path.suffix.lower() not in {
        p.suffix.lower() for p in others
    }


def _role_and_key(path: Path) -> tuple[str | None, str]:
    """``obs_3.npy`` and ``run3_obs.npy`` hold observations. The rest of the name tells recordings apart."""
    stem = f"_{plain_name(path.stem)}_"
    if _holds_images(path) and stem.strip("_0123456789") in IMAGE_NAMES:
        return "observations", re.sub(r"\D", "", stem)
    for roles, ending in (([role for role in ALIASES if role != "successes"], "$"), (_ANYWHERE, "")):
        for role in roles:
            aliases = "|".join(sorted(ALIASES[role], key=len, reverse=True))
            if match := re.search(rf"_({aliases})_{ending}", stem):
                return role, f"{stem[: match.start()]}_{stem[match.end() :]}".strip("_")
    return None, ""


def _is_complete(files: FileSet) -> bool:
    return "observations" in files and len(files) > 1


def with_file_sets(paths: Sequence[Path]) -> list[Path | FileSet]:
    """The paths, with those that each hold one role of the same recording put together."""
    found: dict[tuple[str, str], list[Path]] = {}
    for path in paths:
        role, key = _role_and_key(path)
        if role is None:
            continue
        # observations/0.npy beside actions/0.npy
        files = _files(path) if path.is_dir() and not _holds_images(path) and not key else None
        for file in [path] if files is None else files:
            found.setdefault((key if files is None else plain_name(file.stem), role), []).append(file)
    sets: dict[str, FileSet] = {}
    has_each_role_once = len({role for _, role in found}) == len(found)
    for (key, role), files in found.items():
        if len(files) == 1:
            sets.setdefault("" if has_each_role_once else key, FileSet())[role] = files[0]
    if not (complete := [sets[key] for key in sorted(sets, key=natural_order) if _is_complete(sets[key])]):
        return [path for path in paths if not _holds_images(path)] or list(paths)
    for incomplete in (files for files in sets.values() if not _is_complete(files)):
        if alone := incomplete.get("observations") or incomplete.get("actions"):
            raise ValueError(f"{alone} has no partner, though the other files come in sets. Add it, or remove this.")
    for one_set in complete:
        one_set.is_numbered = len(complete) > 1
    used = {part for files in complete for path in files.values() for part in (path, path.parent)}
    return [*complete, *(path for path in paths if path not in used and not _holds_images(path))]


def parts_of(folder: Path) -> list[Path | FileSet]:
    files = [path for path in _files(folder) if not media.is_image_file(path)]
    return with_file_sets(files) if files else []


def _mapped(role: str, content: object, hints: Hints) -> object:
    if role != "actions" or hints.action_map is None:
        return content
    return parse(as_arrays(role, content), role, Columns.of({}), role, hints)


def _whole_file(role: str, path: Path, hints: Hints) -> tuple[object, tuple[str, ...]]:
    """Its values, and the names of their dimensions."""
    if _holds_images(path):
        return media.images(np.array(_files(path)), Path(), hints), ()
    only_this = replace(
        hints, columns={role: 0} if role in LABEL_ROLES or (role == "actions" and hints.action_map) else {}
    )
    with containers.opened(path, only_this) as content:
        if not isinstance(content, Columns):
            return _mapped(role, content, hints), ()
        names = list(content)
        if not content.is_table:
            if len(names) > 1:
                raise ValueError(f"{path} should hold one array, but has {brief(names)}.")
            return _mapped(role, content[names[0]], hints), ()
        first = np.asarray(content[names[0]])
        if len(names) > 1 and first.dtype.kind in "iu" and np.array_equal(np.diff(first), np.ones(len(first) - 1)):
            names = names[1:]  # An index column
        if len({plain_name(name).rstrip("0123456789") for name in names}) == 1:
            names = sorted(names, key=natural_order)
        choice = names if len(names) > 1 else names[0]
        selection = Selection(replace(content, folder=path.parent), {"observations": choice, role: choice}, only_this)
        try:
            values = selection.assemble(role, {name: as_arrays(role, selection.raw[name]) for name in names})
        except ValueError as error:
            raise ValueError(f"{path}, {error}") from error
        return values, selection.names.get(role, ())


def file_set_columns(files: FileSet, hints: Hints) -> Columns:
    contents = {role: _whole_file(role, path, hints) for role, path in files.items()}
    return Columns.of(
        {role: values for role, (values, _) in contents.items()},
        "a file for each of observations, actions, …",
        one_episode=files.is_numbered,
        folder=files["observations"].parent,
        dimension_names={role: names for role, (_, names) in contents.items()},
    )
