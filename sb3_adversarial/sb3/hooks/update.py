"""Runs a model's next ``train()`` call inside a context, and leaves nothing on the model."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

_REPLACED = ("train", "_excluded_save_params")


def around_next_update(model: Any, context: Callable[[], AbstractContextManager[None]]) -> None:
    own = {name: vars(model)[name] for name in _REPLACED if name in vars(model)}
    plain_train = model.train
    plain_exclusions = model._excluded_save_params
    attached_at = (model.start_time, model.num_timesteps)

    def detach() -> None:
        for name in _REPLACED:
            vars(model).pop(name, None)
        vars(model).update(own)

    def train(*args: Any, **kwargs: Any) -> None:
        detach()
        # A later callback may have raised before this ran, and then this call belongs to another learn().
        if (model.start_time, model.num_timesteps) != attached_at:
            return plain_train(*args, **kwargs)
        with context():
            return plain_train(*args, **kwargs)

    train.detach = detach  # type: ignore[attr-defined]
    model._excluded_save_params = lambda: [*plain_exclusions(), *_REPLACED]
    model.train = train


def remove_update_hook(model: Any) -> None:
    """Safe to call at any time."""
    if (detach := getattr(vars(model).get("train"), "detach", None)) is not None:
        detach()
