"""``clone``: a policy from demonstrations alone, and the start that it gives to ``train --from``."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.adversarial.callback import TrainDiscriminatorCallback
from sb3_adversarial.core import options
from sb3_adversarial.core.archive import PathLike, atomic_write
from sb3_adversarial.data.demonstrations import Demonstrations, DemonstrationSource, episodes_of, expert_data
from sb3_adversarial.evaluation.held_out import HeldOutErrors, held_out_errors
from sb3_adversarial.presets.base import Kwargs, merged
from sb3_adversarial.presets.catalog import find_preset
from sb3_adversarial.presets.prepare import prepare, set_up
from sb3_adversarial.runs import guards
from sb3_adversarial.runs.configuration import chosen_options
from sb3_adversarial.runs.environment import playback_env
from sb3_adversarial.runs.folder import RunFiles, RunFolder, save_model
from sb3_adversarial.runs.playback import Playback
from sb3_adversarial.runs.settings import NO_ENV, RunSettings

CHUNKED = "chunked"
HELD_OUT = 0.1
_INHERITED = ("preset", "frame_stack", "resize")


@dataclass(frozen=True)
class Clone:
    """:param errors: ``None`` if no episode was held out."""

    model: BaseAlgorithm
    errors: HeldOutErrors | None

    @property
    def held_out_error(self) -> float | None:
        return None if self.errors is None else self.errors.held_out_error

    @property
    def baseline_error(self) -> float | None:
        """The least of the baselines' errors."""
        return None if self.errors is None else self.errors.baseline_error


def errors_data(errors: HeldOutErrors | None) -> dict[str, object]:
    return {"held_out_error": None, "baseline_error": None} if errors is None else errors.to_data()


def clone(
    demos: DemonstrationSource,
    out: PathLike | None = None,
    *,
    preset: str | None = None,
    held_out: float = HELD_OUT,
    seed: int = 0,
    resize: Sequence[int] | None = None,
    frame_stack: int | None = None,
    hint: Mapping[str, object] | None = None,
    model_arg: Mapping[str, object] | None = None,
) -> Clone:
    """Do what ``sb3-adversarial clone`` does: clone with no environment. It warns if a trivial baseline does as well.

    :param out: A new run folder, for ``report``, ``export`` and ``train --from``.
    :param preset: "chunked" by default, or "fast" for discrete actions.
    :param held_out: The share of the episodes that is left out of the fit, to measure the error on.
    :param resize: The height and width to which images are brought.
    """
    given = chosen_options(None, {"seed": seed, "resize": resize, "frame_stack": frame_stack, "model_arg": model_arg})
    given |= {"env": NO_ENV, "n_envs": 1}
    share = options.number("held_out", held_out, 0, 0.9)
    path = None if out is None else Path(out).expanduser()
    with nullcontext() if path is None else guards.new_run_folder(path):
        demonstrations = Demonstrations.load(demos, **dict(hint or {}) | ({"resize": resize} if resize else {}))
        is_discrete = isinstance(Playback(episodes_of(demonstrations)).action_space, spaces.Discrete)
        given["preset"] = preset or ("fast" if is_discrete else CHUNKED)
        given["demos"] = os.fspath(demos) if isinstance(demos, str | os.PathLike) else "given in Python"
        find_preset(given["preset"])  # For its error: unlike train, this cannot do without one.
        settings = RunSettings.from_options(given)
        result = _fit(demonstrations, settings, share)
        if path is not None:
            files = RunFiles(path)
            with atomic_write(files.errors) as file:
                file.write(json.dumps(errors_data(result.errors), indent=2).encode())
            save_model(result.model, path)
            RunFolder.create(path, replace(settings, steps=0), demonstrations, None)
    if result.errors is None and share:
        warnings.warn("There is only one episode, so none was held out, and the error is unknown.", stacklevel=2)
    elif result.errors is not None and not result.errors.beats_baselines:
        warnings.warn(result.errors.verdict(), stacklevel=2)
    return result


def _fit(demonstrations: Demonstrations, settings: RunSettings, share: float) -> Clone:
    total = demonstrations.n_episodes
    count = min(max(round(share * total), 1), total - 1) if share else 0
    is_held_out = np.random.default_rng(settings.seed).permutation(total) < count
    env = playback_env(demonstrations, settings.frame_stack)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")  # It never collects a rollout.
        model, _ = prepare(
            env,
            demonstrations.select(~is_held_out) if count else demonstrations,
            preset=settings.preset,
            seed=settings.seed,
            model_kwargs=settings.model_kwargs(),
            progress_bar=True,
        )
    episodes = np.flatnonzero(is_held_out).tolist()
    return Clone(model, held_out_errors(model, expert_data(demonstrations, env), episodes) if count else None)


def inherited_options(given: Kwargs) -> Kwargs:
    """The options of ``train --from``, with those that the clone was made with."""
    source = RunFolder(Path(given["from_run"]))
    if not source.settings.is_clone:
        raise ValueError(f"--from takes a folder that clone made. To go on with {source.path}, use --resume.")
    own = {name: value for name in _INHERITED if (value := getattr(source.settings, name)) is not None}
    for name in _INHERITED:
        if given.get(name, own.get(name)) != own.get(name):
            raise ValueError(f"{source.path} was cloned with another --{name.replace('_', '-')}. Leave that out.")
    if "env" not in given:
        raise ValueError("train --from needs --env: the simulator in which to go on.")
    model_arg = source.settings.model_arg | given.get("model_arg", {})
    own["demos"] = os.fspath(source.files.demonstrations)
    return own | given | {"model_arg": model_arg}


def prepare_from_clone(
    run: RunFolder, env: VecEnv, callback_kwargs: Kwargs
) -> tuple[BaseAlgorithm, TrainDiscriminatorCallback]:
    """As ``prepare``, with the weights and the units of the chunked clone that the run names."""
    settings = run.settings
    source = RunFolder(Path(str(settings.from_run)))
    cloned = source.model(env)
    units = {name: value for name, value in cloned.policy_kwargs.items() if not name.startswith("optimizer")}
    del units["action_range"]  # The simulator's may be wider than the demonstrations'.
    kwargs = merged(settings.model_kwargs(), {"policy_kwargs": units})
    preset = find_preset(settings.preset)
    try:
        model, callback, _ = set_up(
            preset, env, run.demonstrations(), settings.discriminator, settings.seed, kwargs, callback_kwargs
        )
        model.policy.load_state_dict(cloned.policy.state_dict())
    except RuntimeError as error:
        raise ValueError(
            f"{source.path} was cloned for {cloned.observation_space}, but {settings.env} has "
            f"{env.observation_space}. Leave out --from, and give --demos."
        ) from error
    return model, callback
