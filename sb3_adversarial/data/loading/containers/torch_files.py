"""What ``torch.save`` writes."""

import pickle
from pathlib import Path

import torch as th
from torch.torch_version import TorchVersion

from sb3_adversarial.core.archive import naming_damage
from sb3_adversarial.data import storage
from sb3_adversarial.data.loading.hints import Hints

#: How the pickle begins in files from before torch 1.6.
LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8"


def read(path: Path, hints: Hints, is_zip: bool) -> object:
    if not hints.allow_pickle and TorchVersion(th.__version__) < "2.6":
        raise ValueError(
            f"Opening {path} could run code, because torch before 2.6 does not load tensors safely (CVE-2025-32434). "
            "Upgrade torch, or if you trust the file, pass allow_pickle=True."
        )
    is_mapped = is_zip and storage.is_large(path.stat().st_size)
    with naming_damage(path, RuntimeError):
        try:
            return th.load(path, "cpu", weights_only=not hints.allow_pickle, mmap=is_mapped)
        except pickle.UnpicklingError as error:
            hints.require_pickle_allowed(f"Something other than tensors in {path}")
            raise RuntimeError(error) from error
