"""The file of a ``LearnedReward``."""

import re
from typing import TypedDict

from torch import nn

from sb3_adversarial.core.archive import PathLike, read_archive
from sb3_adversarial.core.observations import Obs
from sb3_adversarial.core.tensors import Arrays
from sb3_adversarial.discriminators.catalog import option_defaults
from sb3_adversarial.discriminators.code_names import CustomObjects, defined_subclass, require_replaceable
from sb3_adversarial.discriminators.spec import DiscriminatorSpec, ModuleSpec, SpecData
from sb3_adversarial.rewards import fitted, task_reward  # noqa: F401 (a file finds its class among those imported)
from sb3_adversarial.rewards.model import RewardModel

#: The names that a fitted reward's weights had in format 2.
_RENAMED = {
    "guide": "action_model",
    "relief": "residual",
    "has_relief": "has_residual",
    "ending": "success_logit",
    "peak.relations": "peak.cross_terms",
}


class RewardFile(TypedDict):
    blueprint: SpecData
    weights: Arrays
    absorbing: bool
    shaped: bool
    fitted: bool  # Whether the module is a RewardModel, and not a discriminator. Since format 2.
    examples: Obs | None  # Since format 3.


def read_reward_file(path: PathLike) -> RewardFile:
    """In the current format, whichever it was saved in."""
    content = {"fitted": False} | read_archive(path, "reward")
    if "examples" not in content and content["fitted"]:
        content["weights"] = _migrated(content["weights"])
    return {"examples": None} | content


def _migrated(weights: Arrays) -> Arrays:
    old_name = re.compile(f"^({'|'.join(_RENAMED)})")
    return {
        old_name.sub(lambda match: _RENAMED[match[0]], name): value
        for name, value in weights.items()
        if not name.startswith("absorbing_state.")  # Inherited from Discriminator, and never used.
    }


def saved_spec(content: RewardFile, custom_objects: CustomObjects) -> ModuleSpec[nn.Module]:
    if not content["fitted"]:
        spec = DiscriminatorSpec.from_data(content["blueprint"], custom_objects)
        require_replaceable(custom_objects, spec.option_names())
        return spec
    kind = defined_subclass(content["blueprint"]["discriminator"], RewardModel)
    # The custom_objects of a run's snapshot load its fitted reward too, so the discriminator's own are left out.
    known = {"gamma", *option_defaults(kind)} - {"inputs", "obs_keys"}
    replacements = {name: value for name, value in custom_objects.items() if name in known}
    return ModuleSpec.of_class(kind, content["blueprint"], replacements)
