"""The task behind most benchmarks: train one policy, then evaluate the final one on the true reward."""

import copy
import json
import time

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

import sb3_adversarial.envs  # noqa: F401
from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback, VecLearnedReward, behavior_clone

EVALUATION_SEED = 10_000
CURVE_POINTS = 40
th.distributions.Distribution.set_default_validate_args(False)


class WithoutInfo(gym.Wrapper):
    """DummyVecEnv deep-copies each step's info, which takes a tenth of a MuJoCo run."""

    def step(self, action):
        return *self.env.step(action)[:4], {}


def make_env(env, n_envs, seed):
    """``env`` is an id, or ``{"id": ..., **keyword arguments}``."""
    spec = env if isinstance(env, dict) else {"id": env}
    vec_env = VecMonitor(DummyVecEnv([lambda: WithoutInfo(gym.make(**spec, disable_env_checker=True))] * n_envs))
    vec_env.seed(seed)
    return vec_env


def make_model(vec_env, seed, algorithm, n_envs=None, normalize=False, final_learning_rate=None, **kwargs):
    """Build an SB3 model from plain JSON settings."""
    kwargs = copy.deepcopy(kwargs)
    policy_kwargs = kwargs.setdefault("policy_kwargs", {})
    policy_kwargs["optimizer_kwargs"] = {"fused": True, **({"eps": 1e-5} if algorithm == "PPO" else {})}
    if "activation_fn" in policy_kwargs:
        policy_kwargs["activation_fn"] = getattr(th.nn, policy_kwargs["activation_fn"])
    if final_learning_rate is not None:
        kwargs["learning_rate"] = LinearSchedule(kwargs["learning_rate"], final_learning_rate, 1.0)
    if "action_noise" in kwargs:
        shape = vec_env.action_space.shape
        kwargs["action_noise"] = NormalActionNoise(np.zeros(shape), np.full(shape, kwargs["action_noise"]))
    if normalize:
        vec_env = VecNormalize(vec_env, gamma=kwargs.get("gamma", 0.99))
    return getattr(sb3, algorithm)("MlpPolicy", vec_env, seed=seed, device="cpu", **kwargs)


def evaluate(model, env, episodes, deterministic=True):
    """Mean true return on reset seeds that training never uses."""
    vec_env = make_env(env, min(episodes, 10), EVALUATION_SEED)
    if (statistics := model.get_vec_normalize_env()) is not None:
        vec_env = VecNormalize(vec_env, training=False, norm_reward=False)
        vec_env.obs_rms = statistics.obs_rms
    return round(float(evaluate_policy(model, vec_env, episodes, deterministic=deterministic)[0]), 2)


