"""Exported files give PyTorch's answers, from raw values."""

import json
import shutil
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO, TD3
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize, VecTransposeImage
from stable_baselines3.td3.policies import TD3Policy

from sb3_adversarial import ContextWrapper, Demonstrations, LearnedReward, behavior_clone, export_onnx
from sb3_adversarial.cli.main import main
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import leaves, take
from sb3_adversarial.data.demonstrations import expert_data
from sb3_adversarial.discriminators.catalog import BUILT_IN
from sb3_adversarial.presets.base import extractor_kwargs
from sb3_adversarial.sb3.density import PolicyDensity
from tests.tasks import (
    DISCRETE_ONLY,
    OFF_POLICY,
    ON_POLICY,
    Counter,
    KnownReward,
    Noise,
    balance,
    random_demonstrations,
    tiny_callback,
    tiny_model,
    vec,
)

ort = pytest.importorskip("onnxruntime")
ONE_THREAD = ort.SessionOptions()
ONE_THREAD.intra_op_num_threads = 1
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
# Columns that float32 cannot standardise: one far from zero, one tiny, and one that only float64 resolves.
AWKWARD = spaces.Box(np.float32([1000, 0, -1]), np.float32([1000.01, 1e-8, 1]))
FINE = spaces.Box(np.float64([1e6, -1]), np.float64([1e6 + 1e-3, 1]), dtype=np.float64)
MIXED = spaces.Dict(
    {"camera": IMAGE, "joint angles": spaces.Box(1, 5, (2,)), "mode": spaces.Discrete(3), "on": spaces.MultiBinary(2)}
)
SMALL = spaces.Dict({key: part for key, part in MIXED.items() if key != "camera"})
SPACES = {
    "box": (spaces.Box(1, 5, (2, 3)), spaces.Box(-0.5, 2, (2, 2))),
    "awkward": (AWKWARD, spaces.Box(-1, 1, (1,), np.float64)),
    "float64": (FINE, spaces.Discrete(3)),
    "discrete": (spaces.Discrete(5), spaces.MultiDiscrete([2, 4])),
    "multi-discrete": (spaces.MultiDiscrete([3, 4]), spaces.MultiBinary(3)),
    "multi-binary": (spaces.MultiBinary([2, 2]), spaces.Box(-1, 1, (1,))),
    "bytes": (spaces.Box(0, 255, (4,), np.uint8), spaces.Box(-1, 1, (1,))),
    "image": (IMAGE, spaces.Box(-1, 1, (2,))),
    "channels first": (spaces.Box(0, 255, (1, 5, 6), np.uint8), spaces.Box(-1, 1, (2,))),
    "dict": (MIXED, spaces.Box(-1, 1, (2,))),
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Exported:
    def __init__(self, source):
        """From a path, or from what is to be exported."""
        if not isinstance(source, str):
            export_onnx(source, source := "exported.onnx")
        self.session = ort.InferenceSession(source, ONE_THREAD)
        self.names = [value.name for value in self.session.get_inputs()]
        self.metadata = {k: json.loads(v) for k, v in self.session.get_modelmeta().custom_metadata_map.items()}

    def __call__(self, **given):
        flat = {f"{name}.{key}".rstrip("."): part for name in given for key, part in leaves(given[name]).items()}
        found = self.session.run(None, {name: flat[name] for name in self.names})
        for output, value in zip(self.session.get_outputs(), found, strict=True):
            assert output.shape == ["batch", *value.shape[1:]]
        return found[0] if len(found) == 1 else found


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def lively(model):
    """A new policy's actions hardly depend on what it sees, and would agree whatever was done to that."""
    for weight in model.policy.parameters():
        if weight.ndim == 2:
            th.nn.init.normal_(weight, std=2 / weight.shape[1] ** 0.5)
    return model


def assert_acts_alike(model, env, policy=None):
    steps = Demonstrations.record(model, env, 8, seed=1).transitions()
    policy = policy or Exported(model)
    assert len(np.unique(steps.actions, axis=0)) > 1
    for rows in (slice(1), slice(None)):
        actions = policy(obs=take(steps.obs, rows), action_masks=take(steps.action_masks, rows))
        assert_close(actions, steps.actions[rows])
        assert actions.dtype == env.action_space.dtype


@pytest.mark.parametrize("name", sorted({*ON_POLICY, *OFF_POLICY} - {"RecurrentPPO"}))
def test_every_algorithm_under_vec_normalize(name):
    actions = spaces.Discrete(4) if name in DISCRETE_ONLY else None
    env = VecNormalize(vec(Noise, action_space=actions), clip_obs=1.0)
    env.obs_rms.update(np.float64([[1, 2, 3], [5, 3, 4]]))
    model = tiny_model(name, env)
    assert_acts_alike(lively(model.learn(16) if name == "CrossQ" else model), env)  # Its batch norm has to learn.


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_state_dependent_exploration_is_squashed_and_scaled(name):
    kwargs = {"squash_output": True} if name == "PPO" else {}
    assert_acts_alike(lively(tiny_model(name, Noise(), use_sde=True, policy_kwargs=kwargs).learn(16)), Noise())


@pytest.mark.parametrize("kind", SPACES)
def test_a_policy_in_every_space(kind):
    observations, actions = SPACES[kind]
    env = vec(Noise, observation_space=observations, action_space=actions)
    if kind in ("box", "awkward", "float64", "bytes", "dict"):
        env = VecNormalize(env, epsilon=1e-30, norm_obs_keys=["joint angles"] if kind == "dict" else None)
        for running in leaves(env.obs_rms).values():
            running.count = 1e-40
    policy = {"dict": "MultiInputPolicy", "image": "CnnPolicy"}.get(kind, "MlpPolicy")
    kwargs = {"policy_kwargs": extractor_kwargs(observations) if kind in ("dict", "image") else {}}
    model = PPO(policy, env, n_steps=8, batch_size=16, n_epochs=1, seed=0, device="cpu", **kwargs).learn(16)
    assert_acts_alike(lively(model), model.get_env())


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (None, lambda env: VecFrameStack(VecNormalize(env), 3)),
        (None, lambda env: VecNormalize(VecFrameStack(env, 3))),
        (IMAGE, lambda env: VecFrameStack(env, 2)),
        (IMAGE, VecNormalize),
        (IMAGE, lambda env: VecFrameStack(VecNormalize(VecTransposeImage(env)), 2, "first")),
    ],
)
def test_wrappers_in_any_order(space, wrap):
    model = lively(tiny_model("PPO", wrap(vec(Noise, observation_space=space))).learn(16))
    assert_acts_alike(model, model.get_env())


