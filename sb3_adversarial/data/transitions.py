"""A released import path."""

from sb3_adversarial.core.transitions import Transitions as Transitions
