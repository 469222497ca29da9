"""Named columns become episodes, by the same stages whichever container they came from."""

import re
from dataclasses import replace

import numpy as np

from sb3_adversarial.core.observations import Nested, Values, n_rows
from sb3_adversarial.data import storage
from sb3_adversarial.data.episodes import Episodes
from sb3_adversarial.data.loading import ends, ordering
from sb3_adversarial.data.loading.columns import Columns, NoStepsError
from sb3_adversarial.data.loading.hints import Hints
from sb3_adversarial.data.loading.layout import as_log, is_batched
from sb3_adversarial.data.loading.log import Log, before
from sb3_adversarial.data.loading.padding import drop_padding
from sb3_adversarial.data.loading.roles import Choice, assign_roles, names_in
from sb3_adversarial.data.loading.selection import Selection, leading_shape
from sb3_adversarial.data.loading.totals import require_no_totals_row
from sb3_adversarial.data.names import brief, fitting, unused_note
from sb3_adversarial.data.steps import FLAGS, Steps, as_flags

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
    return "observations" in chosen and (is_listed or is_batched(Selection(source, chosen, hints)))


def read(source: Columns, hints: Hints) -> Episodes:
    source, chosen = _with_roles(source, replace(hints, columns=hints.columns | dict(source.roles)))
    selection = Selection(source, chosen, hints)
    log, length_roles = as_log(selection)
    used = {"observations", *length_roles, *log.columns, *["next_observations"] * (log.next_observations is not None)}
    if source.is_table and not (log.is_batch or log.is_vector):
        require_no_totals_row(log, source)
    log = log if length_roles else drop_padding(log)
    log = log.changing(**{role: as_flags(role, log.columns[role]) for role in FLAGS if role in log.columns})
    log = ordering.order_steps(log, "" if "step_numbers" in hints.columns else str(chosen.get("step_numbers")))
    log = ends.place_flags(ordering.mark_starts(log, hints, source.one_episode), hints, source.whole_episodes)
    episodes = _cut(log.changing(successes=None))
    if log.next_observations is not None and not hints.keep_final_observations:
        episodes = ends.drop_reset_observations(episodes, log, hints)
    if "terminals" in log.columns and "timeouts" not in log.columns and "terminals" not in hints.columns:
        # With no flag for time-outs, the terminal flag may well be set at the time limit too.
        episodes = replace(episodes, inferred=episodes.terminated)
    successes = _successes(selection.raw.get(str(chosen.get("successes"))), log, episodes)
    used = used - {"successes"} if successes is None else used | {"successes"}
    read_names = set(names_in({role: chosen[role] for role in used & chosen.keys()}))
    unused = [*(name for name in source if name not in read_names), *source.others]
    return replace(
        episodes,
        successes=successes,
        notes=(*unused_note(unused), *source.notes, *log.notes, *episodes.notes),
        observation_names=fitting(selection.names.get("observations"), episodes.observations),
        action_names=fitting(selection.names.get("actions"), episodes.actions),
    )


def _successes(raw: Nested, log: Log, episodes: Episodes) -> np.ndarray | None:
    """From the last step of each episode, or from one value for each, or from one for all."""
    count = len(episodes.lengths)
    if "successes" in log.columns:
        raw = log.columns["successes"][np.cumsum(episodes.lengths) - 1]
    if raw is None or leading_shape(raw) not in ((), (1,), (count,)) or not np.isin(raw, (0, 1)).all():
        return None
    return np.full(count, raw, bool)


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


def _rows_of(observations: Values, rows: np.ndarray) -> Values:
    is_all = observations is None or (len(rows) == n_rows(observations) and (rows[1:] > rows[:-1]).all())
    return observations if is_all else storage.gather(observations, rows)


def _cut(log: Log) -> Episodes:
    columns = dict(log.columns)
    stops = before(log.run_starts())
    surplus = log.surplus
    if "actions" in columns and columns["actions"].dtype.kind in "iu" and columns["actions"].shape[1:] == (1,):
        columns["actions"] = columns["actions"][:, 0]
    if (log.finals < 0).all():
        steps = Steps(
            _rows_of(log.observations, log.rows), next_observations=_rows_of(log.next_observations, log.rows), **columns
        )
        return steps.to_episodes(np.flatnonzero(stops))
    episodes = Steps(log.rows, **columns).to_episodes(np.flatnonzero(stops))
    if not episodes.marked and surplus.sum() == 1:
        episodes = replace(episodes, marked=True, inferred=np.ones(1, bool))
    last_steps = np.cumsum(episodes.lengths) - 1
    rows = log.rows
    finals = log.finals[last_steps]
    if surplus.any():
        # Each earlier episode of a run has put its final observation among the rows.
        runs = log.runs[last_steps] if log.is_batch else np.zeros(len(last_steps), int)
        counts = np.bincount(runs, minlength=len(surplus))
        if not episodes.marked or ((surplus > 0) & (counts > 0) & (surplus != counts)).any():
            run = np.argmax((surplus > 0) & (surplus != counts))
            steps = episodes.lengths[runs == run].sum()
            raise ValueError(
                f"{f'In episode {run}, ' * log.is_batch}observations has {steps + surplus[run]} rows but actions has "
                f"{steps}. Give one observation a step, or one more for each episode together with where episodes end."
            )
        earlier = (np.arange(len(runs)) - (np.cumsum(counts) - counts)[runs]) * (finals >= 0)
        rows = rows + np.repeat(earlier, episodes.lengths)
        finals = finals + earlier
    has_final = finals >= 0
    rows = np.insert(rows, last_steps[has_final] + 1, finals[has_final])
    return replace(episodes, observations=_rows_of(log.observations, rows), has_final=has_final).checked()