class Sensors(Noise):
    """Two binary sensors, which are often both off."""

    def __init__(self, dtype=np.float32):
        super().__init__(spaces.Box(0, 1, (2,), dtype))
        self._source = spaces.Box(0, 1, (2,), np.int8)


def stacked_sensors(dtype):
    normalized = VecNormalize(vec(Sensors, 1, dtype=dtype), training=False)
    normalized.obs_rms.update(np.float64([[0.6, 0.3], [0.9, 0.7]]))
    return VecFrameStack(normalized, 3)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("steps", [0, 16])
def test_an_observation_of_zeros_is_not_taken_for_padding(dtype, steps):
    model = lively(tiny_model("PPO", env := stacked_sensors(dtype)))
    policy = Exported(model.learn(steps) if steps else model)
    played = Demonstrations.record(model, env, 10, seed=1)
    found = played.transitions()
    episode_step = np.concatenate([np.arange(length) for length in played.episode_lengths])
    assert policy.names == ["obs", "episode_step"] and (episode_step[~found.obs[:, :2].any(1)] >= 2).any()
    assert_close(policy(obs=found.obs, episode_step=episode_step), found.actions)
    on_the_plain_env = Demonstrations.record(model, Sensors(dtype), 10, seed=1)
    assert_close(on_the_plain_env.transitions().actions, found.actions)


