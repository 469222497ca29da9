"""The task behind most benchmarks: train one policy, then evaluate the final one on the true reward."""

import json
from functools import partial

import stable_baselines3 as sb3
from stable_baselines3.common.vec_env import VecNormalize

import sb3_adversarial.envs  # noqa: F401
from benchmarks.expert_data import locate
from benchmarks.learner import EVALUATION_SEED, Progress, final_returns, make_env, model_arguments
from benchmarks.timing import alternate
from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback, VecLearnedReward
from sb3_adversarial.sb3 import models


def make_model(vec_env, seed, **learner):
    vec_env, kwargs = model_arguments(vec_env, **learner)
    return models.make_model(learner["algorithm"], vec_env, seed, kwargs)


def load_model(folder, env):
    """A model that ``train`` saved, on a fresh copy of ``env`` with its own observation statistics."""
    vec_env = make_env(env, 1, 0)
    if (folder / "vecnormalize.pkl").exists():
        vec_env = VecNormalize.load(folder / "vecnormalize.pkl", vec_env)
    algorithm = json.loads((folder / "result.json").read_text())["settings"]["learner"]["algorithm"]
    return getattr(sb3, algorithm).load(folder / "model.zip", vec_env, device="cpu")


def load_demonstrations(run, file=None, episodes=None, first=0):
    """From a file of expert data, or from the job that plays the role "demonstrations"."""
    path = run.inputs["demonstrations"] / "demonstrations.npz" if file is None else locate(file, run.demos)
    if path is None:
        raise SystemExit(f"This benchmark reads {file}. Pass the folder that holds it as --demos PATH.")
    demonstrations = Demonstrations.load(path)
    return demonstrations if episodes is None else demonstrations.select(slice(first, first + episodes))


def train(run, env, learner, steps, episodes=20, callback=None, demonstrations=None, evaluate_every=None):
    """Train on the environment's reward; or with ``callback``, by imitation; or on the reward of the job "reward"."""
    vec_env = make_env(env, learner["n_envs"], run.seed)
    if "reward" in run.inputs:
        vec_env = VecLearnedReward(vec_env, run.inputs["reward"] / "reward.zip", learner.get("gamma", 0.99))
    model = make_model(vec_env, run.seed, **learner)
    progress, imitation, measurements = Progress(env, steps, evaluate_every), [], {}
    if callback is not None:
        expert = load_demonstrations(run, **demonstrations or {})
        imitation = [TrainDiscriminatorCallback(demonstrations=expert, **callback)]
    model.learn(steps, callback=[*imitation, progress])
    measurements |= progress.measurements()
    model.save(run.folder / "model.zip")
    if (statistics := model.get_vec_normalize_env()) is not None:
        statistics.save(run.folder / "vecnormalize.pkl")
    if imitation:
        imitation[0].reward.save(run.folder / "reward.zip")
        measurements["discriminator_loss"] = round(imitation[0].metrics["loss"], 3)
    if "demonstrations" in run.inputs:
        measurements["expert_return"] = round(expert.returns.mean(), 2)
    return {"steps": model.num_timesteps, **final_returns(model, env, episodes), **measurements}


def time_learning(run, env, learner, steps, repeats, variants, demonstrations):
    """The CPU seconds of ``learn()``, plain and with each variant's callback."""
    expert = load_demonstrations(run, **demonstrations)

    def prepare(callback):
        model = make_model(make_env(env, learner["n_envs"], run.seed), run.seed, **learner)
        return partial(model.learn, steps, callback and TrainDiscriminatorCallback(demonstrations=expert, **callback))

    return {"seconds": alternate(prepare, variants, repeats)}


def move_policy(run, env, episodes=20):
    """Evaluate the policy of the job "policy" in ``env``, with no further training."""
    return final_returns(load_model(run.inputs["policy"], env), env, episodes)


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
