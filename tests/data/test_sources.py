"""The same CartPole episodes, in each shape that people keep them in."""

import json
from collections import deque, namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch as th

from sb3_adversarial import Demonstrations
from tests.cartpole import (
    ACTIONS,
    ENDS,
    IDS,
    INPUTS,
    LENGTHS,
    NEXT_OBS,
    OBS,
    PAIRS,
    REWARDS,
    SPANS,
    TABLE,
    assert_is_clean,
    n_impossible,
)

load = Demonstrations.load
STEPS = list(zip(OBS, ACTIONS.tolist(), REWARDS.tolist(), NEXT_OBS, ENDS.tolist(), strict=True))
STEP_DICTS = [dict(zip(("state", "action", "reward", "next_state", "done"), step, strict=True)) for step in STEPS]
Step = namedtuple("Step", ["state", "action", "reward", "next_state", "done"])


def padded(parts, fill=0):
    width = max(map(len, parts)) + 3
    return np.array([np.concatenate([part, np.full((width - len(part), *part.shape[1:]), fill)]) for part in parts])


def by_episode(values):
    return [values[span] for span in SPANS]


def as_json(value):
    return json.dumps(value, default=lambda array: array.tolist())


@pytest.mark.parametrize(
    ("name", "hints", "final"),
    [
        ("clean.npz", {}, True),
        ("steps.jsonl", {}, True),
        ("godot.json", {}, True),
        ("groups.h5", {}, True),
        ("env_column.csv", {}, False),
        ("reordered", {}, False),
        ("timestamp_ids.csv", {}, False),
        ("text_actions.csv", {"action_map": {"left": 0, "right": 1}}, False),
        ("text_actions.csv", {"action_map": ["left", "right"]}, False),
    ],
)
def test_files_that_people_have(name, hints, final):
    assert_is_clean(load(INPUTS / name, **hints), final)


def test_cleanrl_arrays():
    demonstrations = load(INPUTS / "time_by_env.npz")
    assert demonstrations.episode_lengths.tolist() == [13, 47, 13, 47, 28, 21, 11]
    assert len(demonstrations) == 173 and n_impossible(demonstrations) == 0
    assert "7 (4 terminated)" in demonstrations.summary()


@pytest.mark.parametrize(
    ("name", "hints", "message"),
    [
        ("open_quote.csv", {}, "row 61, opens a quote"),
        ("totals_row.csv", {}, "row 81"),
        ("text_actions.csv", {}, r"action_map=\{'left': 0, 'right': 1\}"),
        ("text_actions.csv", {"action_map": {"left": 0}}, "row 2, column 'action' holds 'right'"),
    ],
)
def test_files_that_are_refused(name, hints, message):
    with pytest.raises(ValueError, match=message):
        load(INPUTS / name, **hints)