def test_nor_is_it_in_training():
    model = lively(tiny_model("PPO", env := stacked_sensors(np.float32), n_steps=32, learning_rate=0))
    expert = Demonstrations.record(model, Sensors(), 10, seed=1)
    density = PolicyDensity(model.policy, Coordinates(env), use_masks=False)
    shown = expert_data(expert, env).take(np.arange(expert.transitions().actions.shape[0]))
    with th.no_grad():
        modes = model.policy._predict(density.tensors(shown.obs, shown.episode_steps), deterministic=True)
    assert_close(modes.numpy().clip(-0.5, 2), shown.actions)
    model.learn(32, callback := tiny_callback("AIRL", expert))
    steps = callback._state.adversary.history.take(np.arange(32))
    assert_close(density.tensors(steps.obs, steps.episode_steps).numpy(), model.rollout_buffer.observations)


def test_an_action_in_an_integer_box_is_not_rounded():
    model = tiny_model("PPO", env := Noise(action_space=spaces.Box(0, 3, (1,), np.int64)))
    th.nn.init.zeros_(model.policy.action_net.weight)
    th.nn.init.constant_(model.policy.action_net.bias, 1.95)
    action = Exported(model)(obs=(obs := np.ones((1, 3), np.float32)))
    assert action.item() == pytest.approx(1.95)
    reward = learned_reward(env)
    assert_close(Exported(reward)(obs=obs, action=action), reward(obs, action))


class Centred(FlattenExtractor):
    def forward(self, obs):
        return ((obs - 1e6) * 1e3).clamp(-1, 1).float()


class OwnUnits(TD3Policy):
    """Reads float64 observations itself, and acts in a tenth of the space's range."""

    def _predict(self, obs, deterministic=False):
        return self.actor.mu(self.actor.features_extractor(obs))

    def unscale_action(self, scaled_action):
        return 0.5 + 0.125 * scaled_action


def test_a_policy_with_units_of_its_own():
    kwargs = {"net_arch": [8], "features_extractor_class": Centred}
    model = TD3(OwnUnits, Noise(FINE), buffer_size=9, policy_kwargs=kwargs, seed=0, device="cpu")
    assert_acts_alike(lively(model), Noise(FINE))


class Doubled(VecEnvWrapper):
    def reset(self):
        return 2 * self.venv.reset()

    def step_wait(self):
        obs, *rest = self.venv.step_wait()
        return 2 * obs, *rest


def test_a_policy_is_played_against_its_file(tmp_path):
    with pytest.raises(ValueError, match=r"disagree on action.*inside VecNormalize"):
        export_onnx(lively(tiny_model("PPO", Doubled(VecNormalize(vec(Noise))))), "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_a_loaded_reward_is_checked_where_its_run_was():
    def features(obs):
        """The branch is taken on real observations, and never on the random ones, which stay below 2."""
        return obs * (2 if obs.max() > 3 else 1)

    learned_reward(Noise(), features=features).save("reward.zip")
    with pytest.raises(ValueError, match="disagree on reward"):
        export_onnx(LearnedReward.load("reward.zip", custom_objects={"features": features}), "reward.onnx")


def test_a_recurrent_policy_carries_its_state():
    model = lively(tiny_model("RecurrentPPO", Noise(), policy_kwargs={"n_lstm_layers": 3}))
    episode = Demonstrations.record(model, Noise(), 3, seed=0).select(2).transitions()
    policy, state = Exported(model), np.zeros((1, 2, 3, 8), np.float32)
    assert len(episode) > 2
    for obs, expected in zip(episode.obs, episode.actions, strict=True):
        action, state = policy(obs=obs[None], state=state)
        assert_close(action[0], expected)


@pytest.mark.parametrize(
    ("space", "mask", "only_choice"),
    [
        (spaces.Discrete(3), [0, 0, 1], 2),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 0, 1, 0], [1, 1]),
        (spaces.MultiBinary(2), [0, 1, 1, 0], [1, 0]),
    ],
)
def test_masks_are_obeyed(space, mask, only_choice):
    policy = Exported(lively(tiny_model("MaskablePPO", Noise(action_space=space))))
    obs = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    assert policy(obs=obs, action_masks=np.array([mask] * 20, bool)).tolist() == [only_choice] * 20


def test_contexts_are_part_of_the_observation_and_their_order_is_noted():
    env = ContextWrapper(Noise(), ["walk", "run"])
    assert_acts_alike(model := lively(tiny_model("PPO", env)), env, policy := Exported(model))
    assert policy.metadata == {"contexts": ["run", "walk"]}


