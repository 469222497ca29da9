"""Vector environments' logs, flags that mislead, and the checks for what is misread all the same."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from sb3_adversarial import Demonstrations
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.demonstrations import examine, expert_data
from tests.cartpole import ACTIONS, ENDS, IDS, OBS, STEPS, TABLE, assert_is_clean, n_impossible, vector_log
from tests.tasks import Noise, balance, random_demonstrations

load = Demonstrations.load


def as_table(log):
    steps, n_envs = log["actions"].shape
    columns = {name: list(values.reshape(steps * n_envs, *values.shape[2:])) for name, values in log.items()}
    return pd.DataFrame(columns | {"env": np.tile(np.arange(n_envs), steps)})


@settings(max_examples=15, phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    n_envs=st.integers(1, 6),
    convention=st.sampled_from(["NextStep", "SameStep", "CleanRL"]),
    left_out=st.sets(st.sampled_from(["next_obs", "rewards"])),
    form=st.sampled_from([dict, as_table, lambda log: list(zip(*log.values(), strict=True))]),
)
def test_a_vector_environments_log_gives_only_possible_transitions(seed, n_envs, convention, left_out, form):
    log = vector_log(seed, n_envs, "NextStep" if convention == "NextStep" else "SameStep")
    n_ends, n_fillers = log["terminated"].sum(), log["terminated"][:-1].sum() * (convention == "NextStep")
    if convention == "CleanRL":
        log["dones"] = np.vstack([np.zeros(n_envs, bool), log.pop("terminated")[:-1]])
        del log["truncated"], log["next_obs"]
    elif convention == "SameStep" and log["terminated"][-1].any():
        del log["next_obs"]  # Nothing shows that the very last one is from after a reset.
    demonstrations = load(form({name: values for name, values in log.items() if name not in left_out}))
    assert n_impossible(demonstrations) == 0
    assert demonstrations.episode_lengths.sum() == 80 * n_envs - n_fillers
    assert demonstrations.n_episodes <= n_ends + n_envs


def test_hints_overrule_what_is_read_from_the_observations():
    log = vector_log(0, 3, "NextStep")
    assert load(log, filler_rows=False).episode_lengths.sum() == 240
    assert load({"obs": log["obs"]}, time_major=False).n_episodes == 80
    assert load({"obs": log["obs"]}).n_episodes == 3


def test_where_observations_cannot_tell_the_hint_is_named():
    rng, dones = np.random.default_rng(0), np.zeros((30, 2), bool)
    dones[[9, 20], [0, 1]] = True
    log = {"obs": rng.integers(9, size=(30, 2)), "actions": rng.integers(2, size=(30, 2)), "dones": dones}
    log["rewards"] = np.roll(dones, 1, axis=0) - 1.0
    with pytest.raises(ValueError, match="time_major=True"):
        load(log)
    with pytest.raises(ValueError, match="filler_rows=True"):
        load(log, time_major=True)
    loaded = load(log, time_major=True, filler_rows=True)
    assert loaded.episode_lengths.tolist() == [10, 19, 21, 8]
    assert loaded.transitions().next_obs[9] == log["obs"][10, 0]


def test_episodes_that_are_all_alike_are_not_taken_for_environments():
    path = np.linspace([0.5, 1.5], [3, 9], 20) + np.random.default_rng(0).normal(0, 1e-3, (40, 20, 2))
    assert load({"obs": path}).episode_lengths.tolist() == [20] * 40
    assert load({"obs": np.tile(np.random.default_rng(0).normal(size=(20, 2)), (40, 1, 1))}).n_episodes == 40


def test_environments_that_repeat_a_few_episodes_are_not_taken_for_steps():
    rng = np.random.default_rng(0)
    walks = np.cumsum(rng.normal(size=(12, 5, 30)), axis=0)
    assert load({"obs": np.tile(walks, (1, 4, 1))}).episode_lengths.tolist() == [12] * 20
    assert load({"obs": np.tile(walks, (1, 4, 1)).swapaxes(0, 1)}).episode_lengths.tolist() == [12] * 20


def test_interleaved_episodes_are_sorted_by_their_step_numbers():
    frame = pd.DataFrame(TABLE | {"step": STEPS})
    interleaved = frame.sort_values(["step", "episode"])
    assert_is_clean(load(interleaved), final=False)
    assert_is_clean(load(interleaved.drop(columns="step"), env_ids="episode"), final=False)
    with pytest.raises(ValueError, match="env_ids="):
        load(interleaved.rename(columns={"episode": "robot"}))


def test_a_rollout_with_one_more_row_of_observations():
    log = vector_log(0, 3, "SameStep")
    loaded = load({"obs": log["obs"], "actions": log["actions"][:-1], "dones": log["terminated"][:-1]})
    assert loaded.episode_lengths.sum() == 79 * 3 and n_impossible(loaded) == 0


def test_rows_of_the_same_episode_after_its_flag_are_dropped():
    rows = np.repeat(np.arange(79), np.where(ENDS, 4, 1))
    dones = ENDS[rows] & (np.diff(rows, prepend=-1) > 0)
    assert_is_clean(load({"obs": OBS[rows], "actions": ACTIONS[rows], "episode": IDS[rows], "done": dones}), False)


@pytest.mark.parametrize("with_ids", [False, True])
def test_rows_past_a_termination_are_dropped(with_ids):
    rows = np.repeat(np.arange(79), np.where(ENDS, 4, 1))
    columns = {"obs": OBS[rows], "actions": ACTIONS[rows], "dones": ENDS[rows]}
    assert_is_clean(load(columns | ({"episode": IDS[rows]} if with_ids else {})), final=False)


def flagged_at(*lengths, **others):
    terminals = np.isin(np.arange(sum(lengths)), np.cumsum(lengths) - 1)
    return {"obs": np.random.default_rng(0).uniform(-1, 1, (len(terminals), 3)), "terminals": terminals, **others}


def test_a_terminal_flag_that_marks_the_time_limit():
    assert "3 (1 terminated)" in load(flagged_at(200, 57, 200)).summary()
    assert "3 (3 terminated)" in load(flagged_at(200, 57, 200), terminals="terminals").summary()
    # An expert that always takes 13 steps to its goal
    assert "3 (3 terminated)" in load(flagged_at(13, 13, 13)).summary()
    assert "3 (0 terminated)" in load(flagged_at(13, 13, 13), time_limit=13).summary()
    assert expert_data(load(flagged_at(200, 57)), as_vec_env("Pendulum-v1")).episodes.terminated.tolist() == [0, 1]
    both = flagged_at(5, 3, 5, timeouts=np.isin(np.arange(13), [4, 12]))
    assert "3 (1 terminated)" in load(both).summary()


def test_one_hot_observations():
    states = np.arange(60) % 5
    space = spaces.Dict({"cell": spaces.Discrete(5, start=2), "dials": spaces.MultiDiscrete([5, 2])})
    coded = {"cell": np.eye(5)[states], "dials": np.hstack([np.eye(5)[states], np.eye(2)[states % 2]])}
    expert = expert_data(Demonstrations.from_arrays(coded), as_vec_env(Noise(space)))
    np.testing.assert_equal(expert.take(np.arange(60)).obs, {"cell": states + 2, "dials": np.c_[states, states % 2]})
    assert "one-hot" in expert.warnings[0]


def misread(kind):
    log = vector_log(1, 4, "SameStep", 100)
    obs, actions, ends = (
        log[name].swapaxes(0, 1).reshape(400, *log[name].shape[2:]) for name in ("obs", "actions", "terminated")
    )
    ends[99::100] = True
    if kind == "interleaved":
        obs, actions, ends = log["obs"].reshape(400, 4), log["actions"].ravel(), np.arange(400) % 100 == 99
    actions = np.roll(actions, {"late": 1, "early": -1}.get(kind, 0))
    return Demonstrations.from_arrays(obs, actions, terminals=np.arange(400) == 399 if kind == "resets" else ends)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("interleaved", "4 rows apart"),
        ("resets", "as at a reset"),
        ("late", "action_shift=1"),
        ("early", "action_shift=-1"),
    ],
)
def test_rows_that_do_not_follow_each_other_are_reported(kind, message):
    assert message in misread(kind).summary()
    with pytest.warns(UserWarning, match=message):
        misread(kind).check("CartPole-v1")
    assert "do not match" in examine(misread(kind), as_vec_env("CartPole-v1"), "CartPole-v1")[-1]


def test_replay_names_the_shift_that_fits():
    assert "action_shift=1, all" in examine(misread("late"), as_vec_env("CartPole-v1"), "CartPole-v1")[-1]


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "Taxi", "Hopper-v5"])
def test_true_recordings_replay_and_draw_no_doubt(name):
    if name == "Hopper-v5":
        pytest.importorskip("mujoco")
    name = next(known for known in gym.registry if known.startswith(name))
    recorded = random_demonstrations(gym.make(name, max_episode_steps=40), 6)
    assert "suspicious" not in recorded.summary()
    assert examine(recorded, as_vec_env(name), name)[-1].startswith(f"replay: all {len(recorded)} transitions")


def test_an_expert_that_oscillates_draws_no_doubt():
    assert "suspicious" not in Demonstrations.record(balance, "CartPole-v1", 2, seed=0).summary()


def test_replay_says_where_it_cannot():
    slippery = random_demonstrations(gym.make("FrozenLake-v1"), 3)
    assert "not possible" in examine(slippery, as_vec_env("FrozenLake-v1"), "FrozenLake-v1")[-1]


def test_momentum_that_is_not_observed_is_no_shift():
    rng, obs, actions = np.random.default_rng(0), np.zeros((8, 51, 1)), np.zeros((8, 50, 1))
    for positions, forces in zip(obs, actions, strict=True):
        speed = 0.0
        for step in range(50):
            forces[step] = rng.normal()
            moved = speed + 0.3 * forces[step]
            positions[step + 1], speed = positions[step] + moved, 0.6 * (speed + forces[step])
    assert "suspicious" not in Demonstrations.from_arrays(obs, actions).summary()
