"""Settings for a model and its callback. They follow from the spaces and the demonstrations, never from a name."""

from dataclasses import dataclass, replace
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.utils import LinearSchedule, get_device
from torch import nn

from sb3_adversarial.core.observations import leaves
from sb3_adversarial.core.spaces import has_images, is_channels_last, is_image
from sb3_adversarial.core.tensors import has_fused_adam
from sb3_adversarial.core.whole_images import WholeImages, missing_pixels
from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.gail import GAIL


def extractor_arguments(space: spaces.Space) -> dict[str, Any]:
    """For a policy or a discriminator, where SB3's CNN would crop an image."""
    images = [part for part in leaves(space).values() if is_image(part)]
    sides = [side for part in images for side in (part.shape[:2] if is_channels_last(part) else part.shape[1:])]
    return {"features_extractor_class": WholeImages} if any(map(missing_pixels, sides)) else {}


@dataclass(frozen=True)
class Preset:
    """PPO, warm-started where the demonstrations allow it.

    :param n_envs: How many environments it makes, if that is left to it.
    :param rollout: Environment steps a round, over all of them.
    """

    n_envs: int
    rollout: int
    batch_size: int
    n_epochs: int
    warmup_rounds: int
    discriminator_kwargs: dict[type[Discriminator], dict[str, Any]]

    def arguments(self, space: spaces.Space, n_envs: int, clones: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """For PPO and for the callback. ``clones`` says whether the demonstrations can be cloned."""
        device = get_device("auto" if has_images(space) else "cpu")  # A small MLP is slower on a GPU.
        policy: dict[str, Any] = {"net_arch": {"pi": [128, 128], "vf": [64, 64]}, "activation_fn": nn.ReLU}
        policy["optimizer_kwargs"] = {"eps": 1e-5, "fused": has_fused_adam(device) or None}
        policy |= extractor_arguments(space)
        n_steps = max(self.rollout // n_envs, 1)
        model: dict[str, Any] = {
            "n_steps": n_steps,
            "batch_size": n_steps * n_envs // (self.rollout // self.batch_size),
        }
        model |= {
            "n_epochs": self.n_epochs,
            "gamma": 0.95,
            "gae_lambda": 0.9,
            "device": device,
            "policy_kwargs": policy,
        }
        callback: dict[str, Any] = {"batch_size": 64} if has_images(space) else {}
        if not clones:
            policy["log_std_init"] = -0.7
            # GAIL's reward has no entropy term. Without one, the policy narrows until PPO's steps overshoot.
            return model | {"learning_rate": LinearSchedule(1e-3, 1e-4, 1), "n_epochs": 10, "ent_coef": 0.015}, callback
        # A small vf_coef keeps the critic's gradient out of shared clipping and a shared CNN. Adam undoes it.
        model |= {"learning_rate": LinearSchedule(5e-4, 0, 1), "vf_coef": 1e-3, "max_grad_norm": 10.0}
        warm_start = {"warmup_steps": self.warmup_rounds * self.rollout, "cloning_weight": 0.1, "protect_clone": True}
        return model, callback | {"gradient_steps": 10} | warm_start


# A few episodes are soon memorised, and the actions of a sampling policy give it away whatever it does.
_SMOOTH: dict[type[Discriminator], dict[str, Any]] = {
    GAIL: {"gradient_penalty": 1.0, "inputs": ["obs", "next_obs"]},
    AIRL: {"gradient_penalty": 1.0},
}
PRESETS = {
    "fast": Preset(n_envs=32, rollout=2048, batch_size=512, n_epochs=5, warmup_rounds=3, discriminator_kwargs={}),
    "frugal": Preset(
        n_envs=16, rollout=512, batch_size=256, n_epochs=10, warmup_rounds=6, discriminator_kwargs=_SMOOTH
    ),
}
N_RETRAINING_ENVS = 32
_ON_ACTIONS = Preset(N_RETRAINING_ENVS, 1024, batch_size=256, n_epochs=5, warmup_rounds=0, discriminator_kwargs={})
_ON_STATES = replace(_ON_ACTIONS, rollout=2048, batch_size=512, n_epochs=8)


def retraining_arguments(space: spaces.Space, n_envs: int, judges_actions: bool, can_fail: bool) -> dict[str, Any]:
    """For PPO on a learned reward. It looks no further ahead than it must, because that adds noise.

    :param judges_actions: Such a reward pays at once for the right action.
    :param can_fail: A fall comes some time after the slip that causes it.
    """
    preset = _ON_ACTIONS if judges_actions else _ON_STATES
    model = preset.arguments(space, n_envs, clones=False)[0]
    model |= {"n_epochs": preset.n_epochs, "learning_rate": LinearSchedule(2e-3, 1e-4, 1), "ent_coef": 0.0}
    if judges_actions and not can_fail:
        return model | {"gamma": 0.9, "gae_lambda": 0.3}
    model["policy_kwargs"] |= {"net_arch": [64, 64], "activation_fn": nn.Tanh}
    if judges_actions:
        return model | {"gamma": 0.97, "gae_lambda": 0.8}
    model["policy_kwargs"] |= {"log_std_init": 0.0}
    return model | {"gamma": 0.98, "gae_lambda": 0.95, "ent_coef": 0.005}
