"""The report's figures, as functions that return a matplotlib ``Figure``. They need the ``plot`` extra."""

from sb3_adversarial.reporting.plots import *  # noqa: F403
from sb3_adversarial.reporting.plots import __all__ as __all__
