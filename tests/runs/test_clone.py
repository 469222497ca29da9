"""``clone``, and the commands that take its folder."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_adversarial import ChunkedIQL, Demonstrations, clone
from sb3_adversarial.cli.main import main
from sb3_adversarial.runs.environment import Environment
from tests.fork import SMALL, Fork, fork_demonstrations
from tests.tasks import balance, weights

pytestmark = pytest.mark.filterwarnings("ignore:The demonstrations' observations")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status, capsys.readouterr().err
        return capsys.readouterr()[status]

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("clone") / "run"
    named = fork_demonstrations().with_names(["x", "y"], ["<to x>", "to y"])
    clone(named, path, model_arg={"cloning_steps": 300, **SMALL})
    return path


def test_the_report_gives_the_errors_beside_each_baseline(cli, folder):
    pytest.importorskip("matplotlib")
    found = json.loads(cli("report", folder, "--json"))
    assert len(found["episodes"]) == 2 and found["held_out_error"] < found["baseline_error"]
    assert found["baselines"].keys() == {"mean action", "last action", "present position"}
    assert found["baseline_error"] == min(found["baselines"].values())
    page = (folder / "report.html").read_text("utf-8")
    assert "&lt;to x&gt;" in page and "beats every baseline" in page


def test_the_baselines_have_their_closed_forms(cli):
    """Each action is the position plus 1, and the position then takes its value."""
    positions = np.tile(np.arange(40.0), 3)[:, None]
    Demonstrations.from_arrays(positions, positions + 1, episode_starts=positions[:, 0] == 0).save("ramp.npz")
    arguments = ["--model-arg", "cloning_steps=1", "--model-arg", 'policy_kwargs={"chunk_length": 2}', "--json"]
    baselines = json.loads(cli("clone", "--demos", "ramp.npz", "--out", "run", *arguments))["baselines"]
    assert baselines["present position"] == pytest.approx((40 + 2 * 39) / 79)
    assert baselines["last action"] == pytest.approx((39 + 2 * 38 + 19.5 + 18.5) / 79)


def test_it_warns_if_the_observations_do_not_explain_the_actions():
    rng = np.random.default_rng(0)
    actions = np.repeat(rng.normal(size=(6, 1)), 30, axis=0)
    data = Demonstrations.from_arrays(rng.normal(size=(180, 3)), actions, episode_starts=np.arange(180) % 30 == 0)
    with pytest.warns(UserWarning, match="does not beat a trivial baseline.*last action"):
        result = clone(data, model_arg={"cloning_steps": 20, **SMALL})
    assert result.held_out_error > result.baseline_error


def test_the_exported_file_plays_the_models_episode(cli, folder):
    runtime = pytest.importorskip("onnxruntime")
    cli("export", folder)
    session = runtime.InferenceSession(folder / "policy.onnx")
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata == {"chunk_length": 8, "observation_names": ["x", "y"], "action_names": ["<to x>", "to y"]}
    steps = Demonstrations.record(ChunkedIQL.load(folder / "model.zip"), Fork(), 1, seed=0).transitions()
    (chunks,) = session.run(None, {"obs": steps.obs[::8], "episode_step": np.array([0, 8])})
    np.testing.assert_allclose(chunks.reshape(-1, 2)[:12], steps.actions, atol=1e-4)
    np.testing.assert_allclose(session.run(None, {"obs": steps.obs[[0, 0]]})[0], chunks[[0, 0]], atol=1e-5)


def test_train_goes_on_from_its_weights_and_can_be_resumed(cli, folder):
    played = json.loads(cli("evaluate", folder, "--env", "tests.fork:Fork-v0", "--episodes", 2, "--json"))
    assert "verdict" in played
    cli("train", "--from", folder, "--env", "tests.fork:Fork-v0", "--steps", 256, "--out", "run")
    source, start = (ChunkedIQL.load(path) for path in (folder / "model.zip", "run/clone/model.zip"))
    assert th.equal(weights(source.policy), weights(start.policy))
    assert "512 steps" in cli("train", "--resume", "run", "--from", folder, "--steps", 512)
    # Its critic has barely trained, so it must still play as the clone does.
    played = [Demonstrations.record(each, Fork(), 1, seed=0) for each in (start, ChunkedIQL.load("run/model.zip"))]
    np.testing.assert_array_equal(*(each.transitions().actions for each in played))
    assert "gain_over_clone" in json.loads(cli("evaluate", "run", "--episodes", 2, "--json"))
    assert "use --resume" in cli("train", "--from", "run", "--env", "tests.fork:Fork-v0", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate"], "Pass --env"),
        (["train", "--resume"], "train --from"),
        (["train", "--from"], "needs --env"),
        (["train", "--env", "Pendulum-v1", "--frame-stack", 2, "--from"], "another --frame-stack"),
        (["train", "--env", "Pendulum-v1", "--from"], "observations have shape"),
        (["clone", "--demos", "any.npz", "--out"], "already exists"),
    ],
)
def test_a_wrong_use_of_its_folder_is_refused(cli, folder, arguments, message):
    assert message in cli(*arguments, folder, status=1)
    assert (folder / "model.zip").exists()


def test_its_algorithm_needs_its_preset(cli):
    assert "--preset chunked" in cli("train", "--env", "Any-v0", "--demos", "any.npz", "--algo", "chunkediql", status=1)


class Unsorted(gym.ObservationWrapper):
    observation_space = spaces.Dict([(key, spaces.Box(-10, 10, (1,))) for key in ("z", "a")])

    def observation(self, obs):
        return {"z": obs[:1], "a": obs[1:]}


gym.register("UnsortedFork-v0", lambda: Unsorted(Fork()))


@pytest.mark.filterwarnings("ignore:On 1 held-out")
def test_a_dicts_order_changes_neither_the_clone_nor_its_names(cli):
    onnx = pytest.importorskip("onnx")
    env = f"{__name__}:UnsortedFork-v0"
    steps = fork_demonstrations(2).transitions()
    parts = {"z": steps.obs[:, :1], "a": steps.obs[:, 1:]}
    data = Demonstrations.from_arrays(parts, steps.actions, episode_starts=np.arange(24) % 12 == 0)
    source = clone(data.with_names(["across", "up"]), "clone", model_arg={"cloning_steps": 5, **SMALL}).model
    cli("train", "--from", "clone", "--env", env, "--steps", 1, "--n-envs", 1, "--no-play", "--out", "run")
    start = ChunkedIQL.load("run/clone/model.zip")
    before, after = (model.predict(parts, deterministic=True)[0] for model in (source, start))
    np.testing.assert_array_equal(before, after.clip(source.action_space.low, source.action_space.high))
    cli("export", "clone")
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load("clone/policy.onnx").metadata_props}
    assert metadata["observation_names"] == {"obs.z": ["across"], "obs.a": ["up"]}


def test_without_actions_it_refuses_and_leaves_no_folder(tmp_path):
    with pytest.raises(ValueError, match="Cloning needs actions"):
        clone(Demonstrations.from_arrays(np.arange(9.0)[:, None], episode_starts=np.arange(9) == 0), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_discrete_actions_are_cloned_one_at_a_time(monkeypatch):
    monkeypatch.setattr("sb3_adversarial.cloning.behavior_cloning._default_steps", lambda _: 60)
    errors = clone(Demonstrations.record(balance, gym.make("CartPole-v1", max_episode_steps=100), 4, seed=0)).errors
    assert errors.held_out_error < 0.3 < errors.baselines["commonest action"]


class Camera(Fork):
    observation_space = spaces.Box(0, 255, (48, 64, 3), np.uint8)

    def reset(self, **kwargs):
        return super().reset(**kwargs) and self.frame(), {}

    def step(self, action):
        _, *rest = super().step(action)
        return self.frame(), *rest

    def frame(self):
        return self.np_random.integers(256, size=(48, 64, 3), dtype=np.uint8)


gym.register("ForkCamera-v0", Camera)


@pytest.mark.filterwarnings("ignore:On 1 held-out")
def test_the_simulators_frames_are_resized_and_stacked_as_the_demonstrations_are(cli):
    pytest.importorskip("onnxruntime")
    Demonstrations.record(lambda _: np.random.uniform(size=2), Camera(), 2, seed=0).save("frames.npz")
    flags = ["--resize", 12, 16, "--frame-stack", 2, "--model-arg", "cloning_steps=2"]
    cli("clone", "--demos", "frames.npz", "--out", "run", *flags)
    assert "obs uint8[batch, 12, 16, 6]" in cli("export", "run")
    env = Environment(f"{__name__}:ForkCamera-v0", {}, resize=[12, 16], frame_stack=2).make(seed=0)
    first = Demonstrations.load("run/demonstrations.npz").transitions().obs[0]
    np.testing.assert_array_equal(env.reset()[0, ..., 3:], first)
    cli("evaluate", "run", "--env", f"{__name__}:ForkCamera-v0", "--episodes", 1)


def test_a_run_with_stacked_frames_is_trained_scored_and_exported(cli):
    pytest.importorskip("onnxruntime")
    fork_demonstrations(6).save("fork.npz")
    flags = ["--preset", "chunked", "--frame-stack", 3, "--model-arg", "cloning_steps=2", "--steps", 1]
    cli("train", "--env", "tests.fork:Fork-v0", "--demos", "fork.npz", "--out", "run", *flags)
    assert "distance" in cli("evaluate", "run", "--episodes", 2)
    assert "obs float[batch, 6] -> action float[batch, 8, 2]" in cli("export", "run")
