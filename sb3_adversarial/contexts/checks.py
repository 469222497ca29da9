"""The contexts of an environment against those of the demonstrations."""

import warnings

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.observations import leaves
from sb3_adversarial.data.expert import ExpertData


def require_same_contexts(env: VecEnv, expert: ExpertData) -> None:
    """In a context that the expert was never in, the discriminator wins on the context alone."""
    if expert.context_code is None or expert.is_partial:
        return
    codes = env.get_attr("context_code")
    episodes = expert.episodes
    code = codes[0]
    if other := next((other for other in codes if other.labels != code.labels), None):
        raise ValueError(
            f"One ContextWrapper has the labels {code.labels} and another {other.labels}, so they encode them "
            "differently. Give each the same labels, and choose among them with set_context."
        )
    starts = leaves(expert.take(episodes.first_steps).obs)
    shown = starts["" if code.flat else "context"][:, -code.size :].astype(np.float32)
    if episodes.contexts is not None and not np.allclose(code(episodes.contexts), shown):
        raise ValueError(
            "The demonstrations' observations already hold contexts, and those differ from their labels. Give the "
            "ContextWrapper the labels that they were recorded with."
        )
    drawn = np.unique(np.vstack([each.in_use for each in codes]), axis=0)
    unseen = [vector for vector in drawn if not np.isclose(shown, vector).all(axis=1).any()]
    fix = "Use ContextWrapper(env, demonstrations.contexts), or add demonstrations."
    if unseen and code.labels is not None:
        labels = sorted(code.labels[vector.argmax()] for vector in unseen)
        raise ValueError(f"The environment draws the contexts {labels}, which no demonstration has. {fix}")
    if unseen:  # A policy may be meant to generalise between vectors.
        warnings.warn(
            f"{len(unseen)} of the environment's context vectors are in no demonstration. {fix}", stacklevel=2
        )
