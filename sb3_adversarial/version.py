"""A released import path."""

from sb3_adversarial.core.version import __version__ as __version__
