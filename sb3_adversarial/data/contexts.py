"""A released import path."""

from sb3_adversarial.contexts.wrapper import ContextWrapper as ContextWrapper
