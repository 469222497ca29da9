"""The layout of docs/architecture.md."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sb3_adversarial

ROOT = Path(sb3_adversarial.__file__).parent
TOP_DOWN = [
    *("cli", "report", "export", "runs", "presets", "adversarial", "evaluation", "cloning", "rewards", "contexts"),
    *("sb3", "discriminators", "recording", "data", "core", "envs"),
]
# Demonstrations.record is a shortcut to the package above.
ALLOWED_UPWARDS = [("data.demonstrations", "sb3_adversarial.recording.policy.record")]
RELEASED_PATHS = {
    "callback": "TrainDiscriminatorCallback",
    "checkpoints": "latest_checkpoint",
    "contexts.encoders": "infer_contexts",
    "contexts.wrapper": "ContextWrapper",
    "core.transitions": "Transitions",
    "data.contexts": "ContextWrapper",
    "data.demonstrations": "Demonstrations",
    "data.human": "record_human",
    "data.transitions": "Transitions",
    "discriminators.base": "Batch",
    "discriminators.inputs": "Batch",
    "generators.cloning": "behavior_clone",
    "integrations.onnx": "export_onnx",
    "integrations.runs": "train",
    "learners.cloning": "behavior_clone",
    "rewards.distances": "epic_distance",
    "rewards.learned": "LearnedReward",
    "rewards.wrappers": "VecLearnedReward",
    "training.callback": "TrainDiscriminatorCallback",
    "training.checkpoints": "latest_checkpoint",
    "training.encoder_callback": "TrainEncoderCallback",
    "training.prepare": "prepare",
    "training.retraining": "prepare_retraining",
    "version": "__version__",
}
RE_EXPORTS = {"__init__", "__main__", "aliases", "plots"}
TREES = {
    name: ast.parse(path.read_bytes())
    for path in ROOT.rglob("*.py")
    if (name := ".".join(path.relative_to(ROOT).with_suffix("").parts)) not in RE_EXPORTS
}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_a_package_imports_only_from_those_below_it():
    upwards = [
        (name, target)
        for name, tree in TREES.items()
        for target in imports(tree)
        if target.startswith("sb3_adversarial")
        and [*target.split("."), ""][1] not in TOP_DOWN[TOP_DOWN.index(name.split(".")[0]) :]
    ]
    assert len(TREES) > 50 and upwards == ALLOWED_UPWARDS


def foreign_private_names(tree):
    """Those that it reads from another object, and does not define itself."""
    nodes = list(ast.walk(tree))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls", "super()")}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    used = {node.attr for node in attributes} | {target.rpartition(".")[2] for target in imports(tree)}
    return {name for name in used - own - {"_replace", "_asdict"} if re.match(r"_[a-zA-Z]", name)}


def test_only_the_sb3_package_uses_private_names_and_those_are_sb3s():
    found = {name: names for name, tree in TREES.items() if (names := foreign_private_names(tree))}
    assert {name.split(".")[0] for name in found} == {"sb3"}, found
    sb3 = Path(importlib.import_module("stable_baselines3").__file__).parent
    source = "".join(path.read_text("utf-8") for path in sb3.glob("common/*.py")) + "_last_lstm_states"
    assert not [name for names in found.values() for name in names if name not in source]


def test_nothing_inspects_the_stack():
    attributes = {node.attr for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    assert not attributes & {"currentframe", "_getframe", "f_back", "f_locals"}


@pytest.mark.parametrize(("module", "name"), RELEASED_PATHS.items())
def test_released_import_paths_stay(module, name):
    assert getattr(importlib.import_module(f"sb3_adversarial.{module}"), name) is getattr(sb3_adversarial, name)


def test_a_released_path_works_as_the_first_import():
    code = "from sb3_adversarial.training.prepare import prepare; import sb3_adversarial.generators.cloning as cloning"
    subprocess.run([sys.executable, "-c", f"{code}; cloning.behavior_clone"], check=True, cwd=ROOT.parent)


def test_the_tests_mirror_the_packages():
    assert {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")} == {*TOP_DOWN, "benchmarks"}