WITH_FINALS = {
    "(s, a, r, s2, done)": STEPS,
    "(s, a, s2, r, done)": [(s, a, s2, r, done) for s, a, r, s2, done in STEPS],
    "(s, s2, a, r, done) as floats": [[s, s2, a, r, float(done)] for s, a, r, s2, done in STEPS],
    "Gymnasium's five and more": [(s, a, s2, r, done, False, {}) for s, a, r, s2, done in STEPS],
    "no flags": [(s, a, s2) for s, a, _, s2, _ in STEPS],
    "step dicts": STEP_DICTS,
    "named tuples in a deque": deque(Step(*step) for step in STEPS),
    "pairs": PAIRS,
    "pairs of lists": [[obs.tolist(), actions.tolist()] for obs, actions in PAIRS],
    "a pair of lists of episodes": ([obs for obs, _ in PAIRS], [actions for _, actions in PAIRS]),
    "episode dicts": [{"obs": obs, "actions": actions, "seed": 3} for obs, actions in PAIRS],
    "episode dicts with a return": [{"obs": obs, "actions": a, "reward": 9.0} for obs, a in PAIRS],
    "episodes of tuples": by_episode(STEPS),
    "episodes of dicts": by_episode(STEP_DICTS),
    "episodes with a list of steps": {"env": "CartPole", "episodes": [{"steps": s} for s in by_episode(STEP_DICTS)]},
    "episodes by name": {f"run_{i}": {"obs": obs, "actions": a} for i, (obs, a) in enumerate(PAIRS)},
    "numbered arrays": {
        f"{k}_{i}": x for i, pair in enumerate(PAIRS) for k, x in zip(("obs", "act"), pair, strict=True)
    },
    "columns in a tuple": (OBS, ACTIONS, REWARDS, NEXT_OBS, ENDS),
    "RLlib's batches": [
        {"type": "SampleBatch", "obs": OBS[rows], "new_obs": NEXT_OBS[rows], "actions": ACTIONS[rows]}
        | {"terminateds": ENDS[rows], "truncateds": ENDS[rows] & False, "eps_id": 10**17 - IDS[rows]}
        for rows in (slice(36), slice(36, None))
    ],
    "flat, with each final observation among the rows": {
        "obs": np.concatenate([obs for obs, _ in PAIRS]),
        "actions": ACTIONS,
        "dones": ENDS,
    },
    "T + 1 observations and lengths": {
        "obs": padded([obs for obs, _ in PAIRS]),
        "actions": padded(by_episode(ACTIONS)),
        "lengths": LENGTHS,
    },
}
WITHOUT_FINALS = {
    "(s, a, r, done)": [(s, a, r, done) for s, a, r, _, done in STEPS],
    "episodes of (s, a)": by_episode([step[:2] for step in STEPS]),
    "pairs of one length": [(obs[:-1], actions) for obs, actions in PAIRS],
    "columns": TABLE,
    "success in only the last steps": [
        {"obs": s, "action": a, "done": done} | ({"success": True} if done else {}) for s, a, _, _, done in STEPS
    ],
    "flat dicts": pd.DataFrame(TABLE).to_dict("records"),
    "DataFrame.to_dict": pd.DataFrame(TABLE).to_dict(),
    "zeros as padding": {"obs": padded(by_episode(OBS)), "actions": padded(by_episode(ACTIONS))},
    "NaN as padding": {"obs": padded(by_episode(OBS), np.nan), "actions": padded(by_episode(ACTIONS), np.nan)},
    "-1 after the end": {name: padded(by_episode(x), -1) for name, x in (("obs", OBS), ("actions", ACTIONS))}
    | {"dones": padded(by_episode(ENDS))},
    "a mask": {
        "obs": padded(by_episode(OBS), 3),
        "actions": padded(by_episode(ACTIONS)),
        "mask": padded(by_episode(ENDS | True), False),
    },
    "-1 as padding": {"obs": padded(by_episode(OBS), -1), "actions": padded(by_episode(ACTIONS), -1)},
    "a buffer that was not filled": {
        name: padded([values])[0] for name, values in (("obs", OBS), ("actions", ACTIONS), ("dones", ENDS))
    },
    "each row says how its episode ended": TABLE | {"terminated": np.ones(79, bool)},
}


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("name", [*WITH_FINALS, *WITHOUT_FINALS])
def test_what_is_built_in_a_loop(tmp_path, name, as_file):
    source = (WITH_FINALS | WITHOUT_FINALS)[name]
    if as_file:
        (tmp_path / "log.json").write_text(as_json(list(source) if isinstance(source, deque) else source))
    assert_is_clean(load(tmp_path / "log.json" if as_file else source), name in WITH_FINALS)


def test_a_pair_of_arrays_is_one_episode():
    steps = load(PAIRS[0]).transitions()
    np.testing.assert_array_equal(steps.next_obs, NEXT_OBS[:23])
    same_width = load((OBS[:9, :2], OBS[:9, 2:])).transitions()
    np.testing.assert_array_equal(same_width.actions, OBS[:8, 2:])
    assert load([obs for obs, _ in PAIRS]).episode_lengths.tolist() == [24, 14, 12, 33]


def test_positions_overrule_the_guess():
    swapped = [(s, r, a, done) for s, a, r, _, done in STEPS]
    with pytest.raises(ValueError, match="actions=2, rewards=1"):
        load(swapped)
    assert_is_clean(load(swapped, actions=2, rewards=1, dones=3), final=False)


def test_dict_observations_in_steps():
    steps = [{"obs": {"cart": s[:2], "pole": {"all": s[2:]}}, "action": a, "done": d} for s, a, _, _, d in STEPS]
    for source in (
        steps,
        [{"obs": [x["obs"] for x in e], "action": [x["action"] for x in e]} for e in by_episode(steps)],
    ):
        np.testing.assert_equal(load(source).transitions().obs, {"cart": OBS[~ENDS, :2], "pole/all": OBS[~ENDS, 2:]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([*STEP_DICTS[:5], {"state": OBS[5]}], "Item 5 has no"),
        ([*STEPS[:5], STEPS[5][:3]], "Item 5 is"),
        ([step | {"state": OBS[0, : 3 + (i != 7)]} for i, step in enumerate(STEP_DICTS)], "differ in shape"),
        ([{"obs": obs[:-3], "actions": actions} for obs, actions in PAIRS], "rows"),
        ({"obs": "BCJNGGhA" + "x" * 9999, "actions": ACTIONS}, "output_compress_columns"),
        ({f"sensor_{i}": np.zeros(3) for i in range(1000)}, "observations="),
        ([], "empty"),
    ],
)
def test_a_bad_list_gets_a_short_message(source, message):
    with pytest.raises(ValueError, match=message) as caught:
        load(source)
    assert len(str(caught.value)) < 500