def test_the_model_is_left_as_it_was():
    model = tiny_model("SAC", Noise()).learn(16)
    model.policy.set_training_mode(True)
    streams = th.get_rng_state(), model.action_space.np_random.bit_generator.state
    export_onnx(model, "policy.onnx")
    assert sum(map(len, model.get_env().get_attr("log"))) == 16
    assert model.actor.training and not model.critic_target.training
    assert (streams[0] == th.get_rng_state()).all() and streams[1] == model.action_space.np_random.bit_generator.state
    model.learn(16).save("model.zip")


def test_a_model_without_its_environment():
    lively(tiny_model("PPO", Noise())).save("plain")
    assert_acts_alike(PPO.load("plain"), Noise())
    tiny_model("PPO", VecNormalize(vec(Noise))).learn(16).save("normalized")
    with pytest.warns(UserWarning, match="trained under VecNormalize"):
        export_onnx(PPO.load("normalized"), "policy.onnx")
    tiny_model("PPO", Noise(IMAGE)).save("pixels")
    with pytest.raises(ValueError, match=r"PPO.load\(path, env\)"):
        export_onnx(PPO.load("pixels"), "policy.onnx")
    with pytest.raises(ValueError, match="takes an SB3 model or a LearnedReward"):
        export_onnx("plain.zip", "policy.onnx")


def learned_reward(env, discriminator="GAIL", **kwargs):
    callback = tiny_callback(discriminator, random_demonstrations(env), discriminator_kwargs=kwargs, gradient_steps=1)
    tiny_model("PPO", env).learn(8, callback)
    return callback.reward


def assert_rewards_alike(reward, env, exported=None):
    steps, exported = random_demonstrations(env, 8).transitions(), exported or Exported(reward)
    if isinstance(env.action_space, spaces.Box):
        steps.actions *= 2  # Some are then out of bounds.
    for rows in (steps.take(slice(1)), steps):
        given = {"obs": rows.obs, "action": rows.actions, "next_obs": rows.next_obs, "terminated": rows.terminated}
        assert_close(exported(**given), expected := reward(**given))
    assert expected.std() > 1e-3
    assert exported.metadata["termination_reward"] == reward.termination_reward()
    return exported


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_discriminator(name):
    assert_rewards_alike(learned_reward(Noise(), name), Noise())


@pytest.mark.filterwarnings("ignore::UserWarning:sb3_adversarial")
@pytest.mark.parametrize("kind", [kind for kind in SPACES if kind not in ("image", "multi-binary")])  # In "dict".
def test_a_reward_in_every_space(kind):
    env = Noise(*SPACES[kind])
    reward = learned_reward(env, inputs=["obs", "action", "next_obs"])
    if kind in ("awkward", "float64"):
        assert reward.to_torch()[0].obs_encoder.parts[0].conditioner.origin[0] > 0
    assert_rewards_alike(reward, env)


@pytest.mark.parametrize(
    ("space", "kwargs", "names"),
    [
        (None, {"features": [2, -3]}, ["obs", "action"]),
        (None, {"features": lambda obs: obs[:, 1:] - obs[:, :1], "inputs": ["next_obs"]}, ["next_obs"]),
        (None, {"spectral_norm": True, "reward": "-log(1-D)", "inputs": ["action"]}, ["action"]),
        (None, {"normalize_inputs": False, "reward": "log(D)"}, ["obs", "action"]),
        (SMALL, {"obs_keys": ["on", "mode"]}, ["obs.mode", "obs.on", "action"]),
        (SMALL, {"features": lambda obs: obs["joint angles"]}, ["obs.joint angles", "action"]),
    ],
)
def test_a_reward_takes_only_what_it_reads(space, kwargs, names):
    assert assert_rewards_alike(learned_reward(Noise(space), **kwargs), Noise(space)).names == names


def test_a_fitted_reward_also_gives_what_ending_is_worth_in_each_state():
    ended = random_demonstrations(Noise(), 12)
    ended = ended.select(ended.episode_lengths < 5)
    tiny_model("PPO", Noise()).learn(16, callback := tiny_callback("GAIL", ended))
    reward, steps = callback.fit_reward(steps=64), ended.transitions()
    reward.model.bad_endings.normal_()  # In noise, no policy's endings are unlike the expert's.
    rewards, endings = Exported(reward)(obs=steps.obs, action=steps.actions)
    assert_close(rewards, reward(steps.obs, steps.actions))
    np.testing.assert_allclose(endings, reward.termination_reward(obs=steps.obs), rtol=1e-4)
    assert endings.std() > 0


