"""The files of a folder, and sets of files that each hold one role: ``observations.csv`` beside ``actions.csv``."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sb3_adversarial.data.loading import containers, media
from sb3_adversarial.data.loading.columns import Columns, natural_order
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.roles import ALIASES, IMAGE_NAMES, LABEL_ROLES
from sb3_adversarial.data.loading.values import assemble
from sb3_adversarial.data.names import Names, brief, plain_name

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


def require_settings(stepless: Mapping[Path, Exception], parts: Sequence) -> None:
    """A file without steps is passed over, unless it is of the same kind as the recordings, or there are none."""
    suffixes = {part.suffix.lower() for part in parts if isinstance(part, Path) and part not in stepless}
    for path, refusal in stepless.items():
        is_like_them = path.suffix.lower() in suffixes and not _SETTINGS.fullmatch(plain_name(path.stem))
        if is_like_them or len(stepless) == len(parts):
            raise refusal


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


def with_file_sets(paths: Sequence[Path]) -> list[Path | FileSet]:
    """The paths, with those that each hold one role of the same recording put together."""
    found: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for path in paths:
        role, key = _role_and_key(path)
        is_folder_of_files = path.is_dir() and not _holds_images(path) and not key  # obs/0.npy beside actions/0.npy
        for file in [] if role is None else _files(path) if is_folder_of_files else [path]:
            found[plain_name(file.stem) if is_folder_of_files else key, str(role)].append(file)
    sets: dict[str, FileSet] = defaultdict(FileSet)
    has_each_role_once = len({role for _, role in found}) == len(found)
    for (key, role), files in sorted(found.items(), key=lambda item: natural_order(item[0][0])):
        if len(files) == 1:
            sets["" if has_each_role_once else key][role] = files[0]
    complete = [files for files in sets.values() if "observations" in files and len(files) > 1]
    for file_set in sets.values():
        file_set.is_numbered = len(complete) > 1
        if complete and file_set not in complete and (alone := file_set.get("observations") or file_set.get("actions")):
            raise ValueError(f"{alone} has no partner, though the other files come in sets. Add it, or remove this.")
    used = {part for files in complete for path in files.values() for part in (path, path.parent)}
    return [*complete, *(path for path in paths if path not in used and not _holds_images(path))] or list(paths)


def parts_of(folder: Path) -> list[Path | FileSet]:
    return with_file_sets([path for path in _files(folder) if not media.is_image_file(path)])


def _counts_rows(column: object) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "iu" and set(np.diff(column.ravel())) <= {1}


def _whole_file(role: str, path: Path, hints: Hints) -> tuple[object, Names]:
    """Its values, and the names of their dimensions."""
    if _holds_images(path):
        return media.images(np.array(_files(path)), Path(), hints), None
    are_words = role == "actions" and hints.action_map is not None
    # Naming its last column keeps that as text in a table.
    only_this = replace(hints, columns={role: -1} if role in LABEL_ROLES or are_words else {})
    with containers.opened(path, only_this) as content:
        if not isinstance(content, Columns):
            return content, None
        names = list(content)
        first = content[names[0]]
        if content.is_table and names[1:] and _counts_rows(first):
            names = names[1:]  # An index column
        if are_words or not content.is_table:
            if len(names) > 1:
                raise ValueError(f"{path} should hold one array, but has {brief(names)}.")
            return (content[names[0]], (names[0],) * content.has_names) if content.is_table else (first, None)
        if len({plain_name(name).rstrip("0123456789") for name in names}) == 1:
            names = sorted(names, key=natural_order)
        try:
            return assemble(
                content, role, names if names[1:] else names[0], replace(content, folder=path.parent), hints
            )
        except ValueError as error:
            raise ValueError(f"{path}, {error}") from error


def file_set_columns(files: FileSet, hints: Hints) -> Columns:
    contents = {role: _whole_file(role, path, hints) for role, path in files.items()}
    return Columns.of(
        {role: values for role, (values, _) in contents.items()},
        "a file for each of observations, actions, …",
        one_episode=files.is_numbered,
        folder=files["observations"].parent,
        dimension_names={role: names or () for role, (_, names) in contents.items()},
    )
