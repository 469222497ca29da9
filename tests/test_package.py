"""The package as a user installs it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from email.parser import BytesParser
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TRAIN = "train --env CartPole-v1 --demos clean.npz --steps 16"
COMMANDS = {
    "demo": "demo",
    "inspect": "inspect clean.npz --env CartPole-v1",
    "train": f"{TRAIN} --out run --algo A2C",
    "evaluate": "evaluate run --episodes 2",
    "record": "record run --episodes 1 --out played.npz",
    "inspect needs hdf5": "inspect groups.h5",
    "train needs contrib": f"{TRAIN} --algo TRPO",
    "record needs human": "record --human --env CartPole-v1 --out mine.npz",
    "export needs onnx": "export run",
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A wheel, built from a copy of the sources and unpacked."""
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT / "sb3_adversarial", folder / "source/sb3_adversarial")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, folder / "source"]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_it_requires_little_and_ships_its_types(installed):
    (info,) = installed.glob("*.dist-info")
    metadata = BytesParser().parsebytes((info / "METADATA").read_bytes())
    assert [r for r in metadata.get_all("Requires-Dist") if "extra ==" not in r] == [
        "filelock>=3.12",
        "stable-baselines3<3,>=2.7",
        "charset-normalizer>=3",
        "pandas>=2",
        "PyYAML>=6",
        "tqdm",
    ]
    assert "sb3-adversarial = sb3_adversarial.cli.main:main" in (info / "entry_points.txt").read_text()
    assert sorted(installed.iterdir()) == [installed / "sb3_adversarial", info]
    assert (installed / "sb3_adversarial/py.typed").exists()


@pytest.fixture(scope="module")
def outcomes(installed, tmp_path_factory):
    """The exit status and the output of each command, outside the checkout and without the extras."""
    code = """
import contextlib, io, json, sys
sys.modules.update(dict.fromkeys("h5py pyarrow minari zarr av mujoco sb3_contrib rich pygame onnx onnxruntime".split()))
from sb3_adversarial.cli import main
results = {"file": main.__file__}
for name, command in json.loads(sys.argv[1]).items():
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        results[name] = main.main(command.split()), output.getvalue()
print(json.dumps(results))
"""
    folder = tmp_path_factory.mktemp("elsewhere")
    shutil.copy(ROOT / "tests/inputs/clean.npz", folder)
    shutil.copy(ROOT / "tests/inputs/groups.h5", folder)
    command, environment = (
        [sys.executable, "-c", code, json.dumps(COMMANDS)],
        os.environ | {"PYTHONPATH": str(installed)},
    )
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert results["file"].startswith(str(installed))
    return results


def test_the_demo_learns(outcomes):
    output = outcomes["demo"][1]
    returns = {name: float(value) for name, value in re.findall(r"(\w+) return: +([-\d.]+)", output)}
    assert "Training" in output and max(returns["random"], returns["cloned"]) < -900
    assert returns["expert"] > -200
    # Another processor rounds differently, and so gives another run. Most end near the expert, and some halfway there.
    assert returns["learned"] > (returns["cloned"] + returns["expert"]) / 2


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_works_or_names_its_extra(outcomes, installed, name):
    status, output = outcomes[name]
    if extra := name.partition("needs ")[2]:
        assert status == 1 and f'pip install "sb3_adversarial[{extra}]"' in output
        assert f"Provides-Extra: {extra}\n" in next(installed.glob("*.dist-info/METADATA")).read_text("utf-8")
    else:
        assert status == 0, output
