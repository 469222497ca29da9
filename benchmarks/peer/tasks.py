"""The peer's side of the bridge. It runs in the peer's environment: ``python -m benchmarks.peer.tasks FOLDER``."""

import json
import sys
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.adversarial.gail import GAIL
from imitation.algorithms.bc import BC
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.policies.replay_buffer_wrapper import ReplayBufferRewardWrapper
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet, NormalizedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.buffers import ReplayBuffer

from benchmarks.learner import Progress, evaluate, final_returns, make_env, model_arguments
from benchmarks.timing import alternate

#: Its Gymnasium is older. These have the same physics and observations. v4 pays 1 more for a fall, and no contact cost.
OLDER_ENVS = {
    "HalfCheetah-v5": "HalfCheetah-v4",
    "Hopper-v5": "Hopper-v4",
    "Ant-v5": "Ant-v4",
    "Humanoid-v5": "TrimmedHumanoid-v4",
    "LunarLanderContinuous-v3": "LunarLanderContinuous-v2",
}
ALGORITHMS = {"PPO": PPO, "SAC": SAC}
KINDS = {"AIRL": (AIRL, BasicShapedRewardNet), "GAIL": (GAIL, BasicRewardNet)}
POLICIES = {"MlpPolicy": "MlpPolicy", "FeedForward32Policy": FeedForward32Policy}


class TrimmedHumanoid(gym.ObservationWrapper):
    """Humanoid-v4 without the columns that v5 leaves out, which are always 0."""

    KEPT = np.delete(np.arange(376), np.r_[45:55, 185:191, 269:275, 292:298])

    def __init__(self):
        super().__init__(gym.make("Humanoid-v4", disable_env_checker=True))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.KEPT.shape, np.float64)

    def observation(self, observation):
        return observation[self.KEPT]


gym.register("TrimmedHumanoid-v4", lambda: TrimmedHumanoid())


class ExpertBatches:
    """Shuffled batches. Given transitions, as in its examples, the peer collates row by row, which is slower."""

    def __init__(self, columns, size, seed):
        self.columns, self.size, self.rng = columns, size, np.random.default_rng(seed)

    def __iter__(self):
        count = len(self.columns["obs"])
        rows = self.rng.permutation(max(count, self.size)) % count
        for start in range(0, len(rows) - self.size + 1, self.size):
            yield {name: column[rows[start : start + self.size]] for name, column in self.columns.items()}


def _make_model(
    env, seed, steps, policy="MlpPolicy", normalize=False, final_learning_rate=None, decay_fraction=1.0, **learner
):
    if normalize:  # Under VecNormalize it would compare normalised observations with raw demonstrations.
        extractor = {"features_extractor_class": NormalizeFeaturesExtractor}
        learner["policy_kwargs"] = learner.get("policy_kwargs", {}) | extractor
    vec_env, kwargs = model_arguments(make_env(env, learner["n_envs"], seed), **learner)
    model = ALGORITHMS[learner["algorithm"]](POLICIES[policy], vec_env, seed=seed, **kwargs)
    if final_learning_rate is not None:  # It calls learn() once a round, which would restart an SB3 schedule.
        rates = learner["learning_rate"], final_learning_rate
        model.lr_schedule = lambda _: float(np.interp(model.num_timesteps, (0, decay_fraction * steps), rates))
    return model


def _make_trainer(folder, seed, model, discriminator, reward_net=None, normalize_reward=True, **options):
    env, (trainer_class, net_class) = model.get_env(), KINDS[discriminator]
    net = net_class(env.observation_space, env.action_space, normalize_input_layer=RunningNorm, **reward_net or {})
    columns = dict(np.load(folder / "demonstrations.npz"))
    return trainer_class(
        demonstrations=ExpertBatches(columns, options["demo_batch_size"], seed),
        venv=env,
        gen_algo=model,
        reward_net=NormalizedRewardNet(net, RunningNorm) if normalize_reward else net,
        allow_variable_horizon=True,
        custom_logger=logger.configure(folder / "logs", format_strs=[]),
        **options,
    )


def _relabel_samples(model, reward_net, size):
    """As the peer's training script does for SAC, so that old rows of the replay buffer earn the current reward."""

    def reward(state, action, next_state, done):
        action = model.policy.unscale_action(action)
        return reward_net.predict_processed(state, action, next_state, done.ravel(), update_stats=False)

    model.replay_buffer = ReplayBufferRewardWrapper(
        size,
        model.observation_space,
        model.action_space,
        replay_buffer_class=ReplayBuffer,
        reward_fn=reward,
        device="cpu",
        n_envs=model.n_envs,
    )


def _clone(folder, seed, model, batches):
    """With the peer's own cloning. That needs ``evaluate_actions``, which SAC's policy lacks."""
    columns = dict(np.load(folder / "demonstrations.npz"))
    policy = model.policy
    if isinstance(model, SAC):
        columns["acts"] = policy.scale_action(columns["acts"])

        def evaluate_actions(obs, actions):
            mean, log_std, _ = policy.actor.get_action_dist_params(obs)
            distribution = policy.actor.action_dist.proba_distribution(mean, log_std)
            return None, distribution.log_prob(actions.clamp(-0.99, 0.99)), None

        policy.evaluate_actions = evaluate_actions
    cloning = BC(
        observation_space=model.observation_space,
        action_space=model.action_space,
        rng=np.random.default_rng(seed),
        policy=policy,
        demonstrations=ExpertBatches(columns, 128, seed),
        batch_size=128,
        custom_logger=logger.configure(folder / "logs", format_strs=[]),
    )
    policy.set_training_mode(True)
    cloning.train(n_batches=batches, progress_bar=False)


def train(folder, seed, env, learner, steps, episodes, trainer, evaluate_every, cloning_batches=0):
    model = _make_model(env, seed, steps, **learner)
    cloned = {}
    if cloning_batches:
        _clone(folder, seed, model, cloning_batches)
        cloned["cloned_return"] = evaluate(model, env, episodes)
    progress = Progress(env, steps, evaluate_every)
    adversarial = _make_trainer(folder, seed, model, **trainer)
    if isinstance(model, SAC):
        _relabel_samples(model, adversarial.reward_train, steps)
    adversarial.gen_callback = [adversarial.gen_callback, progress]
    adversarial.train(steps)
    measurements = progress.measurements() | cloned
    return {"steps": model.num_timesteps, **final_returns(model, env, episodes), **measurements}


def time_learning(folder, seed, env, learner, steps, repeats, variants):
    def prepare(trainer):
        model = _make_model(env, seed, steps, **learner)
        return partial(model.learn if trainer is None else _make_trainer(folder, seed, model, **trainer).train, steps)

    return {"seconds": alternate(prepare, variants, repeats)}


def main(folder):
    th.set_num_threads(1)
    request, start = json.loads((folder / "request.json").read_text()), time.process_time()
    task = {"train": train, "time_learning": time_learning}[request.pop("task")]
    env = request["env"]["id"] if isinstance(request["env"], dict) else request["env"]
    response = task(folder, **request | {"env": OLDER_ENVS.get(env, env)})
    packages = ("imitation", "stable_baselines3", "gymnasium", "torch", "numpy", "mujoco")
    about = {
        "versions": {name: version(name) for name in packages},
        "cpu_seconds": round(time.process_time() - start, 1),
    }
    (folder / "response.json").write_text(json.dumps(about | response))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
