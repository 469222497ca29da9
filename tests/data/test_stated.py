"""What a file states is believed, its contradictions are reported, and nothing in it vanishes."""

import json
import re
import shutil
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th

from sb3_adversarial import Demonstrations
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data.demonstrations import examine, expert_data
from tests.cartpole import (
    ACTIONS,
    ENDS,
    IDS,
    INPUTS,
    LENGTHS,
    NEXT_OBS,
    OBS,
    STEPS,
    TABLE,
    assert_is_clean,
    n_impossible,
    vector_log,
)
from tests.tasks import Noise, balance

load = Demonstrations.load
ARM = [67, 62, 62, 68, 55, 66, 66, 53]
CAR = [122, 124, 116, 114, 122, 121, 124, 122]
h5py = pytest.importorskip("h5py")
pytest.importorskip("pyarrow")


@pytest.mark.parametrize(
    ("name", "hints", "lengths"),
    [
        ("arm_returns_home.csv", {}, ARM),
        ("arm_returns_home.csv", {"episode_ids": False}, ARM),
        ("arm_returns_home.csv", {"episode_ids": False, "step_numbers": False}, ARM),
        ("maniskill_long.h5", {}, [74, 81, 69]),
        ("isaac_one_failed.hdf5", {"successful_only": True}, [30, 35]),
        ("lerobot_plural", {}, [20, 25]),
        ("lerobot_gamepad", {}, [20, 25]),
        ("lerobot_numbered_twice", {"episode_ids": False}, [20, 21, 22, 23]),
        ("rllib_fragments.json", {}, LENGTHS),
        ("unmarked_resets.npz", {"cut_at_resets": True}, CAR),
        ("unmarked_resets.npz", {"cut_at_resets": "MountainCar-v0"}, CAR),
        ("past_the_goal.npz", {"terminal_when": "MountainCar-v0"}, CAR),
    ],
)
def test_episodes_have_their_true_lengths(name, hints, lengths):
    loaded = load(INPUTS / name, **hints)
    assert loaded.episode_lengths.tolist() == lengths and loaded.has_actions


def test_rllibs_fragments_of_environments_that_take_turns():
    lines = [json.loads(line) for line in (INPUTS / "rllib_fragments.json").read_text().splitlines()]
    steps = {key: np.concatenate([line[key] for line in lines]) for key in lines[0] if key != "type"}
    pieces = [np.r_[0:10], np.r_[23:30], np.r_[10:23, 36:40], np.r_[30:36, 47:60], np.r_[40:47, 60:79]]
    for keys in (steps.keys(), steps.keys() - {"t"}):
        assert_is_clean(load([{key: steps[key][rows] for key in keys} for rows in pieces]))


def test_step_numbers_tell_which_axis_is_time():
    noise = {"obs": np.random.default_rng(0).normal(size=(6, 8, 2)), "actions": np.zeros((6, 8))}
    assert load(noise | {"step": np.indices((6, 8))[0]}).episode_lengths.tolist() == [6] * 8
    assert load(noise | {"step": np.indices((6, 8))[1]}).episode_lengths.tolist() == [8] * 6


def test_a_time_out_that_stays_set_does_not_cut_a_numbered_episode():
    assert_is_clean(load(TABLE | {"truncated": STEPS >= 12, "terminated": ENDS}), final=False)


def test_flags_on_the_first_rows_of_numbered_episodes():
    assert load(TABLE | {"done": np.append(False, ENDS[:-1])}).episode_lengths.tolist() == LENGTHS


@pytest.mark.parametrize("flags", [{}, {"done": [0, 0, 0, 1, 1, 1, 0, 0, 1, 1]}])
@pytest.mark.parametrize("first", [0, 1])
def test_step_numbers_mark_episodes_of_one_step(first, flags):
    numbers = first + np.array([0, 1, 2, 3, 0, 0, 0, 1, 2, 0])
    loaded = load({"obs": OBS[:10], "actions": ACTIONS[:10], "step": numbers} | flags)
    assert loaded.episode_lengths.tolist() == [4, 1, 1, 3, 1]


