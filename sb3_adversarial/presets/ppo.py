"""The ``fast`` and ``frugal`` presets: PPO, warm-started where the demonstrations allow it."""

from dataclasses import dataclass

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule, get_device
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import nn

from sb3_adversarial.cloning.behavior_cloning import behavior_clone
from sb3_adversarial.core.action_range import action_range
from sb3_adversarial.core.spaces import has_images
from sb3_adversarial.core.tensors import has_fused_adam
from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.gail import GAIL
from sb3_adversarial.presets.base import Kwargs, Preset, Task, extractor_kwargs, merged
from sb3_adversarial.presets.bounded_reward import bounded_reward_kwargs
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.rewards.wrappers import VecLearnedReward
from sb3_adversarial.sb3.actor import Actor
from sb3_adversarial.sb3.models import make_model
from sb3_adversarial.sb3.normalization import with_fixed_statistics, with_running_statistics

# The environments start together, so the inverse model sees the later parts of an episode only after many steps.
_WARMUP_WITHOUT_ACTIONS = 24_576


@dataclass(frozen=True)
class PPOPreset(Preset):
    """:param rollout: Environment steps a round, over all environments."""

    n_envs: int
    rollout: int
    batch_size: int
    n_epochs: int
    warmup_rounds: int
    discriminator_kwargs: dict[type[Discriminator], Kwargs]

    algorithm = "PPO"
    n_retraining_envs = 32

    def make_model(self, task: Task) -> BaseAlgorithm:
        env = task.env
        kwargs = _ppo_kwargs(task.observation_space, env.num_envs, self.rollout, self.batch_size)
        if task.can_clone or task.can_infer_actions:
            # The rate stays above 0, because in a loop of short learn() calls every update is a call's last.
            kwargs |= {"learning_rate": LinearSchedule(5e-4, 1e-4, 1), "n_epochs": self.n_epochs}
            # A small vf_coef keeps the critic's gradient out of shared clipping and a shared CNN. Adam undoes it.
            kwargs |= {"vf_coef": 1e-3, "max_grad_norm": 10.0}
        else:
            # GAIL's reward has no entropy term. Without one, the policy narrows until PPO's steps overshoot.
            kwargs |= {"learning_rate": LinearSchedule(1e-3, 1e-4, 1), "n_epochs": 10, "ent_coef": 0.015}
        kwargs["policy_kwargs"]["log_std_init"] = -0.7
        if unwrap_vec_normalize(env) is None and not task.expert.is_partial:
            env = with_fixed_statistics(env, task.expert)
        model = make_model(self.algorithm, env, task.seed, merged(kwargs, task.model_kwargs))
        if isinstance(env.action_space, spaces.Box):
            Actor(model.policy).start_in_range(*action_range(env.action_space, task.expert.episodes.actions))
        return model

    def callback_kwargs(self, task: Task) -> Kwargs:
        kwargs: Kwargs = {"batch_size": 64} if has_images(task.observation_space) else {}
        if task.expert.episodes.marked:  # These inputs include the next observation.
            kwargs["discriminator_kwargs"] = self.discriminator_kwargs.get(task.discriminator, {})
        if not task.can_clone and not task.can_infer_actions:
            return kwargs
        warmup_steps = self.warmup_rounds * self.rollout if task.can_clone else _WARMUP_WITHOUT_ACTIONS
        kwargs |= {"gradient_steps": 10, "warmup_steps": warmup_steps}
        if task.has_env_reward:  # The policy is meant to outgrow the expert.
            return kwargs | {"cloning_weight": [0.1, 0]}
        kwargs |= {"cloning_weight": 0.1, "protect_clone": True}
        if not _suits_value_gradient(task):
            return kwargs
        # The value's slope is far stronger than a policy gradient, and so is the cloning term that balances it.
        kwargs |= {"value_gradient_weight": 3.0, "cloning_weight": 4.0}
        return merged(kwargs, bounded_reward_kwargs(task), "discriminator_kwargs")

    def clone(self, model: BaseAlgorithm, task: Task, progress_bar: bool) -> None:
        behavior_clone(model, task.demonstrations, low_noise=not task.has_env_reward, progress_bar=progress_bar)

    def make_retraining_model(
        self, env: VecEnv, reward: LearnedReward, seed: int | None, given: Kwargs
    ) -> BaseAlgorithm:
        kwargs = merged(retraining_kwargs(env, reward.model.judges_actions(), reward.model.ending_is_the_goal()), given)
        env = with_running_statistics(VecLearnedReward(env, reward, kwargs["gamma"]), kwargs["gamma"])
        return make_model(self.algorithm, env, seed, kwargs)


