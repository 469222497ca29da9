"""Late imports of optional dependencies."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import ``module``, or say which extra provides it.

    :param purpose: What the user tried to do, as the subject of "... needs".
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f'{purpose} needs {module}: pip install "sb3_adversarial[{extra}]"') from error