@pytest.mark.parametrize("marks", [("episode", "step"), ("step", "terminated"), ("episode", "step", "terminated")])
@pytest.mark.parametrize(
    ("rows", "lengths", "n_transitions"),
    [(np.r_[:5, 8:40, 41:79], [20, 13, 10, 32], 75 - 4 - 2), (np.r_[:6, 5:79], [24, 13, 11, 32], 80 - 4 - 1)],
    ids=["dropped", "repeated"],
)
def test_no_transition_spans_a_gap_in_the_step_numbers(marks, rows, lengths, n_transitions, tmp_path):
    columns = {"obs": OBS, "actions": ACTIONS, "episode": IDS, "step": STEPS, "terminated": ENDS}
    source = {name: columns[name][rows] for name in ("obs", "actions", *marks)}
    load(source).save(tmp_path / "demos.npz")
    loaded = load(tmp_path / "demos.npz")
    assert loaded.episode_lengths.tolist() == lengths and len(loaded) == n_transitions and n_impossible(loaded) == 0
    assert "step_numbers=False" in loaded.summary()
    assert "transitions tried match" in examine(loaded, as_vec_env("CartPole-v1"), "CartPole-v1")[-1]
    assert n_impossible(load(source | {"episode": IDS[rows]}, step_numbers=False)) > 0


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_gap_stays_between_its_observations_when_actions_are_shifted(shift):
    columns = {"obs": OBS, "actions": np.roll(ACTIONS, shift), "episode": IDS, "step": STEPS}
    steps = load({name: values[np.r_[:5, 8:79]] for name, values in columns.items()}, action_shift=shift).transitions()
    assert OBS[3].tolist() in steps.obs.tolist() and OBS[4].tolist() not in steps.obs.tolist()


