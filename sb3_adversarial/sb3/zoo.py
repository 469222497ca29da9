"""RL Zoo builds callbacks before it has chosen the run's folder, and never tells them where that is."""

import sys
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_adversarial.core.vec_envs import env_attribute


def zoo_folder(env: VecEnv, learn_locals: dict[str, Any]) -> Path | None:
    """Where RL Zoo's own callbacks or its Monitor write, if that is a run's folder. Optuna's trials have none."""
    if "rl_zoo3.exp_manager" not in sys.modules:
        return None
    callbacks = getattr(learn_locals.get("callback"), "callbacks", ())
    paths = [getattr(callback, name, None) for callback in callbacks for name in ("best_model_save_path", "save_path")]
    # An open file cannot be fetched from another process.
    if isinstance(env.unwrapped, DummyVecEnv) and (writer := env_attribute(env, "results_writer")):
        paths.append(Path(writer.file_handler.name).parent)
    return next((Path(path) for path in paths if path and any(Path(path).glob("*/args.yml"))), None)
