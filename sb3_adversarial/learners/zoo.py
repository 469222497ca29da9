"""RL Zoo builds callbacks before it has chosen the run's folder, and never tells them where that is."""

import inspect
import sys
from pathlib import Path


def run_folder() -> Path | None:
    """The folder of the RL Zoo training run that called us, if one did. Optuna's trials have none."""
    manager_class = getattr(sys.modules.get("rl_zoo3.exp_manager"), "ExperimentManager", None)
    frame = inspect.currentframe() if manager_class is not None else None
    while frame is not None:
        if frame.f_code is manager_class.learn.__code__:  # type: ignore[union-attr]
            return Path(frame.f_locals["self"].save_path)
        frame = frame.f_back
    return None
