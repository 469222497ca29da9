"""What a run was started with, and its ``settings.json``."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from sb3_adversarial.core.archive import atomic_write, naming_damage
from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.presets.catalog import PRESETS, find_preset
from sb3_adversarial.presets.plain import plain_n_envs
from sb3_adversarial.sb3.checks.arguments import checked_arguments
from sb3_adversarial.sb3.models import algorithm_class

DEFAULT_PRESET = "fast"
NO_PRESET = "none"
#: The ``env`` of a folder that ``clone`` made.
NO_ENV = ""
#: The value of ``contexts`` that leaves their number to be found.
AUTO = "auto"
#: The settings that a resumed run may change: its length, and how it uses the machine.
CHANGEABLE = ("steps", "vec_env", "threads", "play")
_RETRAINING_ONLY = ("retrained_from", "reward")
_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """Each field is a flag of ``train`` and a YAML key, except the last two, which ``retrain`` sets.

    A file from an earlier version lacks the newer fields, so their defaults must describe how it ran.
    """

    env: str
    demos: str | list[str]
    steps: int = 100_000
    algo: str
    discriminator: str = "GAIL"
    n_envs: int
    normalize: bool = False
    clone: bool = False
    save_freq: int = 20_000
    seed: int = 0
    preset: str = NO_PRESET
    stop_distance: float | None = None
    vec_env: str = "dummy"
    threads: int | None = None
    play: bool = True
    contexts: int | str | None = None
    context_size: int | None = None
    frame_stack: int | None = None
    resize: list[int] | None = None
    from_run: str | None = None
    env_arg: Kwargs = field(default_factory=dict)
    hint: Kwargs = field(default_factory=dict)
    model_arg: Kwargs = field(default_factory=dict)
    callback_arg: Kwargs = field(default_factory=dict)
    discriminator_arg: Kwargs = field(default_factory=dict)
    retrained_from: str | None = None
    reward: str | None = None

    @classmethod
    def from_options(cls, given: Kwargs) -> "RunSettings":
        """For a new run. The preset, the algorithm and the number of environments follow from each other."""
        if not {"env", "demos"} <= given.keys():
            raise ValueError("train needs --env and --demos, or --resume RUN. With no environment, use clone.")
        usual = PRESETS[DEFAULT_PRESET].algorithm
        algo = given.get("algo", usual)
        name = given.get("preset", DEFAULT_PRESET if algo == usual else NO_PRESET)
        if name == NO_PRESET and algo == PRESETS["chunked"].algorithm:
            raise ValueError(f"{algo} takes its units from the demonstrations. Use --preset chunked.")
        if name == NO_PRESET:
            n_envs = plain_n_envs(algo)
        else:
            preset = find_preset(name)
            if given.get("algo", preset.algorithm) != preset.algorithm:
                raise ValueError(f"--preset {name} is for {preset.algorithm}. Leave out --algo or --preset.")
            algo = preset.algorithm
            n_envs = preset.n_envs
        settings = cls(**{"preset": name, "algo": algo, "n_envs": n_envs} | given)
        settings.model_kwargs()  # For its error, before there is a folder.
        return settings

    @classmethod
    def load(cls, path: Path) -> "RunSettings":
        with naming_damage(path, ValueError, KeyError, TypeError):
            stored = json.loads(path.read_bytes())
            if stored["version"] <= _VERSION:
                return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
        raise ValueError(f"{path.parent} is from a newer version of sb3_adversarial. Upgrade it.")

    def save(self, path: Path) -> None:
        with atomic_write(path) as file:
            file.write(json.dumps(self.to_data() | {"version": _VERSION}, indent=2).encode())

    def to_data(self) -> Kwargs:
        left_out = () if self.is_retrained else _RETRAINING_ONLY
        return {name: value for name, value in asdict(self).items() if name not in left_out}

    def hints(self) -> Kwargs:
        """For ``Demonstrations.load``."""
        return self.hint | ({"resize": self.resize} if self.resize else {})

    def model_kwargs(self) -> Kwargs:
        return checked_arguments(algorithm_class(self.algo), self.model_arg)

    @property
    def is_clone(self) -> bool:
        return self.env == NO_ENV

    @property
    def is_retrained(self) -> bool:
        return self.retrained_from is not None

    @property
    def infers_contexts(self) -> bool:
        return self.contexts is not None or self.context_size is not None


TRAIN_FIELDS = [each for each in fields(RunSettings) if each.name not in _RETRAINING_ONLY]
