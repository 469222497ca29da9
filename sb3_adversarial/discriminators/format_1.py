"""What files of format 1 leave unsaid about their discriminator."""

from typing import Any

import torch as th
from torch.nn.utils import parametrize

from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.amp import AMP
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.gail import GAIL

DEFAULTS: dict[type, dict[str, Any]] = {
    Discriminator: {"inputs": ["obs", "action"], "net_arch": [64, 64], "activation_fn": th.nn.ReLU}
    | {"spectral_norm": False, "normalize_inputs": True}
    | dict.fromkeys(["gradient_penalty", "input_sparsity", "weight_decay"], 0.0)
    | dict.fromkeys(["obs_keys", "features", "features_extractor_class", "features_extractor_kwargs"]),
    AIRL: {"reward": None, "potential_net_arch": [64, 64], "shaping_gamma": None},
    GAIL: {"reward": "logit", "gradient_penalty": 0.1},
    AMP: {"inputs": ["obs", "next_obs"], "gradient_penalty": 0.1},
}


def migrate_weights(discriminator: Discriminator, weights: dict[str, th.Tensor]) -> dict[str, th.Tensor]:
    """Their absorbing state was one logit, their extractor had no spectral norm, and no column was rescaled."""
    weights = {name: value for name, value in discriminator.state_dict().items() if ".conditioner." in name} | weights
    if "absorbing_logit" in weights:
        fresh = discriminator.absorbing_state.state_dict(prefix="absorbing_state.")
        weights |= fresh | {"absorbing_state.logit": weights.pop("absorbing_logit")}
    for name, layer in list(discriminator.obs_encoder.named_modules(prefix="obs_encoder")):
        if parametrize.is_parametrized(layer, "weight") and f"{name}.weight" in weights:
            parametrize.remove_parametrizations(layer, "weight")
            bias = layer.bias
            del layer.bias  # Registered again after the weight, because the optimiser's state goes by position.
            layer.register_parameter("bias", bias)
    return weights
