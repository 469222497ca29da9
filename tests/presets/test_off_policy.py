"""The off-policy preset, and that ``learn()`` mends a poor clone."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import TD3

from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback, latest_checkpoint, prepare, prepare_retraining
from sb3_adversarial.cli.main import main
from sb3_adversarial.sb3.td3_networks import ClippedOutput
from sb3_adversarial.sb3.td3_policy import actor_learning_rate
from tests.tasks import Line, Match, Noise, mean_return, random_demonstrations, weights

FITS_REWARDS = True
SMALL = {"policy_kwargs": {"net_arch": [32, 32], "averaged_steps": 50}, "batch_size": 64}


class Far(Line):
    """It starts anywhere, where the demonstrations all start near 0. The return is minus the last distance from 3."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0, 8)
        return self.observe(), {}

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, -abs(self.position - 3) * truncated, terminated, truncated, info


def one_sided_expert():
    """It never passes the goal, so its clone does not know to come back."""
    return Demonstrations.record(lambda obs: [0.6 * (obs[0] < 2.7)], Line(), 3, seed=0)


@pytest.mark.parametrize(("kind", "n_calls"), [("GAIL", 1), ("AIRL", 1), ("GAIL", 16)])
def test_off_policy_training_mends_a_poor_clone(kind, n_calls):
    faster = {"learning_rate": lambda remaining: 4 * actor_learning_rate(remaining)}
    kwargs = {"model_kwargs": SMALL | faster, "callback_kwargs": {"warmup_steps": 512}}
    model, callback = prepare(Far, one_sided_expert(), preset="off-policy", discriminator=kind, seed=0, **kwargs)
    assert mean_return(model, Far(), 40) < -1
    for _ in range(n_calls):
        model.learn(2048 // n_calls, callback, reset_num_timesteps=False)
    assert mean_return(model, Far(), 40) > -0.5


@pytest.mark.parametrize("n_calls", [1, 20])
def test_on_policy_training_mends_a_poor_clone_in_one_call_or_in_a_loop_of_single_rollouts(n_calls):
    kwargs = {"model_kwargs": {"n_steps": 16, "batch_size": 128}, "callback_kwargs": {"warmup_steps": 1024}}
    model, callback = prepare(Far, one_sided_expert(), seed=0, **kwargs)
    cloned = mean_return(model, Far(), 40)
    for _ in range(n_calls):
        model.learn(20 * 512 // n_calls, callback, reset_num_timesteps=False)
    assert cloned < -1 and mean_return(model, Far(), 40) > cloned + 0.25


def test_a_fresh_td3_learns_from_a_fitted_reward_of_states():
    model, callback = prepare(Line, Line.demonstrations(), seed=0, model_kwargs={"n_steps": 16})
    model.learn(1, callback)
    reward = callback.fit_reward(steps=2000).of_states()
    kwargs = SMALL | {"learning_starts": 500, "learning_rate": 2e-3, "gamma": 0.9}
    fresh = prepare_retraining(Line, reward, preset="off-policy", seed=0, model_kwargs=kwargs)
    assert type(fresh) is TD3 and mean_return(fresh.learn(1500), Line()) == pytest.approx(3, abs=0.6)


@pytest.mark.parametrize("form", ["vector", "dict", "image"])
def test_it_is_a_stock_td3_that_acts_alone_on_raw_observations(form, tmp_path):
    task = {"continuous": True, "form": form}
    expert = Match.demonstrations(**task).select(slice(5))
    kwargs = {
        "model_kwargs": SMALL | {"gradient_steps": 2},
        "callback_kwargs": {"warmup_steps": 0, "gradient_steps": 1},
    }
    model, callback = prepare(Match(**task), expert, preset="off-policy", seed=0, **kwargs)
    assert type(model) is TD3 and model.n_envs == 1 and model.get_vec_normalize_env() is None
    model.learn(128, callback).save(tmp_path / "model.zip")
    assert model.num_timesteps == 128 and callback.metrics["rounds"] == 1
    assert mean_return(TD3.load(tmp_path / "model.zip"), Match(**task), 3) == pytest.approx(1)


@pytest.mark.parametrize(("steps", "weight"), [(0, 2), (3000, 0.5), (30_000, 0)])
def test_the_actor_pays_ever_less_for_its_distance_from_the_average(steps, weight):
    kwargs = {"policy_kwargs": {"net_arch": [8], "proximal_weight": 2.0}}
    policy = prepare(Noise, random_demonstrations(Noise()), preset="off-policy", seed=0, model_kwargs=kwargs)[0].policy
    if steps:
        policy.actor.optimizer.state[next(policy.actor.parameters())]["step"] = th.tensor(steps)
    obs = th.ones(2, 3)
    actions = policy.actor_average(obs) + th.tensor([[0, 0], [0.3, -0.4]])
    penalty = policy.critic(obs, actions)[0] - policy.critic.q1_forward(obs, actions)
    assert penalty.ravel().tolist() == pytest.approx([0, weight * 0.25], abs=1e-5)


WIDE = spaces.Box(-1, 1, (65,))


def test_on_wide_observations_the_actor_pays_for_its_distance_from_the_clone_however_long_it_trains(tmp_path):
    kwargs = {"model_kwargs": SMALL | {"learning_rate": 0.01}, "callback_kwargs": {"warmup_steps": 0}}
    model, callback = prepare(Noise(WIDE), random_demonstrations(Noise(WIDE)), preset="off-policy", seed=0, **kwargs)
    obs = th.linspace(-1, 1, 130).reshape(2, 65)
    cloned = model.policy.actor_average(obs)
    model.learn(256, callback).save(tmp_path / "model.zip")
    policy = TD3.load(tmp_path / "model.zip").policy
    assert not th.allclose(policy.actor_average(obs), cloned, atol=0.01)
    policy.actor.optimizer.state[next(policy.actor.parameters())]["step"] = th.tensor(10**6)
    actions = cloned + th.tensor([[0, 0], [0.3, -0.4]])
    penalty = policy.critic(obs, actions)[0] - policy.critic.q1_forward(obs, actions)
    assert penalty.ravel().tolist() == pytest.approx([0, 0.3 * 0.25], abs=1e-5)


@pytest.mark.parametrize(
    ("space", "with_actions", "callback_kwargs"),
    [(spaces.Box(-1, 1, (64,)), True, {}), (WIDE, False, {}), (WIDE, True, {"env_reward_weight": 1})],
    ids=["narrow", "no actions", "meant to outgrow the expert"],
)
def test_other_actors_are_not_anchored(space, with_actions, callback_kwargs):
    expert = random_demonstrations(Noise(space))
    expert = expert if with_actions else Demonstrations.load(expert, actions=False)
    model, _ = prepare(Noise(space), expert, preset="off-policy", model_kwargs=SMALL, callback_kwargs=callback_kwargs)
    assert not hasattr(model.policy, "actor_anchor")


@pytest.mark.parametrize(("given", "activation"), [({}, th.nn.Tanh), ({"activation_fn": th.nn.ELU}, th.nn.ELU)])
def test_a_wide_actor_has_tanh_unless_the_user_chose_an_activation(given, activation):
    kwargs = {"policy_kwargs": {"net_arch": [8], **given}}
    model, _ = prepare(Noise(WIDE), random_demonstrations(Noise(WIDE)), preset="off-policy", model_kwargs=kwargs)
    assert type(model.actor.mu[2]) is activation


def test_a_clipped_action_reaches_its_bound_and_only_gradients_that_lead_back_pass_it():
    values = th.tensor([-2, -2, 0.5, 0.5, 3, 3], requires_grad=True)
    actions = ClippedOutput()(values)
    actions.backward(th.tensor([1.0, -1, 1, -1, 1, -1]))
    assert actions.tolist() == [-1, -1, 0.5, 0.5, 1, 1]
    assert values.grad.tolist() == [0, -1, 1, -1, 1, 0]


def test_the_actors_rate_falls_and_those_of_the_critic_and_the_dynamics_model_do_not():
    model, callback = prepare(Noise, random_demonstrations(Noise()), preset="off-policy", seed=0, model_kwargs=SMALL)
    model.learn(128, callback)
    rates = [group["lr"] for network in (model.actor, model.critic) for group in network.optimizer.param_groups]
    assert rates == pytest.approx([1.5e-5, 6e-4, 2e-3])


def test_discrete_actions_are_sent_to_the_fast_preset():
    with pytest.raises(ValueError, match="preset='fast'"):
        prepare(Match, Match.demonstrations(), preset="off-policy")


def test_map_coordinates_keep_their_detail():
    space = spaces.Box(5e6, 5e6 + 1, (1,), np.float64)
    expert = Demonstrations.record(lambda obs: np.repeat(obs - 5e6, 2) + 0.5, Noise(space), 30, seed=0)
    model, _ = prepare(Noise(space), expert, preset="off-policy", seed=0, model_kwargs=SMALL)
    actions = model.predict(5e6 + np.array([[0.3], [0.4], [0.6]]), deterministic=True)[0]
    np.testing.assert_allclose(actions[:, 0], [0.8, 0.9, 1.1], atol=0.04)


def test_a_checkpoint_goes_on_exactly(tmp_path):
    def go_on(model, callback):
        model.set_env(model.get_env(), force_reset=True)
        model.set_random_seed(1)
        return weights(model.learn(256, callback, reset_num_timesteps=False).policy)

    expert = random_demonstrations(Noise())
    kwargs = {"save_path": tmp_path, "warmup_steps": 64, "gradient_steps": 2}
    model, callback = prepare(Noise, expert, preset="off-policy", seed=0, model_kwargs=SMALL, callback_kwargs=kwargs)
    model.learn(256, callback)
    folder = latest_checkpoint(tmp_path)
    loaded = TD3.load(folder / "model.zip", model.get_env())
    loaded.load_replay_buffer(folder / "replay_buffer.pkl")
    resumed = TrainDiscriminatorCallback.load(folder / "discriminator_callback.zip", expert, {"save_path": None})
    before = weights(model.policy)
    assert th.equal(went_on := go_on(model, callback), go_on(loaded, resumed)) and not th.equal(went_on, before)


gym.register("Line-v0", Line)


@pytest.mark.parametrize("actor", [{}, {"clips_actions": True, "anchor_weight": 0.3}], ids=["squashed", "anchored"])
def test_the_commands_take_it(actor, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    runtime = pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    Line.demonstrations().select(slice(5)).save("expert.npz")
    policy_kwargs = json.dumps({"net_arch": [16], **actor})
    small = ["--model-arg", "gradient_steps=1", "--model-arg", f"policy_kwargs={policy_kwargs}"]
    start = ["train", "--env", f"{__name__}:Line-v0", "--demos", "expert.npz", "--preset", "off-policy", "--out", "run"]
    assert main([*start, "--steps", "256", *small]) == 0
    assert main(["train", "--resume", "run", "--steps", "512"]) == 0
    assert main(["report", "run"]) == main(["export", "run"]) == 0
    capsys.readouterr()
    assert main(["evaluate", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["gain_over_clone"]["mean"] == pytest.approx(0, abs=0.01)
    obs = np.float32([[0, 0], [2.5, 0.5]])
    exported = runtime.InferenceSession("run/policy.onnx").run(None, {"obs": obs})[0]
    np.testing.assert_allclose(exported, TD3.load("run/model.zip").predict(obs, deterministic=True)[0], atol=1e-5)