def test_the_shaped_form_takes_terminations():
    reward = learned_reward(Noise(), "AIRL", inputs=["obs"])
    assert assert_rewards_alike(reward, Noise()).names == ["obs"]
    assert assert_rewards_alike(reward.shaped(), Noise()).names == ["obs", "next_obs", "terminated"]


@pytest.mark.filterwarnings("ignore::UserWarning:sb3_adversarial")
def test_known_values():
    reward = Exported(learned_reward(Counter(), KnownReward))
    obs, action = np.float32([[10], [20]]), np.float32([[0.25], [7]])
    assert reward(obs=obs, action=action, next_obs=obs + 1).tolist() == [32.25, 62.5]
    assert reward.metadata == pytest.approx({"gamma": 0.99, "termination_reward": 297})


@pytest.mark.parametrize(
    "features", [np.sin, lambda obs: obs.astype(float), lambda obs: obs[:, :1] * (1 if len(obs) < 5 else 2)]
)
def test_what_a_trace_gets_wrong_is_refused_and_the_old_file_stays(features, tmp_path):
    (path := tmp_path / "reward.onnx").write_text("old")
    with pytest.raises(ValueError, match=r"This reward cannot be exported .* features function"):
        export_onnx(learned_reward(Noise(), features=features), path)
    assert path.read_text() == "old"


FEW_STEPS = ["--n-envs", "2", "--model-arg", "n_steps=16", "--model-arg", "batch_size=32"]


@pytest.fixture(autouse=True)
def brief_cloning(monkeypatch):
    monkeypatch.setattr("sb3_adversarial.presets.base.behavior_clone", partial(behavior_clone, epochs=30))


def train(env, *flags):
    assert main(["train", "--env", env, "--demos", "expert.npz", "--out", "run", "--steps", "32", *flags]) == 0


@pytest.mark.parametrize("flags", [FEW_STEPS, ["--algo", "SAC", "--normalize", "--model-arg", "buffer_size=99"]])
def test_a_run_folder_with_and_without_its_checkpoints(flags, capsys):
    env = gym.make("Pendulum-v1", max_episode_steps=5)
    Demonstrations.record(lambda obs: obs[:1], env, 4, seed=0).save("expert.npz")
    train("Pendulum-v1", "--env-arg", "max_episode_steps=5", *flags)
    assert main(["record", "run", "--episodes", "4", "--out", "played.npz"]) == 0
    played = Demonstrations.load("played.npz").transitions()
    for _ in range(2):
        assert main(["export", "run"]) == 0
        assert "policy.onnx: obs float[batch, 3] -> action float[batch, 1]" in capsys.readouterr().out
        assert_close(Exported("run/policy.onnx")(obs=played.obs), played.actions)
        assert_rewards_alike(LearnedReward.load("run/reward.zip"), env, Exported("run/reward.onnx"))
        shutil.rmtree("run/checkpoints", ignore_errors=True)


def test_the_policy_balances_the_pole_with_neither_torch_nor_sb3(monkeypatch, capsys):
    Demonstrations.record(balance, gym.make("CartPole-v1", max_episode_steps=25), 4, seed=0).save("expert.npz")
    train("CartPole-v1", "--preset", "frugal", *FEW_STEPS)
    assert main(["export", "run"]) == 0
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "stable_baselines3", "sb3_adversarial", "onnx"]))
import gymnasium, onnxruntime
policy, env = onnxruntime.InferenceSession("run/policy.onnx"), gymnasium.make("CartPole-v1")
obs, _ = env.reset(seed=9)
for _ in range(100):
    obs, _, fell, _, _ = env.step(policy.run(["action"], {"obs": obs[None]})[0][0])
    assert not fell
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(["export", "run"]) == main(["export", "."]) == 1
    errors = capsys.readouterr().err
    assert 'pip install "sb3_adversarial[onnx]"' in errors and "is not a run folder" in errors