def test_data_frames():
    frame = pd.DataFrame(TABLE)
    assert_is_clean(load(frame), final=False)
    assert_is_clean(load(frame.set_index("episode")), final=False)
    assert_is_clean(load([frame[:36], frame[36:][frame.columns[::-1]]]), final=False)
    assert_is_clean(load(pd.DataFrame(STEP_DICTS)))
    assert_is_clean(load(pd.DataFrame(STEP_DICTS).astype(str)))
    with pytest.raises(ValueError, match="row 4, column 'obs_1' is missing"):
        load(frame.assign(obs_1=frame["obs_1"].mask(frame.index == 4)))


def test_torch_files(tmp_path):
    tensors = {"states": padded(by_episode(OBS), 7), "actions": padded(by_episode(ACTIONS), 1), "lengths": LENGTHS}
    for is_zip in (True, False):
        th.save({k: th.tensor(v) for k, v in tensors.items()}, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
        assert_is_clean(load(tmp_path / "a.pt"), final=False)
    th.save([(th.tensor(obs, requires_grad=True), th.tensor(actions)) for obs, actions in PAIRS], tmp_path / "b.pt")
    assert_is_clean(load(tmp_path / "b.pt"))
    th.save(PAIRS, tmp_path / "c.pt")
    with pytest.raises(ValueError, match="allow_pickle=True"):
        load(tmp_path / "c.pt")
    assert_is_clean(load(tmp_path / "c.pt", allow_pickle=True))


def test_diffusion_policy_zarr(tmp_path):
    zarr = pytest.importorskip("zarr")
    group = zarr.open_group(str(tmp_path / "pusht.zarr"), mode="w")
    arrays = {"data/state": OBS, "data/action": ACTIONS, "data/img": np.zeros((79, 4, 4, 3), np.uint8)}
    for name, values in (arrays | {"meta/episode_ends": np.cumsum(LENGTHS)}).items():
        group[name] = values
    assert_is_clean(load(tmp_path / "pusht.zarr"), final=False)
    assert load(tmp_path / "pusht.zarr", observations={"rgb": "data/img"}).transitions().obs["rgb"].shape[1:] == (
        4,
        4,
        3,
    )


def groups(path, name, episodes):
    with pytest.importorskip("h5py").File(path / "demos.h5", "w") as file:
        for index, episode in enumerate(episodes):
            file.update({f"{name}{5 * index}/{key}": values for key, values in episode.items()})
    return path / "demos.h5"


def test_isaac_lab_and_the_hint_for_actions(tmp_path):
    episodes = [
        {"obs": obs[:-1], "actions": 1 - actions, "processed_actions": actions, "states/cart/pose": obs[1:]}
        for obs, actions in PAIRS
    ]
    assert_is_clean(load(groups(tmp_path, "data/demo_", episodes), actions="processed_actions"), final=False)


def test_maniskill_with_a_group_of_observations(tmp_path):
    episodes = [
        {"obs/agent/qpos": obs[:, :2], "obs/extra/pose": obs[:, 2:], "actions": actions}
        | {"terminated": np.isin(np.arange(len(actions))[::-1], [0, 1, 3])}
        for obs, actions in PAIRS
    ]
    assert_is_clean(load(groups(tmp_path, "traj_", episodes), observations=["agent/qpos", "extra/pose"]))
    with pytest.raises(ValueError, match="replay_trajectory"):
        load(groups(tmp_path, "traj_", [{"actions": ACTIONS, "env_states/cube": OBS}]))


def test_parquet_with_a_row_an_episode(tmp_path):
    pytest.importorskip("pyarrow")
    rows = [{"obs": obs.tolist(), "acts": a.tolist(), "infos": ["{}"], "terminal": True} for obs, a in PAIRS]
    pd.DataFrame(rows).to_parquet(tmp_path / "train.parquet", row_group_size=1)
    assert_is_clean(load(tmp_path / "train.parquet"))
    pd.DataFrame(rows).rename(columns={"acts": "actions"}).to_parquet(tmp_path / "train.parquet")
    assert_is_clean(load(tmp_path / "train.parquet"))


@pytest.mark.parametrize(
    "pattern", ["{role}_{n}.npy", "{role}_ep{n}.npy", "run{n}_{role}.npy", "a/ep{n}/{role}.npy", "{role}/{n}.npy"]
)
def test_a_file_for_each_role_and_episode(tmp_path, pattern):
    for index, pair in enumerate(PAIRS):
        for role, values in zip(("obs", "actions"), pair, strict=True):
            (path := tmp_path / pattern.format(role=role, n=5 * index)).parent.mkdir(parents=True, exist_ok=True)
            np.save(path, values)
    (tmp_path / "config.json").write_text('{"seed": 1}')
    assert_is_clean(load(tmp_path))
    path.unlink()
    with pytest.raises(ValueError, match=r"partner|Cannot join"):
        load(tmp_path)


def test_a_file_of_actions_in_words_with_an_index_column(tmp_path):
    pd.DataFrame(OBS).to_csv(tmp_path / "obs.csv")
    pd.DataFrame({"key": np.array(["left", "right"])[ACTIONS]}).to_csv(tmp_path / "actions.csv")
    loaded = load(tmp_path, action_map=["left", "right"], episode_length=LENGTHS)
    assert_is_clean(loaded, final=False)
    assert "action names: key" in loaded.summary()


def test_imitations_transitions():
    assert_is_clean(load(SimpleNamespace(obs=OBS, acts=ACTIONS, next_obs=NEXT_OBS, dones=ENDS, infos=None)))


def test_a_flag_that_is_never_set_is_no_termination():
    obs, actions = PAIRS[0]
    assert "1 (0 terminated)" in load({"obs": obs, "actions": actions, "dones": actions * 0}).summary()


def test_a_faulty_file_among_good_ones_is_not_passed_over(tmp_path):
    pd.DataFrame(TABLE).to_csv(tmp_path / "monday.csv")
    (tmp_path / "tuesday.csv").write_text("x,y\n1,2\n")
    with pytest.raises(ValueError, match=r"tuesday\.csv.*observations="):
        load(tmp_path)


def test_the_size_limit_counts_the_whole_folder(tmp_path):
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", OBS)
    assert len(load(tmp_path, max_bytes=3 * OBS.nbytes)) == 3 * 79
    with pytest.raises(ValueError, match=r"c\.npy, with what was read before it.*raise max_bytes"):
        load(tmp_path, max_bytes=3 * OBS.nbytes - 1)


def test_hints_on_our_own_file_work_or_are_refused(tmp_path):
    Demonstrations.from_arrays(OBS, ACTIONS).save(path := tmp_path / "unmarked.npz")
    assert_is_clean(load(path, episode_length=LENGTHS), final=False)
    load(TABLE).save(path)
    np.testing.assert_array_equal(load(path, observations=["obs_3", 0]).transitions().obs, OBS[~ENDS][:, [3, 0]])
    assert load(path, rewards=False, episode_length=LENGTHS).returns is None
    for hints in ({"single_episode": True}, {"dones": "end"}, {"subset": "train"}):
        with pytest.raises(ValueError, match=f"{next(iter(hints))}.* no effect"):
            load(path, **hints)


def test_names_of_dimensions_are_kept(tmp_path):
    load(INPUTS / "reordered").select([1, 2]).save(tmp_path / "saved.npz")
    saved = load(tmp_path / "saved.npz")
    assert saved._episodes.observation_names == ("obs_x", "obs_v", "obs_angle", "obs_spin")
    assert "observation names: obs_x, obs_v, obs_angle, obs_spin" in saved.summary()
    assert "action names: action" in saved.summary()
    assert "names" not in load(INPUTS / "clean.npz").summary()


def test_columns_that_cannot_be_matched_by_name_are_refused():
    first, second = ({"obs_x": OBS[:, 0], "obs_y": OBS[:, 1]}, {"obs_y": OBS[:, 1], "obs_z": OBS[:, 2]})
    with pytest.raises(ValueError, match="same names"):
        load([pd.DataFrame(first), pd.DataFrame(second)])


def test_next_observations_are_matched_by_name():
    columns = {f"obs_{name}": OBS[:, i] for i, name in enumerate("xvaw")}
    columns |= {f"next_obs_{name}": NEXT_OBS[:, i] for i, name in reversed(list(enumerate("xvaw")))}
    assert_is_clean(load(pd.DataFrame(columns | {"action": ACTIONS, "done": ENDS})))
