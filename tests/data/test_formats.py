"""Each format gives back the same known episodes, and a bad file gets an error that names it."""

import json
import pickle
import re
import sys
import zipfile
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from sb3_adversarial import Demonstrations
from tests.episodes import ACTIONS, FLAT, IDS, LAST, LENGTHS, OBS, REWARDS, assert_is_the_sample
from tests.tasks import Noise, random_demonstrations, tiny_model, vec

h5py = pytest.importorskip("h5py")
pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
load = Demonstrations.load


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a pickle was opened",)


def npz(folder, name="expert.npz", **arrays):
    with (folder / name).open("wb") as file:
        np.savez(file, **arrays)
    return folder / name


def hdf5(folder, arrays):
    with h5py.File(folder / "expert.hdf5", "w") as file:
        file.update(arrays)
    return folder / "expert.hdf5"


def test_imitation_npz_without_reading_its_infos(tmp_path):
    columns = {"obs": np.concatenate(OBS), "acts": FLAT["actions"], "rews": FLAT["rewards"]}
    path = npz(tmp_path, **columns, indices=[4, 6], terminal=[True] * 3, infos=np.array([Bomb()]))
    assert_is_the_sample(load(path))
    assert "2 episodes timed out and 1 terminated" in load(path).summary()
    assert load(path, ends="terminated").transitions().terminated.sum() == 3
    assert load(path, time_limit=2).transitions().terminated.sum() == 0


def test_imitation_arrow_folder_named_like_a_file(tmp_path):
    (folder := tmp_path / "final.npz").mkdir()
    columns = {"obs": OBS, "acts": ACTIONS, "rews": REWARDS}
    table = pa.table(
        {name: [x.tolist() for x in values] for name, values in columns.items()} | {"terminal": [True] * 3}
    )
    for name, part in (("b.arrow", table[:2]), ("a.arrow", table[2:])):
        with pa.ipc.new_stream(str(folder / name), table.schema) as writer:
            writer.write_table(part)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]}))
    assert_is_the_sample(load(folder))


def test_trajectory_objects_and_their_pickle(tmp_path):
    items = [
        SimpleNamespace(obs=o, acts=a, rews=r, terminal=True) for o, a, r in zip(OBS, ACTIONS, REWARDS, strict=True)
    ]
    assert_is_the_sample(load(items))
    (path := tmp_path / "rollouts.pkl").write_bytes(pickle.dumps(items))
    assert_is_the_sample(load(path, allow_pickle=True))


def test_stable_baselines_2(tmp_path):
    columns = {"obs": FLAT["observations"], "actions": FLAT["actions"], "rewards": FLAT["rewards"]}
    demonstrations = load(npz(tmp_path, **columns, episode_starts=np.roll(LAST, 1), episode_returns=[8, 2, 8]))
    assert_is_the_sample(demonstrations, final=False)
    assert "Stable-Baselines 2" in demonstrations.summary()


def test_openai_baselines_ragged_and_regular(tmp_path):
    def ragged(parts):
        return np.array(parts, object)

    path = npz(
        tmp_path, obs=ragged([o[:-1] for o in OBS]), acs=ragged(ACTIONS), rews=ragged(REWARDS), ep_rets=[8, 2, 8]
    )
    assert_is_the_sample(load(path, allow_pickle=True), final=False)
    regular = load(npz(tmp_path, obs=[o[:-1] for o in OBS[::2]], acs=ACTIONS[::2], rews=REWARDS[::2], ep_rets=[8, 8]))
    np.testing.assert_array_equal(regular.transitions().next_obs, np.concatenate([o[1:-1] for o in OBS[::2]]))


@pytest.mark.parametrize("container", [dict, npz, hdf5])
def test_d4rl_with_float_column_flags(tmp_path, container):
    arrays = FLAT | {name: FLAT[name][:, None].astype(float) for name in ("terminals", "timeouts")}
    source = arrays if container is dict else npz(tmp_path, **arrays) if container is npz else hdf5(tmp_path, arrays)
    assert_is_the_sample(load(source))


