"""A YAML file says what the flags do, and a run's own repeats it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import A2C

from sb3_adversarial.cli import train as train_command
from sb3_adversarial.cli.parser import Parser
from sb3_adversarial.runs.configuration import OPTIONS, chosen_options
from sb3_adversarial.runs.folder import RunFolder
from sb3_adversarial.runs.launch import train
from sb3_adversarial.runs.settings import RunSettings
from sb3_adversarial.runs.yaml_files import read_yaml, write_yaml
from tests.cli.test_cli import cli  # noqa: F401
from tests.tasks import random_demonstrations, weights
from tests.test_docs import blocks
from tests.third_party import Walk

pytestmark = pytest.mark.usefixtures("cli")
TASK = "env: CartPole-v1\ndemos: expert.npz\n"


def read(text, encoding="utf-8", **overrides):
    Path("run.yaml").write_text(text, encoding)
    return chosen_options(Path("run.yaml"), overrides)


def test_every_flag_is_a_key():
    train_command.add_arguments(parser := Parser())
    assert vars(parser.parse_args([])) == dict.fromkeys([*OPTIONS, "config"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_type_it(encoding):
    text = """
steps: !!float 1e5  # é
save-freq: 20_000
--seed: 010
algo: sac
preset: None
normalize: yes
out: 2026-01-01
hint:
model-arg: &shared
  learning-rate: 1e-3
  buffer_size: 1.5E5
  ent_coef: .01
  gamma: 1.
  policy_kwargs: {net_arch: [64, 64]}
  target_kl: None
