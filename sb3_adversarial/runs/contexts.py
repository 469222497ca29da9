"""The inferred contexts of a run folder. Its copy of the demonstrations holds them, and the encoder lies beside it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_adversarial.contexts.encoders import ContextEncoder, infer_contexts
from sb3_adversarial.contexts.summary import describe_behaviours
from sb3_adversarial.contexts.wrapper import ContextWrapper
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.runs.settings import RunSettings


def load_demonstrations(settings: RunSettings) -> tuple[Demonstrations, ContextEncoder | None]:
    """Those of a new run. If the settings ask for contexts, they are labelled, and come with their encoder."""
    demonstrations = Demonstrations.load(settings.demos, **settings.hints())
    if not settings.infers_contexts:
        return demonstrations, None
    count = settings.contexts if isinstance(settings.contexts, int) else None
    # Not the run's seed, so that a context has the same number in every run and in ``inspect``.
    encoder = infer_contexts(demonstrations, count, seed=0, context_size=settings.context_size)
    labelled = encoder.label(demonstrations)
    print(describe_behaviours(labelled))
    return labelled, encoder


@dataclass(frozen=True)
class RunContexts:
    """:param drawn: The contexts of the run's demonstrations.
    :param chosen: The label or belief to play in; ``None`` to draw from ``drawn``.
    """

    encoder: ContextEncoder
    drawn: np.ndarray
    chosen: object = None

    def wrapper(self) -> Callable[[gym.Env], gym.Env]:
        return partial(_wrapped, drawn=self.drawn, chosen=self.chosen)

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
