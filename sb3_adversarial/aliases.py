"""Keeps the module paths at which earlier releases defined public names, for imports and for pickles."""

import importlib
import sys
from types import ModuleType

_PACKAGE = "sb3_adversarial"
#: The released path, and the module that now defines its public names.
MOVED = {
    "callback": "adversarial.callback",
    "checkpoints": "adversarial.checkpoints",
    "data.contexts": "contexts.wrapper",
    "data.human": "recording.human",
    "data.transitions": "core.transitions",
    "generators.cloning": "cloning.behavior_cloning",
    "integrations.onnx": "export.onnx",
    "integrations.runs": "runs.launch",
    "learners.cloning": "cloning.behavior_cloning",
    "training.callback": "adversarial.callback",
    "training.checkpoints": "adversarial.checkpoints",
    "training.encoder_callback": "contexts.callback",
    "training.prepare": "presets.prepare",
    "training.retraining": "presets.retraining",
    "version": "core.version",
}


def register_moved_modules() -> None:
    for old, new in MOVED.items():
        _register(f"{_PACKAGE}.{old}", importlib.import_module(f"{_PACKAGE}.{new}"))


def _register(path: str, module: ModuleType) -> None:
    parent, _, name = path.rpartition(".")
    if parent not in sys.modules:
        _register(parent, ModuleType(parent))
    sys.modules[path] = module
    setattr(sys.modules[parent], name, module)