env_arg: {<<: {a: 1, b: 2}, b: "1e3", time: 1:30}
"""
    model = {"learning_rate": 0.001, "buffer_size": 150_000, "ent_coef": 0.01, "gamma": 1.0}
    expected = {"steps": 100_000, "save_freq": 20_000, "seed": 10, "algo": "SAC", "preset": "none", "normalize": True}
    expected |= {"out": "2026-01-01", "hint": {}}
    expected |= {"model_arg": model | {"policy_kwargs": {"net_arch": [64, 64]}, "target_kl": None}}
    expected |= {"env_arg": {"a": 1, "b": "1e3", "time": "1:30"}}
    assert repr(read(text, encoding)) == repr(expected)  # Which tells 1 from 1.0.


TRICKY = st.sampled_from(["1e5", "None", "no", "010", "", "~", "<<", "1:30", "a: b", " x", "#"])
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text("019e.-_:#é \n'", max_size=5)
    | TRICKY
)


@given(st.lists(SCALARS | st.dictionaries(TRICKY, SCALARS, max_size=2), max_size=8))
def test_what_is_written_is_read_back(tmp_path_factory, values):
    write_yaml(path := tmp_path_factory.getbasetemp() / "any.yaml", {"values": values}, "A comment.")
    assert repr(read_yaml(path)) == repr({"values": values})


def aliases(levels, width):
    lists = (f"  a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * width)}]" for level in range(levels))
    return "\n".join(["env_arg:", "  a0: &a0 x", *lists])


def test_keys_that_look_like_booleans_stay_text():
    found = read("env_arg: {on: yes, codes: {on: 1, off: 0, no: 2, null: 3}}")
    assert found == {"env_arg": {"on": True, "codes": {"on": 1, "off": 0, "no": 2, "null": 3}}}


def test_a_models_arguments_get_the_types_that_it_declares():
    settings = RunSettings.from_options(read(TASK + "model_arg: {target_kl: none, n_epochs: 2.0, gamma: 1}"))
    assert repr(settings.model_kwargs()) == repr({"target_kl": None, "n_epochs": 2, "gamma": 1})
    settings = RunSettings.from_options(read(TASK + "algo: SAC\nmodel_arg: {train_freq: [1, episode], ent_coef: auto}"))
    assert settings.model_kwargs() == {"train_freq": (1, "episode"), "ent_coef": "auto"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stpes: 5", "'stpes'. Did you mean 'steps'"),
        ("gamma: 0.9", "under model_arg"),
        ("n_timesteps: 5", "called 'steps'"),
        ("n_envs: 2\nseed: 1\nn-envs: 3", "'n-envs' is given twice, on lines 1 and 3"),
        ("model_arg: {gamma: 1, gamma: 0}", "'gamma' is given twice"),
        ("steps: 100,000", "steps must be"),
        ("steps: 0", "at least 1"),
        ("seed: 1.5", "whole number"),
        ("normalize: maybe", "True or False"),
        ("vec_env: subprocess", "Did you mean 'subproc'"),
        ("executor: ray", "slurm"),
        ("model_arg: [gamma=0.9]", "'key: value' pairs"),
        ("model_arg:\n\tgamma: 1", "line 2"),
        ("steps:5", "space after each colon"),
        ("", "lines such as"),
        ("A-v0: {steps: 1}\nB-v0: {steps: 2}", "sections for A-v0, B-v0"),
        ("model_arg: {policy_kwargs: 'dict(net_arch=[8])'}", "Python code"),
        (f"{TASK}model_arg:\n  gamma:\n", "gamma takes a number, not an empty value"),
        (f"{TASK}model_arg: {{n_epochs: 2.5}}", "n_epochs takes a whole number, not 2.5"),
        (f"{TASK}model_arg: {{n_epochs: 0}}", "n_epochs must be a finite number of at least 1"),
        (f"{TASK}model_arg: {{target_kl: low}}", "not the text 'low'"),
        ("env_arg: {rewards: {1: 5}}", "has the key 1"),
        ("? [a]\n: 1", "must be a name"),
        ("env_arg: &loop {self: *loop}", "inside itself"),
        pytest.param(f"seed: {'[' * 1000}", "limit of 32 levels", id="brackets"),
        pytest.param(aliases(9, 9), "limit of 200,000 characters", id="wide aliases"),
        pytest.param(aliases(40, 1), "limit of 32 levels", id="deep aliases"),
        pytest.param("#" * 200_001, "limit of 200,000 characters", id="long"),
        ("seed: !!python/object/apply:os.mkdir [ran]", "Python tags are not run"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_made(cli, text, cause):  # noqa: F811
    Path("run.yaml").write_text(text)
    assert cause in cli("train", "--config", "run.yaml", status=1)
    assert [path.name for path in Path().iterdir()] == ["run.yaml"]


def test_overrides_win_key_by_key_and_choose_a_section():
    text = "A-v0: &a {steps: 5, stop_distance: 1, model_arg: {gamma: 0.5, n_steps: 4}}\nB-v0: {<<: *a, steps: 6}"
    found = read(text, env="B-v0", stop_distance=None, model_arg={"gamma": 0.9})
    assert found == {"env": "B-v0", "steps": 6, "model_arg": {"gamma": 0.9, "n_steps": 4}}
    assert read("A-v0: {seeds: 2}") == {"env": "A-v0", "seeds": 2}
    assert read("preset: fast\nalgo: PPO", preset="frugal") == {"preset": "frugal"}
    with pytest.raises(ValueError, match="import path"):
        train(model_arg={"policy_kwargs": {"activation_fn": th.nn.ReLU}})


def test_a_runs_own_file_repeats_it_wherever_it_is_moved(cli):  # noqa: F811
    steps = random_demonstrations(Walk()).transitions()
    np.savez("log.npz", x=steps.obs, u=steps.actions)
    Path("first.yaml").write_text(
        "env: tests.third_party:Walk-v0\ndemos: log.npz\nalgo: a2c\nsteps: 8\nnormalize: true\nout: first\n"
        "hint: {observations: x, actions: u, episode_length: 4}\n"
        "model_arg: {n_steps: 8, learning_rate: 1e-5}\ncallback_arg: {gradient_steps: 1}"
    )
    cli("train", "--config", "first.yaml", "--steps", 32, "--seed", 3, "--no-normalize", "--model-arg", "gamma=.5")
    Path("log.npz").unlink()
    shutil.move("first", "moved")
    cli("train", "--config", "moved/config.yaml", "--out", "again")
    (other,) = train("moved/config.yaml", seed=4)
    first, again, other = (A2C.load(Path(name, "model.zip"), device="cpu") for name in ("moved", "again", other))
    assert (again.num_timesteps, again.gamma, again.learning_rate) == (32, 0.5, 1e-5)
    assert not RunFolder(Path("again")).settings.normalize
    assert th.equal(weights(first.policy), weights(again.policy))
    assert not th.equal(weights(first.policy), weights(other.policy))
    assert "40 steps" in cli("train", "--config", "moved/config.yaml", "--resume", "moved", "--steps", 40)
    assert read_yaml(Path("moved/config.yaml"))["steps"] == 40


def test_the_manuals_file_is_valid():
    (text,) = blocks("many-runs.md", "yaml")
    assert read(text)["model_arg"]["learning_rate"] == 3e-4
