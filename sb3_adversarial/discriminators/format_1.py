"""Reading the discriminator in a file of format 1."""

import torch as th
from torch.nn.utils import parametrize

from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.amp import AMP
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.gail import GAIL

#: The defaults of that release, which its files do not record.
DEFAULTS: dict[type, dict[str, object]] = {
    Discriminator: {"inputs": ["obs", "action"], "net_arch": [64, 64], "activation_fn": th.nn.ReLU}
    | {"spectral_norm": False, "normalize_inputs": True}
    | dict.fromkeys(["gradient_penalty", "input_sparsity", "weight_decay"], 0.0)
    | dict.fromkeys(["obs_keys", "features", "features_extractor_class", "features_extractor_kwargs"]),
    AIRL: {"reward": None, "potential_net_arch": [64, 64], "shaping_gamma": None},
    GAIL: {"reward": "logit", "gradient_penalty": 0.1},
    AMP: {"inputs": ["obs", "next_obs"], "gradient_penalty": 0.1},
}


def migrate_weights(module: th.nn.Module, weights: dict[str, th.Tensor]) -> dict[str, th.Tensor]:
    """Format 1 had one logit as its absorbing state, no spectral norm in the extractor, and no rescaled columns."""
    weights = {name: value for name, value in module.state_dict().items() if ".conditioner." in name} | weights
    if "absorbing_logit" in weights:
        fresh = module.get_submodule("absorbing_state").state_dict(prefix="absorbing_state.")
        weights |= fresh | {"absorbing_state.logit": weights.pop("absorbing_logit")}
    for name, layer in list(module.get_submodule("obs_encoder").named_modules(prefix="obs_encoder")):
        if parametrize.is_parametrized(layer, "weight") and f"{name}.weight" in weights:
            parametrize.remove_parametrizations(layer, "weight")
            bias = layer.bias
            del layer.bias  # Registered again after the weight, because the optimiser's state goes by position.
            layer.register_parameter("bias", bias)
    return weights
