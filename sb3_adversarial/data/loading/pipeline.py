"""Named columns become episodes, by the same stages whichever container they came from."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading import ends, ordering
from sb3_adversarial.data.loading.arrays import leading_shape
from sb3_adversarial.data.loading.columns import Columns, NoStepsError
from sb3_adversarial.data.loading.cutting import cut
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.layout import Layout, is_batched
from sb3_adversarial.data.loading.log import FLAGS, Log
from sb3_adversarial.data.loading.roles import Choice, assign_roles, names_in
from sb3_adversarial.data.loading.totals import require_no_totals_row
from sb3_adversarial.data.names import brief, fitting, unused_note

_KNOWN_LAYOUTS = {
    "Stable-Baselines 2": {"obs", "actions", "episode_starts", "episode_returns"},
    "OpenAI Baselines": {"obs", "acs", "ep_rets"},
    "D4RL": {"observations", "actions", "rewards", "terminals"},
}
_NEVER_ACTIONS = re.compile(r"(episode_returns|ep_rets|infos?|metadata|(task_)?index|Unnamed: 0|time(stamp)?|)(/.*)?")


def describe(source: Columns) -> str:
    layouts = (f"{name} ({source.container})" for name, keys in _KNOWN_LAYOUTS.items() if keys <= set(source))
    return source.container if source.from_list else next(layouts, source.container)


def stands_alone(source: Columns, hints: Hints) -> bool:
    """Whether it has an axis of episodes or environments, or marks its episodes by something other than flags."""
    chosen = assign_roles(list(source), hints.columns, source.is_table)[0]
    is_listed = "episode_lengths" in chosen or "episode_ends" in chosen
    is_listed |= "next_observations" in chosen and not chosen.keys() & {*FLAGS, "episode_ids"}
    return "observations" in chosen and (is_listed or is_batched(source, chosen, hints))


def read(source: Columns, hints: Hints) -> Episodes:
    source = replace(source, readers={name: cache(reader) for name, reader in source.readers.items()})
    source, chosen = _with_roles(source, replace(hints, columns=hints.columns | dict(source.roles)))
    layout = Layout(source, chosen, hints)
    log = layout.as_log().with_boolean_flags()
    used = {"observations", *layout.stated, *log.columns, *["next_observations"] * (log.next_observations is not None)}
    if source.is_table and not layout.is_batch:
        require_no_totals_row(log, source)
    if (actions := log.columns.get("actions")) is not None and actions.dtype.kind in "iu" and actions.shape[1:] == (1,):
        log = log.changing(actions=actions[:, 0])
    log = ordering.order_steps(log, "" if "step_numbers" in hints.columns else str(chosen.get("step_numbers")))
    log = ends.place_flags(ordering.mark_starts(log, hints, source.one_episode), hints, source.whole_episodes)
    episodes = cut(log)
    if log.next_observations is not None and not hints.keep_final_observations:
        episodes = ends.drop_reset_observations(episodes, log, hints)
    if "terminals" in log.columns and "timeouts" not in log.columns and "terminals" not in hints.columns:
        # With no flag for time-outs, the terminal flag may well be set at the time limit too.
        episodes = replace(episodes, inferred=episodes.terminated)
    successes = _successes(source, str(chosen["successes"]), log, episodes) if "successes" in chosen else None
    used = used - {"successes"} if successes is None else used | {"successes"}
    read_names = set(names_in({role: chosen[role] for role in used & chosen.keys()}))
    unused = [*(name for name in source if name not in read_names), *source.others]
    return replace(
        episodes,
        successes=successes,
        notes=(*unused_note(unused), *source.notes, *log.notes, *episodes.notes),
        observation_names=fitting(layout.names.get("observations"), episodes.observations),
        action_names=fitting(layout.names.get("actions"), episodes.actions),
    )


def _successes(source: Columns, name: str, log: Log, episodes: Episodes) -> np.ndarray | None:
    """From the last step of each episode, or from one value for each, or from one for all."""
    with suppress(ValueError):  # A column of another length, or one with gaps, is listed as unused.
        found = log.columns["successes"][episodes.last_steps] if "successes" in log.columns else source[name]
        if np.isin(found, (0, 1)).all():
            return np.full(len(episodes.lengths), found, bool)
    return None


def _with_roles(source: Columns, hints: Hints) -> tuple[Columns, dict[str, Choice]]:
    names = list(source)
    chosen, left_over = assign_roles(names, hints.columns, source.is_table)
    if "observations" not in chosen and not source.is_table:
        # A dict of columns may be a table too. Arrays named obs_0 and obs_1 are more likely episodes.
        spread = assign_roles(names, hints.columns, is_table=True)[0].get("observations")
        if isinstance(spread, list) and len(spread) > 1 and len(leading_shape(source[spread[0]])) == 1:
            return _with_roles(replace(source, is_table=True), hints)
    left_over = [name for name in left_over if not _NEVER_ACTIONS.fullmatch(name)]
    if "observations" not in chosen:
        example = names[:-1] or names if source.has_names else list(range(max(len(names) - 1, 1)))
        raise NoStepsError(
            f"Cannot tell which are the observations. Found: {brief(names)}. Say which, for example "
            f"observations={brief(example[:8])}, and likewise actions=..., or actions=False if there are none."
        )
    if "actions" not in chosen and "actions" not in hints.columns and left_over:
        raise ValueError(
            f"Cannot tell whether any of {brief(left_over)} are the actions. Say which, for example "
            f"actions={brief(left_over[0])}, or pass actions=False if there are none."
        )
    return source, chosen
