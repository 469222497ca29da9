"""The package as a user installs it."""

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
        "tqdm",
    ]
    assert "sb3-adversarial = sb3_adversarial.cli.main:main" in (info / "entry_points.txt").read_text()
    assert sorted(installed.iterdir()) == [installed / "sb3_adversarial", info]
    assert (installed / "sb3_adversarial/py.typed").exists()


def test_the_demo_learns_outside_the_checkout_and_without_the_extras(installed, tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["h5py", "pyarrow", "minari", "zarr", "av", "mujoco", "sb3_contrib", "rich"]))
from sb3_adversarial.cli import main
print(main.__file__)
sys.exit(main.main(["demo"]))
"""
    environment = os.environ | {"PYTHONPATH": str(installed)}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(installed)) and "Training" in done.stderr
    returns = {name: float(value) for name, value in re.findall(r"(\w+) return: +([\d.]+)", done.stdout)}
    assert returns["random"] < 50 and returns["learned"] > 0.9 * returns["expert"] > 400
