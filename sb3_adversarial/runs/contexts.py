"""The inferred contexts of a run folder. Its copy of the demonstrations holds them, and the encoder lies beside it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.contexts.encoders import ContextEncoder, infer_contexts
from sb3_adversarial.contexts.summary import describe_behaviours
from sb3_adversarial.contexts.wrapper import ContextWrapper
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.sb3.models import make_env, vectorize

ENCODER = "encoder.zip"
AUTO = "auto"


def infer_into(folder: Path, settings: Mapping[str, Any], demonstrations: Demonstrations) -> Demonstrations:
    """Label them and save the encoder, if the settings ask for contexts."""
    count, size = settings.get("contexts"), settings.get("context_size")
    if count is None and size is None:
        return demonstrations
    if not (count in (None, AUTO) or type(count) is int):
        raise ValueError(f"contexts must be {AUTO!r} or the number of behaviours, not {count!r}.")
    # Not the run's seed, so that a context has the same number in every run and in ``inspect``.
    encoder = infer_contexts(demonstrations, None if count == AUTO else count, seed=0, context_size=size)
    print(describe_behaviours(labelled := encoder.label(demonstrations)))
    encoder.save(folder / ENCODER)
    return labelled


@dataclass(frozen=True)
class RunContexts:
    """:param drawn: The contexts of the run's demonstrations.
    :param chosen: The label or belief to play in; ``None`` to draw from ``drawn``.
    """

    encoder: ContextEncoder
    drawn: np.ndarray
    chosen: object = None

    def wrap(self, env: gym.Env) -> ContextWrapper:
        return _wrapped(env, self.drawn, self.chosen)

    def make_env(
        self, env_id: str, kwargs: Mapping[str, Any], n_envs: int = 1, seed: int | None = None, vec_env: str = "dummy"
    ) -> VecEnv:
        drawn, chosen = self.drawn, self.chosen  # A process of its own is not sent the encoder.
        with closing(make_env(env_id, kwargs)):  # For its error, if the arguments are wrong.
            pass
        return vectorize(lambda: _wrapped(gym.make(env_id, **kwargs), drawn, chosen), n_envs, seed, vec_env)

    def choose(self, request: str, expert: Demonstrations | None) -> tuple["RunContexts", Demonstrations | None]:
        """Also returns the demonstrations to compare with.

        :param request: A behaviour's number, or a file of demonstrations of one context.
        :param expert: Labelled by the encoder.
        """
        count = self.encoder.n_contexts
        if not request.isdecimal():
            shown = self.encoder.label(Path(request).expanduser())
            if count is None:
                return replace(self, chosen=self.encoder.belief(shown)), shown
            if len(labels := np.unique(np.asarray(shown.contexts)).tolist()) > 1:
                raise ValueError(f"{request} shows the contexts {labels}. Give one of those numbers, or one behaviour.")
            return replace(self, chosen=labels[0]), shown
        if count is None or int(request) >= count:
            known = "are continuous" if count is None else f"are numbered from 0 to {count - 1}"
            raise ValueError(f"This run's contexts {known}. --context also takes a file with a demonstration.")
        if expert is None or not (is_chosen := np.asarray(expert.contexts == int(request))).any():
            return replace(self, chosen=int(request)), None
        return replace(self, chosen=int(request)), expert.select(is_chosen)


def _wrapped(env: gym.Env, drawn: np.ndarray, chosen: object) -> ContextWrapper:
    wrapper = ContextWrapper(env, drawn)
    wrapper.set_context(chosen)
    return wrapper