def test_d4rl_next_observations_that_belong_to_the_next_episode_are_dropped():
    leaked = np.concatenate([FLAT["observations"][1:], OBS[-1][-1:]])
    steps = load(FLAT | {"next_observations": leaked}).transitions()
    np.testing.assert_array_equal(steps.next_obs, np.delete(FLAT["next_observations"], [3, 5], axis=0))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_by_object_id_and_folder(tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    # More than ten, because a sort by name would put episode 10 before episode 2.
    original = random_demonstrations(gym.make("CartPole-v1"), 12)
    dataset = original.to_minari("cartpole/random-v0", "CartPole-v1")
    assert dataset.total_steps == len(original)
    for source in (dataset, "cartpole/random-v0", tmp_path / "cartpole/random-v0"):
        np.testing.assert_equal(vars(load(source).transitions()), vars(original.transitions()))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_images_are_exported_to_minari_whole_or_not_at_all(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    camera = gym.spaces.Box(0, 255, (40, 40, 3), np.uint8, seed=0)
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1").unwrapped, lambda _: camera.sample(), camera)
    env.unwrapped.spec = None
    original = random_demonstrations(env, 1)
    if minari.__version__ == "0.5.3":
        with pytest.raises(ValueError, match="lossy JPEG"):
            original.to_minari("camera-v0", env)
    else:
        exported = load(original.to_minari("camera-v0", env))
        np.testing.assert_array_equal(exported.transitions().obs, original.transitions().obs)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_decodes_its_jpeg_images(tmp_path, monkeypatch, data_format):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    frames = np.stack([np.full((40, 40, 3), level, np.uint8) for level in (0, 100, 200)])
    episode = minari.data_collector.EpisodeBuffer(
        observations=frames,
        actions=[0, 1],
        rewards=[0, 1],
        terminations=[False, True],
        truncations=[False] * 2,
        infos={},
    )
    spaces = {
        "observation_space": gym.spaces.Box(0, 255, (40, 40, 3), np.uint8),
        "action_space": gym.spaces.Discrete(2),
    }
    minari.create_dataset_from_buffers("camera-v0", [episode], data_format=data_format, **spaces)
    steps = load(tmp_path / "camera-v0").transitions()
    np.testing.assert_allclose(steps.next_obs, frames[1:], atol=2)
    assert steps.terminated.tolist() == [False, True]
    assert "lossy JPEG" in load(tmp_path / "camera-v0").summary()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_makes_no_environment_unasked(tmp_path, monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    original = random_demonstrations(gym.make("CartPole-v1"), 2)
    original.to_minari("old-v0", "CartPole-v1")
    metadata = json.loads((path := tmp_path / "old-v0/data/metadata.json").read_text())
    path.write_text(json.dumps({key: value for key, value in metadata.items() if key != "action_space"}))
    assert len(load("old-v0", allow_pickle=True)) == len(original)
    monkeypatch.setattr(gym, "make", lambda *_: pytest.fail("its entry point was run"))
    for source in ("old-v0", tmp_path / "old-v0"):
        with pytest.raises(ValueError, match=r"env_spec.*allow_pickle=True"):
            load(source)


def test_robomimic(tmp_path):
    arrays = {"mask/valid": np.array([b"demo_2"])}
    for number, obs, actions, rewards in zip((1, 2, 10), OBS, ACTIONS, REWARDS, strict=True):
        group = {"actions": actions, "rewards": rewards, "dones": np.ones(len(actions))}
        for name, rows in (("obs", obs[:-1]), ("next_obs", obs[1:])):
            group |= {f"{name}/eef": rows[:, :2], f"{name}/object": rows[:, 2:]}
        arrays |= {f"data/demo_{number}/{name}": values for name, values in group.items()}
    path = hdf5(tmp_path, arrays)
    assert_is_the_sample(load(path, observations=["eef", "object"]))
    valid = load(path, subset="valid").transitions()
    np.testing.assert_equal(valid.next_obs, {"eef": OBS[1][1:, :2], "object": OBS[1][1:, 2:]})


@pytest.mark.parametrize("files", [["episode_000000", "episode_000001", "episode_000002"], ["file-000"]])
def test_lerobot_v2_and_v3(tmp_path, files):
    frames = np.concatenate([np.arange(length) for length in LENGTHS])
    columns = {"observation.state": FLAT["observations"].tolist(), "action": FLAT["actions"].tolist()}
    table = pa.table(columns | {"episode_index": IDS, "frame_index": frames, "timestamp": frames / 30})
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").write_text('{"total_frames": 10}')
    (folder := tmp_path / "data/chunk-000").mkdir(parents=True)
    for index, name in enumerate(files):
        parquet.write_table(table.filter((index == IDS) | (len(files) == 1)), folder / f"{name}.parquet")
    assert_is_the_sample(load(tmp_path), final=False, rewards=False)


@pytest.mark.parametrize("buffer_size", [200, 24])
def test_a_replay_buffer_is_unscaled_and_its_environments_are_kept_apart(buffer_size):
    model = tiny_model("SAC", env := vec(Noise), buffer_size=buffer_size).learn(40)
    log = [step for steps in env.get_attr("log") for step in steps[-buffer_size // 2 :]]
    steps = load(model.replay_buffer).transitions()
    for found, column in zip((steps.obs, steps.actions, steps.next_obs), zip(*log, strict=True), strict=False):
        np.testing.assert_allclose(found, column, atol=1e-5)
    np.testing.assert_array_equal(steps.terminated, [step[3] for step in log])


def test_home_made_arrays(tmp_path):
    assert_is_the_sample(
        load({"states": FLAT["observations"], "acts": FLAT["actions"]}, episode_length=LENGTHS), False, False
    )
    assert_is_the_sample(load({"Obs": OBS, "Actions": ACTIONS, "Rewards": REWARDS}))
    np.save(tmp_path / "states.npy", OBS[::2])
    states = load(tmp_path / "states.npy").transitions()
    assert states.actions is None
    np.testing.assert_array_equal(states.next_obs, np.concatenate([obs[1:] for obs in OBS[::2]]))


def test_a_list_or_folder_of_files_in_natural_order(tmp_path):
    paths = [
        npz(tmp_path, f"run{n}.npz", **{k: v[i == IDS] for k, v in FLAT.items()}) for i, n in enumerate((1, 2, 10))
    ]
    (tmp_path / "README.md").write_text("notes")
    assert_is_the_sample(load(paths))
    assert_is_the_sample(load(tmp_path))


def test_content_decides_and_not_the_name(tmp_path):
    assert_is_the_sample(load(npz(tmp_path, "expert.csv", **FLAT)))


def test_an_ambiguous_file_lists_what_it_holds_and_the_hint_settles_it(tmp_path):
    path = npz(tmp_path, x=FLAT["observations"], u=FLAT["actions"], done=LAST)
    with pytest.raises(ValueError, match=r"Found: \['x', 'u', 'done'\].*observations="):
        load(path)
    with pytest.raises(ValueError, match="actions='u'"):
        load(path, observations="x")
    assert_is_the_sample(load(path, observations="x", actions="u"), final=False, rewards=False)
    with pytest.raises(ValueError, match="Did you mean 'observations'"):
        load(path, observation="x")


def test_shifted_actions_and_steps_past_the_goal():
    rows = np.array([[[0, 9], [1, 10], [2, 11], [3, 12], [3, 13]]] * 2, float)
    hints = {"observations": [0], "actions": 1, "action_shift": 1, "terminal_when": lambda obs: obs[:, 0] >= 2}
    steps = load(rows, **hints).transitions()
    assert (steps.obs[:, 0].tolist(), steps.actions.tolist()) == ([0, 1, 0, 1], [10, 11, 10, 11])
    assert steps.terminated.tolist() == [False, True, False, True]


def test_nothing_is_unpickled_unasked(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Bomb()))
    (tmp_path / "b.dat").write_bytes(pickle.dumps(Bomb()))
    np.save(tmp_path / "c.npy", np.array([Bomb()]))
    npz(tmp_path, obs=np.array([Bomb()]))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"{path.name}.*allow_pickle=True"):
            load(path)


def every_binary_file(folder):
    load(FLAT).save(folder / "own.npz")
    np.save(folder / "states.npy", OBS[::2])
    parquet.write_table(pa.table({name: values.tolist() for name, values in FLAT.items()}), folder / "steps.parquet")
    return [
        folder / "own.npz",
        folder / "states.npy",
        folder / "steps.parquet",
        npz(folder, **FLAT),
        hdf5(folder, FLAT),
    ]


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.95])
def test_a_cut_off_file_is_named(tmp_path, kept):
    for path in every_binary_file(tmp_path):
        load(path)
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
        with pytest.raises(ValueError, match=f"{re.escape(path.name)}.* (damaged|empty)"):
            load(path)


def test_the_size_limit_is_adjustable_and_holds_before_memory_is_taken(tmp_path):
    for path in every_binary_file(tmp_path):
        with pytest.raises(ValueError, match="raise max_bytes"):
            load(path, max_bytes=100)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("obs.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)})
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("observations", (10**12, 3), "f4", chunks=(10, 3))
    for name in ("huge.npz", "huge.h5"):
        with pytest.raises(ValueError, match=f"{name} declares"):
            load(tmp_path / name)


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    path = hdf5(tmp_path, FLAT)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"pip install .*\[hdf5\]"):
        load(path)
