"""Whether a learned reward can be trusted, judged without the true one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sb3_adversarial.core.observations import at_most, leaves, take
from sb3_adversarial.data.demonstrations import Demonstrations, episodes_of
from sb3_adversarial.report.dimensions import dimensions, fixed_by_reset
from sb3_adversarial.report.reward_views import input_columns, rewards_of, steps_of
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.rewards.task_reward import TaskReward

_NAMED_INPUTS = 3
_LEAST_ENDINGS = 5
_MOST_ENDINGS = 128
#: A reward follows a goal if it falls in this share of the episodes when the goal is moved.
_LEAST_SHARE = 0.75
#: The least lead of held-out demonstrations over poor play. Those that were fitted lead the worst policy by 1.
_LEAST_LEAD = 0.1


class Finding(NamedTuple):
    text: str
    is_warning: bool = False


def check_reward(
    reward: LearnedReward, dependence: Mapping[str, float], expert: Demonstrations | None, policy: Demonstrations
) -> list[Finding]:
    """A check that does not apply is left out."""
    findings = [_inputs(dependence), None if expert is None else _goal(reward, expert, policy), _held_out(reward)]
    return [finding for finding in findings if finding is not None]


def _inputs(dependence: Mapping[str, float]) -> Finding:
    if names := [name for name, effect in dependence.items() if effect > 0]:
        return Finding(f"It depends most on {', '.join(names[:_NAMED_INPUTS])}.")
    return Finding("Do not trust the learned reward: it is the same for every step. Train for longer.", True)


def _goal(reward: LearnedReward, expert: Demonstrations, policy: Demonstrations) -> Finding | None:
    """Gives the last step of each demonstration the goal of another."""
    episodes = episodes_of(expert)
    fixed = fixed_by_reset(expert, policy)
    if not fixed or not episodes.marked or len(episodes.lengths) < _LEAST_ENDINGS:
        return None
    is_last = np.isin(np.arange(episodes.n_steps), at_most(episodes.last_steps, _MOST_ENDINGS))
    endings = steps_of(reward, Demonstrations(replace(episodes, used=is_last)))
    moved = endings.take(np.arange(len(endings)))
    others = leaves(take(endings.obs, np.roll(np.arange(len(endings)), 1)))
    goals = {name: each for name, each in dimensions(expert).items() if name in fixed and np.ptp(each.of(endings)) > 0}
    if not goals:
        return None
    for goal in goals.values():
        for column in input_columns(moved, "obs", goal.key):
            column[:, goal.position] = others[goal.key].reshape(len(endings), -1)[:, goal.position]
    has_moved = np.any([goal.of(moved) != goal.of(endings) for goal in goals.values()], axis=0)
    falls = (rewards_of(reward, moved) < rewards_of(reward, endings))[has_moved]
    evidence = f"with the {', '.join(goals)} of another episode, it falls at {falls.sum()} of {len(falls)} endings"
    if falls.mean() >= _LEAST_SHARE:
        return Finding(f"It follows the goal: {evidence}.")
    advice = "If that is a goal, do not trust it for new goals: record more episodes, with goals far apart."
    return Finding(f"The learned reward does not follow what each reset sets: {evidence}. {advice}", True)


def _held_out(reward: LearnedReward) -> Finding | None:
    if not isinstance(reward.model, TaskReward):
        return None
    held_out, poor_play = reward.model.held_out_values.tolist()
    if np.isnan(held_out):
        return Finding("It was not checked on held-out demonstrations, which needs two episodes.")
    evidence = (
        f"fitted without them, it gives held-out ones {held_out:.2f} a step, and the run's poor play {poor_play:.2f}"
    )
    if held_out > poor_play + _LEAST_LEAD:
        return Finding(f"It tells demonstrations from poor play: {evidence}.")
    advice = "Record more episodes, or check that the observations show what the task is about."
    fault = "It cannot tell new demonstrations from poor play"
    return Finding(f"Do not trust the learned reward. {fault}: {evidence}. {advice}", True)
