"""Random episodes, written in every layout, come back as exactly their transitions."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from sb3_adversarial import Demonstrations

h5py = pytest.importorskip("h5py")
zarr = pytest.importorskip("zarr")
pytest.importorskip("pyarrow")


class Recording:
    """A point that its actions move. Each episode starts afresh, or exactly where the one before it ended."""

    def __init__(self, seed, episodes):
        rng, self.pairs = np.random.default_rng(seed), []
        for length, goes_on in episodes:
            start = self.pairs[-1][0][-1] if goes_on and self.pairs else rng.normal(size=3)
            actions = rng.uniform(-1, 1, (length, 2))
            self.pairs.append((start + 0.05 * np.cumsum([[0, 0, 0], *np.c_[actions, np.ones(length)]], 0), actions))
        self.lengths = [length for length, _ in episodes]
        self.ids = np.repeat(np.arange(len(episodes)), self.lengths)
        self.steps = np.concatenate([np.arange(length) for length in self.lengths])
        self.ends = np.append(np.diff(self.ids) > 0, True)
        self.obs = np.concatenate([obs[:-1] for obs, _ in self.pairs])
        self.next_obs = np.concatenate([obs[1:] for obs, _ in self.pairs])
        self.actions = np.concatenate([actions for _, actions in self.pairs])
        self.flat = {"obs": self.obs, "actions": self.actions}
        self.whole = self.flat | {"next_obs": self.next_obs, "terminated": self.ends}

    def table(self, **marks):
        vectors = {f"{name}_{i}": part for name, values in self.flat.items() for i, part in enumerate(values.T)}
        return pd.DataFrame(vectors | marks)

    def padded(self, part):
        width = max(self.lengths) + 2 - part
        return np.array([np.pad(pair[part], ((0, width - len(pair[part])), (0, 0))) for pair in self.pairs])


def csv(frame, path):
    frame.to_csv(path, index=False)
    return path


def json_lines(items, path):
    path.write_text("\n".join(json.dumps(item, default=lambda array: array.tolist()) for item in items))
    return path


def groups(r, path, pattern, describe):
    with h5py.File(path, "w") as file:
        for index, pair in enumerate(r.pairs):
            file.update({f"{pattern.format(index)}/{key}": values for key, values in describe(*pair).items()})
    return path


def maniskill(obs, actions):
    steps = np.arange(len(actions))
    return {"obs": obs, "actions": actions, "truncated": steps >= 3, "terminated": steps >= len(steps) - 2}


def robomimic(obs, actions):
    return {"obs": obs[:-1], "next_obs": obs[1:], "actions": actions, "dones": np.ones(len(actions))}


def diffusion_policy(r, path):
    group = zarr.open_group(str(path), mode="w")
    group["data/state"], group["data/action"], group["meta/episode_ends"] = r.obs, r.actions, np.cumsum(r.lengths)
    return path


def lerobot(r, path):
    (path / "meta").mkdir(parents=True), (path / "data").mkdir()
    (path / "meta/info.json").write_text("{}")
    columns = {"observation.state": list(r.obs), "action": list(r.actions)}
    pd.DataFrame(columns | {"episode_index": r.ids, "frame_index": r.steps}).to_parquet(path / "data/0.parquet")
    return path


def files(r, path):
    path.mkdir()
    for index, pair in enumerate(r.pairs):
        for role, values in zip(("obs", "actions"), pair, strict=True):
            np.save(path / f"{role}_{index}.npy", values)
    return path


def rllib(r, path):
    columns = r.whole | {"eps_id": r.ids + 10**17, "t": r.steps}
    return json_lines(({k: v[i : i + 7] for k, v in columns.items()} for i in range(0, len(r.ids), 7)), path)


def imitation(r, _):
    obs, terminal = np.concatenate([obs for obs, _ in r.pairs]), [True] * len(r.pairs)
    return {"obs": obs, "acts": r.actions, "indices": np.cumsum(r.lengths)[:-1], "terminal": terminal}


def own(r, path):
    Demonstrations.load(r.pairs).save(path)
    return path


WITH_FINALS = {
    "D4RL": lambda r, _: r.whole,
    "tuples": lambda r, _: list(zip(r.obs, r.actions, r.next_obs, r.ends.tolist(), strict=True)),
    "JSON Lines": lambda r, path: json_lines(({k: v[i] for k, v in r.whole.items()} for i in range(len(r.ids))), path),
    "pairs": lambda r, _: r.pairs,
    "objects": lambda r, _: [SimpleNamespace(obs=obs, acts=actions) for obs, actions in r.pairs],
    "padded": lambda r, _: {"obs": r.padded(0), "actions": r.padded(1), "lengths": r.lengths},
    "one vector environment": lambda r, _: {name: values[:, None] for name, values in r.whole.items()},
    "ManiSkill": lambda r, path: groups(r, path, "traj_{}", maniskill),
    "robomimic": lambda r, path: groups(r, path, "data/demo_{}", robomimic),
    **{write.__name__: write for write in (files, rllib, imitation, own)},
}
WITHOUT_FINALS = {
    "flags": lambda r, _: r.flat | {"dones": r.ends},
    "Stable-Baselines 2": lambda r, _: r.flat | {"episode_starts": r.steps == 0},
    "table with all marks": lambda r, path: csv(r.table(episode=r.ids, step=r.steps, terminated=r.ends), path),
    "table with ids": lambda r, _: r.table(episode=r.ids),
    "table with steps": lambda r, _: r.table(step=r.steps),
    "table with steps from 1, and flags": lambda r, _: r.table(step=r.steps + 1, done=r.ends),
    "interleaved table": lambda r, _: r.table(episode=r.ids, step=r.steps).sort_values(["step", "episode"]),
    "Isaac Lab": lambda r, path: groups(
        r, path, "data/demo_{}", lambda obs, actions: {"obs": obs[:-1], "actions": actions}
    ),
    **{write.__name__: write for write in (diffusion_policy, lerobot)},
}


@pytest.mark.parametrize("layout", [*WITH_FINALS, *WITHOUT_FINALS])
@settings(max_examples=6, phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    episodes=st.lists(st.tuples(st.integers(1, 15), st.booleans()), min_size=1, max_size=6),
    first=st.integers(30, 40),
)
def test_exactly_those_transitions(tmp_path_factory, layout, seed, episodes, first):
    r = Recording(seed, [(first, False), *episodes])
    loaded = Demonstrations.load((WITH_FINALS | WITHOUT_FINALS)[layout](r, tmp_path_factory.mktemp("layout") / "demos"))
    steps, rows = loaded.transitions(), ~r.ends | (layout in WITH_FINALS)
    assert loaded.episode_lengths.tolist() == r.lengths
    for name in ("obs", "actions", "next_obs"):
        np.testing.assert_array_equal(getattr(steps, name).reshape(rows.sum(), -1), getattr(r, name)[rows])