def _suits_value_gradient(task: Task) -> bool:
    given = task.model_kwargs
    is_gaussian = isinstance(task.env.action_space, spaces.Box) and not given.get("use_sde") and "policy" not in given
    # On wide observations the models' slope is unreliable, and the actor loses what it had cloned.
    has_models = task.expert.episodes.marked and not task.is_wide and not has_images(task.observation_space)
    starts_as_clone = (task.can_clone or task.can_infer_actions) and not task.has_env_reward
    has_bounded_values = task.discriminator is GAIL and given.get("gamma", 0) < 1
    return is_gaussian and has_models and starts_as_clone and has_bounded_values


def _ppo_kwargs(space: spaces.Space, n_envs: int, rollout: int, batch_size: int) -> Kwargs:
    device = get_device("auto" if has_images(space) else "cpu")  # A small MLP is slower on a GPU.
    n_steps = max(rollout // n_envs, 1)
    return {
        "n_steps": n_steps,
        "batch_size": n_steps * n_envs // (rollout // batch_size),
        "gamma": 0.95,
        "gae_lambda": 0.9,
        "device": device,
        "policy_kwargs": {
            "net_arch": {"pi": [128, 128], "vf": [64, 64]},
            "activation_fn": nn.ReLU,
            "optimizer_kwargs": {"eps": 1e-5, "fused": has_fused_adam(device) or None},
            **extractor_kwargs(space),
        },
    }


def retraining_kwargs(env: VecEnv, reads_actions: bool, ending_is_the_goal: bool) -> Kwargs:
    """The horizon is as short as the reward allows, because a longer one adds noise.

    :param reads_actions: Such a reward scores the right action at once.
    :param ending_is_the_goal: The horizon must then reach the ending.
    """
    rollout, batch_size, n_epochs = (1024, 256, 5) if reads_actions else (2048, 512, 8)
    kwargs = _ppo_kwargs(env.observation_space, env.num_envs, rollout, batch_size)
    kwargs |= {"n_epochs": n_epochs, "learning_rate": LinearSchedule(2e-3, 1e-4, 1)}
    kwargs["policy_kwargs"] |= {"net_arch": [64, 64], "activation_fn": nn.Tanh}
    if reads_actions:
        return kwargs | {"gamma": 0.97, "gae_lambda": 0.8}
    return kwargs | {"gamma": 0.99 if ending_is_the_goal else 0.98, "gae_lambda": 0.95, "ent_coef": 0.005}


# A few episodes are soon memorised. Actions are left out, because their noise alone tells the policy from the expert.
_SMOOTH: dict[type[Discriminator], Kwargs] = {
    GAIL: {"gradient_penalty": 1.0, "inputs": ["obs", "next_obs"]},
    AIRL: {"gradient_penalty": 1.0},
}
FAST = PPOPreset(n_envs=32, rollout=2048, batch_size=512, n_epochs=5, warmup_rounds=3, discriminator_kwargs={})
FRUGAL = PPOPreset(n_envs=16, rollout=512, batch_size=256, n_epochs=10, warmup_rounds=6, discriminator_kwargs=_SMOOTH)
