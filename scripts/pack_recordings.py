"""Packs recordings into benchmarks/data: ``python scripts/pack_recordings.py FOLDER``.

Our own format holds each observation once, and so takes half the room of a file with next observations.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from sb3_adversarial import Demonstrations

TARGET = Path(__file__).parent.parent / "benchmarks/data"
#: The episodes to keep of the longest files, so that the folder stays under 15 MB.
KEPT = {"HalfCheetah-v5.npz": 25, "Swimmer-v5.npz": 25}

for source in sorted(Path(sys.argv[1]).glob("*.npz")):
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, source.name)
        Demonstrations.load(source).select(slice(KEPT.get(source.name))).save(plain)
        with np.load(plain) as arrays:
            np.savez_compressed(TARGET / source.name, **arrays)