@pytest.mark.parametrize("clock", [STEPS * 4, STEPS * 100 // 3, STEPS * 0.02, np.arange(79) // 30])
def test_a_clock_has_no_gaps(clock):
    assert_is_clean(load({"obs": OBS, "actions": ACTIONS, "t": clock, "terminated": ENDS}), final=False)


@pytest.mark.parametrize("marks", [{"episode_ends": [20, 36, 47, 79]}, {"is_first": np.arange(79) % 20 == 0}])
def test_marks_that_cross_the_episode_numbers_are_refused(marks):
    with pytest.raises(ValueError, match=r"disagree.*first at step 20.*episode_ids=False"):
        load(TABLE | marks)
    assert load(TABLE | marks, episode_ids=False).episode_lengths[0] == 20


def test_marks_may_divide_numbered_sittings():
    assert_is_clean(load(TABLE | {"episode": IDS // 2, "is_first": STEPS == 0}, ends="terminated"), final=False)


def test_ends_beyond_the_rows_are_blamed_on_their_key():
    with pytest.raises(ValueError, match=r"its episode_ends.*\[23, 13, 54\].*79 rows"):
        load({"obs": OBS, "actions": ACTIONS, "episode_ends": [23, 36, 90]})


@pytest.mark.parametrize("lengths", [[39.5, 39.5], [0, 79], [80, -1]])
def test_lengths_that_add_up_but_are_no_lengths_are_refused(lengths):
    with pytest.raises(ValueError, match=r"its episode_lengths.*do not divide"):
        load({"obs": OBS, "actions": ACTIONS, "episode_lengths": lengths})


def test_rows_that_go_on_after_an_end_are_not_taken_for_padding():
    """Two environments whose episodes are so short that their observations show no order."""
    rng = np.random.default_rng(0)
    log = {"obs": rng.integers(20, size=(40, 2, 3)), "actions": rng.integers(2, size=(40, 2))}
    log["dones"] = rng.random((40, 2)) < 0.7
    with pytest.raises(ValueError, match="time_major"):
        load(log)
    log["actions"][log["dones"][:, 0], 1] = 0
    assert load(log).n_episodes == 40


def lake_log(slippery):
    """30 steps of 40 environments, each reset within the step."""
    envs, rng = [gym.make("FrozenLake-v1", is_slippery=slippery) for _ in range(40)], np.random.default_rng(0)
    states, rows = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)], []
    for actions in rng.integers(4, size=(30, 40)):
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        rows.append((states, actions, [step[2] for step in steps]))
        states = [env.reset()[0] if step[2] else step[0] for env, step in zip(envs, steps, strict=True)]
    return dict(zip(("obs", "actions", "dones"), map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("slippery", [False, True])
def test_a_discrete_log_of_more_environments_than_steps(slippery):
    log = lake_log(slippery)
    for source in (log, {name: values.T for name, values in log.items()}):
        steps = load(source).transitions()
        assert len(steps) == (~log["dones"][:-1]).sum()
        assert set(np.abs(steps.next_obs - steps.obs).tolist()) == {0, 1, 4}


@pytest.mark.parametrize("n_steps", [2, 3, 4])
def test_a_log_of_very_few_steps_is_not_read_as_so_many_episodes(n_steps):
    log = {name: values[-n_steps:] for name, values in lake_log(slippery=True).items()}
    with pytest.raises(ValueError, match="time_major"):
        load(log)
    assert len(load(log, time_major=True).transitions()) >= (~log["dones"][:-1]).sum()


def test_a_few_rows_whose_step_numbers_rise_down_the_first_axis_are_time():
    steps = np.arange(3)[:, None] + np.zeros(10, int)
    log = {"obs": np.stack([steps, steps * 0 + np.arange(10)], axis=-1), "actions": steps % 2, "step": steps}
    found = load(log).transitions()
    assert (found.next_obs - found.obs).tolist() == [[1, 0]] * 20


def test_a_vector_logs_last_row_keeps_no_reset_observation():
    log = vector_log(0, 3, "SameStep")
    count = np.flatnonzero(log["terminated"].any(axis=1))[-1] + 1
    assert n_impossible(load({name: values[:count] for name, values in log.items()})) == 0


def test_nor_where_all_environments_time_out_in_that_row():
    pendulums = as_vec_env(gym.make("Pendulum-v1", max_episode_steps=30))
    pendulums.seed(0)
    obs = np.array([[pendulums.reset()[0]] + [pendulums.step([[0.5]])[0][0] for _ in range(30)] for _ in range(4)])
    log = {"obs": obs[:, :-1], "next_obs": obs[:, 1:], "truncated": np.tile(np.arange(30) == 29, (4, 1))}
    loaded = load({name: values.swapaxes(0, 1) for name, values in log.items()})
    assert len(loaded) == 4 * 29 and "keep_final_observations=True" in loaded.summary()


def test_episode_numbers_that_repeat_are_named():
    with pytest.raises(ValueError, match=r"numbers \[0, 1\] repeat.*episode_ids=False"):
        load(INPUTS / "lerobot_numbered_twice")
    with pytest.raises(ValueError, match=r"numbers \[0, 1\] repeat"):
        load(TABLE | {"episode": IDS % 2})


def test_successes_are_read_and_training_is_told_of_failures():
    assert load(INPUTS / "maniskill_long.h5").successes.tolist() == [True] * 3
    isaac = load(INPUTS / "isaac_one_failed.hdf5", observations=["joint_pos"])
    assert isaac.successes.tolist() == [True, False, True] and "successes: 2 of 3" in isaac.summary()
    env = Noise(gym.spaces.Box(-99, 99, (4,)), gym.spaces.Box(-99, 99, (2,)))
    assert any(
        re.match("1 of the 3 .*successful_only=True", text) for text in expert_data(isaac, as_vec_env(env)).warnings
    )


@pytest.mark.parametrize(
    "source",
    [
        TABLE | {"is_success": ENDS & (IDS != 2)},
        TABLE | {"success": [1, 1, 0, 1]},
        [{"obs": OBS[index == IDS], "actions": ACTIONS[index == IDS], "success": index != 2} for index in range(4)],
        [{"steps": [(obs, 1) for obs in OBS[index == IDS]], "success": index != 2} for index in range(4)],
    ],
)
def test_successes_of_steps_or_of_episodes(source):
    assert load(source).successes.tolist() == [True, True, False, True]


def test_lerobots_other_columns_and_names(tmp_path):
    shutil.copytree(INPUTS / "lerobot_gamepad", root := tmp_path / "set")
    frame = pd.read_parquet(file := next(root.rglob("*.parquet")))
    frame.assign(**{"next.success": frame.index == 18, "observation.effort": 0.5}).to_parquet(file)
    loaded = load(root)
    assert loaded.successes.tolist() == [True, False] and "action names: delta_x, delta_y" in loaded.summary()
    assert "Not used: ['timestamp', 'index', 'observation.effort']" in loaded.summary()


def unused(source, **hints):
    return set(re.findall(r"'(.*?)'", re.search("Not used: (.*)", load(source, **hints).summary())[1]))


def test_everything_that_is_not_read_is_listed(tmp_path):
    extras = {f"sensor_{index}": OBS[:, 0] for index in range(20)} | {"time": IDS, "env": "CartPole", "mask": IDS}
    assert unused(TABLE | extras | {"success": 0.9}) == {*extras, "success"}
    assert unused(OBS, observations=[0, 1], actions=False) == {"column 2", "column 3"}
    assert unused({"robot": "arm", "episodes": [{"seed": 1, "steps": [(obs, 1) for obs in OBS]}]}) == {"robot", "seed"}
    with h5py.File(tmp_path / "demos.h5", "w") as file:
        file.update({f"demo_{index}/{key}": OBS for index in range(2) for key in ("obs", "actions", "torques")})
        file.update({"demo_1/late": OBS, "calibration": [1]})
        file["demo_1"].attrs["seed"] = 3
    assert unused(tmp_path / "demos.h5") == {"torques", "late", "calibration", "attribute seed"}
    steps = {"obs": OBS, "acts": ACTIONS, "rews": None, "infos": [{}] * len(OBS)}
    assert unused([SimpleNamespace(**steps)]) == unused(SimpleNamespace(**steps, next_obs=NEXT_OBS)) == {"infos"}


@pytest.fixture(params=[2, 3])
def store(tmp_path, request):
    """As Diffusion Policy writes it."""
    zarr = pytest.importorskip("zarr", minversion="3")
    group = zarr.open_group(str(path := tmp_path / "pusht.zarr"), mode="w", zarr_format=request.param)
    for name, values in {"data/state": OBS, "data/action": ACTIONS + 0.5, "data/img": OBS}.items():
        group.create_array(name, data=values, chunks=(20, *values.shape[1:]))
    group["meta/episode_ends"] = np.cumsum(LENGTHS)
    return path


def test_a_zarr_stores_attributes_are_listed(store):
    group = pytest.importorskip("zarr").open_group(str(store))
    group.attrs["fps"] = 10
    group["meta"].attrs["operator"] = 2
    group["data/state"].attrs["task"] = "lift the pickle"
    assert unused(store) == {"img", "attribute fps", "attribute operator", "attribute task"}


def test_a_missing_zarr_chunk_is_reported(store):
    max(file for file in (store / "data/state").rglob("[0-9]*") if file.is_file()).unlink()
    with pytest.raises(ValueError, match=r"'data/state'.* 1 missing chunks"):
        load(store)
    assert not load(store, allow_missing_chunks=True).transitions().obs[-1].any()


def test_a_codec_that_we_lack_matters_only_for_its_array(store):
    metadata = json.loads((file := next((store / "data/img").glob("*zarr*"))).read_text())
    unknown = {"compressor": {"id": "imagecodecs_jpeg2k"}}
    file.write_text(json.dumps(metadata | (unknown if "compressor" in metadata else {"codecs": [{"name": "jpeg2k"}]})))
    assert load(store).episode_lengths.tolist() == LENGTHS and unused(store) == {"img"}
    with pytest.raises(ValueError, match=r"'data/img'.*codec.*jpeg2k"):
        load(store, observations="img")


@pytest.mark.parametrize(
    "name", ["demos.hdf5", "log.csv", "a.pkl", "folder/obs.npy", "set/data/chunk-000/file-000.parquet"]
)
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    shutil.copytree(INPUTS / "lerobot_plural", tmp_path / "set")
    (tmp_path / "folder").mkdir()
    shutil.copy(INPUTS / "lfs_pointer.hdf5", tmp_path / name)
    with pytest.raises(ValueError, match=f"{name.rpartition('/')[2]} is a Git LFS pointer.*git lfs pull"):
        load(tmp_path / name.partition("/")[0])


def test_an_old_torch_opens_no_file_unasked(tmp_path, monkeypatch):
    th.save({"obs": th.tensor(OBS)}, tmp_path / "a.pt")
    monkeypatch.setattr(th, "__version__", "2.5.1+cpu")
    with pytest.raises(ValueError, match=r"before 2\.6.*allow_pickle=True"):
        load(tmp_path / "a.pt")
    assert len(load(tmp_path / "a.pt", allow_pickle=True)) == 79


def replayed(demonstrations, name="MountainCar-v0"):
    return examine(demonstrations, as_vec_env(name), name)[-1]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("observation_after_action.npz", {"action_shift": 1}),
        ("past_the_goal.npz", {"terminal_when": "MountainCar-v0"}),
        ("unmarked_resets.npz", {"cut_at_resets": True}),
    ],
)
def test_the_replay_names_the_hint_under_which_all_match(name, hint):
    assert "With the hint {}={}, all ".format(*next(iter(hint.items()))) in replayed(load(INPUTS / name))
    repaired = load(INPUTS / name, **hint)
    assert replayed(repaired).startswith("replay: all")
    assert expert_data(repaired, as_vec_env("MountainCar-v0")).episodes.terminated.all()


def test_the_replay_combines_repairs():
    with np.load(INPUTS / "past_the_goal.npz") as file:
        late = {"obs": file["observations"][:, 1:], "actions": file["actions"][:, :-1]}
    assert "hints action_shift=1 and terminal_when=MountainCar-v0, all" in replayed(load(late))


def test_the_replay_blames_a_termination_only_where_there_is_one():
    assert "terminates by step 121 of episode 0" in replayed(load(INPUTS / "past_the_goal.npz"))
    assert "terminates" not in replayed(load(INPUTS / "observation_after_action.npz"))
    with pytest.raises(ValueError, match="cut_at_resets must be True"):
        load(INPUTS / "unmarked_resets.npz", cut_at_resets=1)


def test_the_environment_finds_resets_that_the_observations_hide():
    steps = Demonstrations.record(balance, gym.make("CartPole-v1", max_episode_steps=30), 6, seed=0).transitions()
    joined = {"obs": steps.obs, "actions": steps.actions}
    assert "cut_at_resets=CartPole-v1, all" in replayed(load(joined), "CartPole-v1")
    assert load(joined, cut_at_resets="CartPole-v1").episode_lengths.tolist() == [30] * 6


@pytest.mark.parametrize(
    ("lengths", "hints", "terminated"),
    [
        ([30, 30], {}, [1, 1]),
        ([30, 20, 30, 200], {}, [1, 1, 1, 0]),
        ([30, 30, 20, 30], {}, [0, 0, 1, 0]),
        ([30, 30], {"time_limit": 30}, [0, 0]),
        ([200, 200, 20], {"action_shift": 1}, [0, 0, 1]),
    ],
)
def test_below_the_environments_time_limit_equal_lengths_are_time_outs_only_beyond_chance(lengths, hints, terminated):
    rng = np.random.default_rng(0)
    columns = {"obs": rng.uniform(-1, 1, (sum(lengths), 3)), "actions": rng.uniform(-2, 2, (sum(lengths), 1))}
    loaded, env = load(columns, episode_length=lengths, **hints), as_vec_env("Pendulum-v1")
    assert expert_data(loaded, env).episodes.terminated.tolist() == terminated
    assert expert_data(loaded.select(0), env).episodes.terminated.tolist() == terminated[:1]
