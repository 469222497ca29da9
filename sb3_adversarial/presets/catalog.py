"""The presets by name."""

from sb3_adversarial.core import options
from sb3_adversarial.presets.base import Preset
from sb3_adversarial.presets.chunked import ChunkedPreset
from sb3_adversarial.presets.off_policy import OffPolicyPreset
from sb3_adversarial.presets.ppo import FAST, FRUGAL

PRESETS: dict[str, Preset] = {
    "fast": FAST,
    "frugal": FRUGAL,
    "off-policy": OffPolicyPreset(),
    "chunked": ChunkedPreset(),
}


def find_preset(name: str) -> Preset:
    options.require_known("preset", [name], PRESETS)
    return PRESETS[name]