class Curve(BaseCallback):
    """The mean true return of the training episodes that ended in each stretch of the run."""

    def __init__(self, steps):
        super().__init__()
        self.interval = max(steps // CURVE_POINTS, 1)
        self.points = {"steps": [], "seconds": [], "return": []}
        self._returns = []
        self._start = time.process_time()

    def _on_step(self):
        if self.locals["dones"].any():
            self._returns += [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
            last_point = self.points["steps"][-1] if self.points["steps"] else 0
            if self.num_timesteps - last_point >= self.interval:
                self.points["steps"].append(self.num_timesteps)
                self.points["seconds"].append(round(time.process_time() - self._start, 1))
                self.points["return"].append(round(float(np.mean(self._returns)), 1))
                self._returns = []
        return True


class Evaluations(BaseCallback):
    """Deterministic returns along the way. They are only recorded: nothing in the run depends on them."""

    def __init__(self, env, interval, episodes):
        super().__init__()
        self.env, self.interval, self.episodes = env, interval, episodes
        self.points = {"steps": [], "return": []}

    def _on_step(self):
        if self.num_timesteps >= self.interval * (len(self.points["steps"]) + 1):
            self.points["steps"].append(self.interval * (len(self.points["steps"]) + 1))
            self.points["return"].append(evaluate(self.model, self.env, self.episodes))
        return True


def load_model(folder, env):
    """A model that ``train`` saved, on a fresh copy of ``env`` with its own observation statistics."""
    vec_env = make_env(env, 1, 0)
    if (folder / "vecnormalize.pkl").exists():
        vec_env = VecNormalize.load(folder / "vecnormalize.pkl", vec_env)
    algorithm = json.loads((folder / "result.json").read_text())["settings"]["learner"]["algorithm"]
    return getattr(sb3, algorithm).load(folder / "model.zip", vec_env, device="cpu")


def load_demonstrations(run, file=None, episodes=None, actions=True):
    """From a file under ``--demos``, or from the job that plays the role "demonstrations"."""
    if file is not None and run.demos is None:
        raise SystemExit(f"This benchmark reads {file}. Pass the folder that holds it as --demos PATH.")
    path = run.inputs["demonstrations"] / "demonstrations.npz" if file is None else run.demos / file
    demonstrations = Demonstrations.load(path, **({} if actions else {"actions": False}))
    return demonstrations if episodes is None else demonstrations.select(slice(episodes))


def evaluations(model, env, episodes):
    return {
        "return": evaluate(model, env, episodes),
        "sampled_return": evaluate(model, env, episodes, deterministic=False),
    }


def train(run, env, learner, steps, episodes=20, callback=None, demonstrations=None, cloning=None, evaluate_every=None):
    """Train on the environment's reward; or with ``callback``, by imitation; or on the reward of the job "reward"."""
    vec_env = make_env(env, learner["n_envs"], run.seed)
    if "reward" in run.inputs:
        vec_env = VecLearnedReward(vec_env, run.inputs["reward"] / "reward.zip", learner.get("gamma", 0.99))
    model = make_model(vec_env, run.seed, **learner)
    curve, imitation, measurements = Curve(steps), [], {}
    if callback is not None:
        expert = load_demonstrations(run, **demonstrations or {})
        imitation = [TrainDiscriminatorCallback(demonstrations=expert, **callback)]
    if cloning is not None:
        behavior_clone(model, expert, **cloning)
        measurements["cloned_return"] = evaluate(model, env, episodes)
    watchers = [curve]
    if evaluate_every is not None:
        watchers.append(Evaluations(env, evaluate_every, min(episodes, 5)))
        measurements["evaluations"] = watchers[-1].points
    model.learn(steps, callback=[*imitation, *watchers])
    model.save(run.folder / "model.zip")
    if (statistics := model.get_vec_normalize_env()) is not None:
        statistics.save(run.folder / "vecnormalize.pkl")
    if imitation:
        imitation[0].reward.save(run.folder / "reward.zip")
        measurements["discriminator_loss"] = round(imitation[0].metrics["loss"], 3)
    return {"steps": model.num_timesteps, **evaluations(model, env, episodes), **measurements, "curve": curve.points}


def move_policy(run, env, episodes=20):
    """Evaluate the policy of the job "policy" in ``env``, with no further training."""
    return evaluations(load_model(run.inputs["policy"], env), env, episodes)


def record(run, env, episodes):
    """Sampled demonstrations from each job that this one needs, and the return of a uniformly random policy."""
    parts = [
        Demonstrations.record(
            load_model(folder, env), make_env(env, min(episodes, 10), 0), episodes, 1000 * index, deterministic=False
        )
        for index, folder in enumerate(run.inputs.values(), 1)
    ]
    expert = Demonstrations.join(parts)
    expert.save(run.folder / "demonstrations.npz")
    vec_env = make_env(env, 10, 0)
    vec_env.action_space.seed(0)
    random = Demonstrations.record(lambda _: vec_env.action_space.sample(), vec_env, episodes, EVALUATION_SEED)
    return {
        "episodes": expert.n_episodes,
        "return": round(expert.returns.mean(), 2),
        "random_return": round(random.returns.mean(), 2),
    }
